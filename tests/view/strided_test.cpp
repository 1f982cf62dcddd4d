#include <random>
#include <set>

#include "support/allocations.hpp"
#include "support/latch.hpp"
#include "view/matrix.hpp"

namespace view_test {
namespace {

/// A view of a buffer's bytes, with the offsets of its elements in row-major order.
template <class T>
struct Modelled {
  Modelled(const BufferSlice<std::byte>& bytes, std::size_t start, const Dims& shape,
           const Dims& strides)
      : view(view_of(must(must(bytes.slice(start, (bytes.size() - start) / sizeof(T) * sizeof(T)))
                              .template as<T>()),
                     shape, strides)),
        offsets{start} {
    for (std::size_t i = 0; i < shape.size(); ++i) {
      std::vector<std::size_t> finer;
      for (const std::size_t offset : offsets) {
        for (std::int64_t index = 0; index < shape[i]; ++index) {
          finer.push_back(offset + index * strides[i] * sizeof(T));
        }
      }
      offsets = finer;
    }
  }

  std::set<std::size_t> touched() const {
    std::set<std::size_t> all;
    for (const std::size_t offset : offsets) {
      for (std::size_t i = 0; i < sizeof(T); ++i) all.insert(offset + i);
    }
    return all;
  }

  StridedView<T> view;
  std::vector<std::size_t> offsets;
};

/// Random copies and fills within one buffer, in turn on the stream, in a capture, as an update and
/// in a replay.
template <class T>
class RandomViews : Rig {
 public:
  explicit RandomViews(unsigned seed) : random_(seed) {
    for (std::byte& byte : model_) byte = static_cast<std::byte>(random_());
    must(memory_.copy_from(stream, model_));
  }

  void run() {
    for (int step = 0; step < 60; ++step) {
      std::vector<std::int64_t> shape(below(5));
      for (std::int64_t& extent : shape) extent = below(12) == 0 ? 0 : 1 + below(4);
      interleaves_ = below(5) == 0;
      const Modelled<T> target = make(shape, false);
      if (below(3) == 0) {
        fill(step, target);
      } else {
        copy(step, target, make(shape, true));
      }
      REQUIRE(read(memory_) == model_);
    }
  }

  int refused = 0;
  int interleaved = 0;

 private:
  int below(std::size_t limit) { return static_cast<int>(random_() % limit); }

  /// The dimensions lie in any order, with gaps or none.
  Modelled<T> make(const std::vector<std::int64_t>& shape, bool is_source) {
    std::vector<std::size_t> order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (below(2) == 0) std::ranges::shuffle(order, random_);
    std::vector<std::int64_t> strides(shape.size());
    std::int64_t covered = interleaves_ || below(4) == 0 ? 2 : 1;
    for (const std::size_t i : order) {
      strides[i] = is_source && below(8) == 0 ? 0 : covered;
      covered *= std::max<std::int64_t>(shape[i], 1) + below(2);
    }
    if (interleaves_) return {memory_, is_source ? sizeof(T) : 0, shape, strides};
    const std::size_t start = below(2) == 0 ? below(40) : below(2) * 16 * 1000;
    return {memory_, start * alignof(T), shape, strides};
  }

  template <class OnStream, class Set>
  Result<void> apply(int step, OnStream on_stream, Set set) {
    if (step % 4 == 0) return on_stream();
    if (step % 4 == 1) return replay_.run(stream, on_stream);
    if (step % 4 == 2) {
      SAFECU_TRY(set());
      return executable_.launch(stream);
    }
    auto capture = SAFECU_TRY(GraphCapture::begin(stream));
    SAFECU_TRY(on_stream());
    return SAFECU_TRY(SAFECU_TRY(capture.end()).instantiate()).launch(stream);
  }

  void fill(int step, const Modelled<T>& target) {
    std::array<std::byte, sizeof(T)> bytes{};
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(random_());
    const auto value = std::bit_cast<T>(bytes);
    must(apply(
        step, [&] { return target.view.fill(stream, value); },
        [&] { return executable_.set_fill(node_, target.view, value); }));
    for (const std::size_t offset : target.offsets) std::ranges::copy(bytes, &model_[offset]);
  }

  void copy(int step, const Modelled<T>& target, const Modelled<T>& source) {
    const Result<void> copied = apply(
        step, [&] { return target.view.copy_from(stream, source.view.as_const()); },
        [&] { return executable_.set_copy(node_, target.view, source.view); });
    const std::set<std::size_t> written = target.touched();
    const std::set<std::size_t> taken = source.touched();
    if (std::ranges::any_of(taken, [&](std::size_t byte) { return written.contains(byte); })) {
      CHECK(fails_with(copied, Errc::invalid_argument, "the source and the target may overlap"));
      ++refused;
      return;
    }
    must(copied);
    interleaved +=
        !taken.empty() && *taken.begin() < *written.rbegin() && *written.begin() < *taken.rbegin();
    for (std::size_t i = 0; i < target.offsets.size(); ++i) {
      std::copy_n(&model_[source.offsets[i]], sizeof(T), &model_[target.offsets[i]]);
    }
  }

  std::mt19937 random_;
  bool interleaves_ = false;  // The target has even elements, and the source odd ones.
  std::vector<std::byte> model_{16'000 * alignof(T) + 1300 * sizeof(T)};
  Buffer<std::byte> memory_ = must(Buffer<std::byte>::allocate(stream, model_.size()));
  Replay replay_ = must(Replay::create(device));
  Graph graph_ = must(Graph::create(device));
  GraphNode node_ = must(graph_.add_fill({}, view_of<std::byte>(memory_, {0}), std::byte{}));
  ExecutableGraph executable_ = must(graph_.instantiate());
};

struct alignas(16) Wide {
  std::array<std::uint64_t, 6> words;
};

}  // namespace

TEST_SUITE("view") {
  TEST_CASE_FIXTURE(Matrix, "a view knows its shape, its strides and its memory") {
    CHECK(matrix.shape() == Dims(rows, columns));
    CHECK(matrix.strides() == Dims(columns, 1));
    const auto block = must(must(matrix.slice(0, 2, 3)).slice(1, 5, 4));
    CHECK(block.shape() == Dims(3, 4));
    CHECK(block.strides() == matrix.strides());
    CHECK(block.memory().data() == &numbers.data()[2 * columns + 5]);
    CHECK(block.memory().size() == 2 * columns + 4);
    CHECK(view_of(numbers, {}).memory().size() == 1);
    CHECK(must(matrix.slice(1, columns, 0)).memory().empty());
    CHECK(view_of(numbers, std::vector<std::int64_t>{2, 3, 4}).strides() == Dims(12, 4, 1));
  }

  TEST_CASE_FIXTURE(Matrix, "a view that does not fit is refused with the numbers") {
    using View = StridedView<float>;
    constexpr std::int64_t huge = INT64_MAX / 2;
    CHECK(fails_with(View::create(numbers, {rows + 1, columns}), Errc::out_of_range, "(25, 32)",
                     "needs 800 elements", "has 768"));
    CHECK(fails_with(View::create(numbers, {2, 2}, {767, 1}), Errc::out_of_range, "needs 769"));
    CHECK(succeeds(View::create(numbers, {2, 2}, {766, 1})));
    CHECK(fails_with(View::create(numbers, {-1}), Errc::out_of_range, "-1 elements"));
    CHECK(fails_with(View::create(numbers, {2}, {-1}), Errc::out_of_range, "negative stride"));
    CHECK(fails_with(View::create(numbers, {2, 2}, {1}), Errc::invalid_argument, "1 strides"));
    CHECK(fails_with(View::create(numbers, {huge, huge}), Errc::out_of_range, "overflows"));
    CHECK(fails_with(View::create(numbers, {huge, 8}, {0, 0}), Errc::out_of_range, "overflows"));
    CHECK(fails_with(View::create(numbers, {5}, {huge}), Errc::out_of_range, "overflows"));
    CHECK(fails_with(View::create(numbers, {SIZE_MAX}), Errc::out_of_range, "overflows"));
    CHECK(fails_with(View::create(numbers, std::vector<std::int64_t>(9, 1)), Errc::out_of_range,
                     "9 dimensions"));
    CHECK(fails_with(matrix.slice(2, 0, 1), Errc::out_of_range, "no dimension 2"));
    CHECK(fails_with(matrix.slice(1, 30, 3), Errc::out_of_range, "3 indices from 30"));
    CHECK(fails_with(matrix.slice(1, 1, SIZE_MAX), Errc::out_of_range));

    const auto other = zeros<float>(size);
    CHECK(fails_with(matrix.copy_from(stream, view_of(other, {columns, rows})), Errc::out_of_range,
                     "(32, 24)", "(24, 32)"));
    CHECK(fails_with(view_of(other, {rows, columns}, {1, 1}).copy_from(stream, matrix),
                     Errc::invalid_argument, "overlap itself"));
    using Large = std::array<float, 17>;
    CHECK(
        fails_with(view_of(zeros<Large>(), {1}).fill(stream, {}), Errc::out_of_range, "68 bytes"));
    drop(matrix);
    CHECK(fails_with(matrix.fill(stream, 0), Errc::expired));
    drop(numbers);
    CHECK(fails_with(View::create(numbers, {0}), Errc::expired));
  }

  TEST_CASE_TEMPLATE("random copies and fills of views do what a model does", T, std::uint8_t,
                     std::uint16_t, float, double, std::array<char, 3>, Wide) {
    int refused = 0;
    int interleaved = 0;
    for (unsigned seed = 0; seed < setting("SAFECU_VIEW_SEEDS", 4); ++seed) {
      CAPTURE(seed);
      RandomViews<T> views(seed);
      views.run();
      refused += views.refused;
      interleaved += views.interleaved;
    }
    CHECK(refused > 0);
    CHECK(interleaved > 0);
  }

  TEST_CASE_FIXTURE(Matrix,
                    "a pitched copy on a stream is one call of the driver's, and no kernel") {
    SIMULATED_ONLY();
    const auto target = zeros<float>(size);
    const auto from = view_of(numbers, {2, 3, 4}, {8 * columns, columns, 1});
    const auto to = view_of(target, {2, 3, 4});
    must(to.copy_from(stream, from));
    const CallCounter copies("cuMemcpy3DAsync");
    const CallCounter loads("cuLibraryLoadData");
    const AllocationCounter allocations;
    must(to.copy_from(stream, from));
    CHECK(allocations.count() == 0);
    CHECK(copies.count() == 1);
    CHECK(loads.count() == 0);
    CHECK(read(target)[23] == at(10, 3));

    for (int i = 0; i < 3; ++i) must(to.fill(stream, 1));
    must(to.fill(new_stream(), 1));
    CHECK(loads.count() == 1);
  }

  TEST_CASE_FIXTURE(Matrix, "a view with more elements than the kernel has threads is covered") {
    GPU_ONLY();
    constexpr int side = 3001;
    const auto from = buffer(counting<int>(std::size_t{side} * side));
    const auto to = zeros<int>(from.size());
    must(view_of(to, {side, side}).copy_from(stream, view_of(from, {side, side}, {1, side})));
    const std::vector<int> got = read(to);
    int wrong = 0;
    for (int i = 0; i < side * side; ++i) wrong += got[i] != i % side * side + i / side + 1;
    CHECK(wrong == 0);
  }

  TEST_CASE_FIXTURE(Matrix, "a pitched copy whose target moves works in executables and replays") {
    const auto cache = zeros<float>(size);
    const auto column = [&](int position) {
      return must(view_of(cache, {rows, columns}).slice(1, position, 1));
    };
    const auto source = must(matrix.slice(1, 0, 1));
    const auto is_filled = [&] {
      const std::vector<float> got = read(cache);
      must(cache.fill(stream, 0));
      for (std::size_t i = 0; i < size; ++i) {
        if (got[i] != at(static_cast<int>(i / columns), 0)) return false;
      }
      return true;
    };
    auto capture = must(GraphCapture::begin(stream));
    must(column(0).copy_from(stream, source));
    const Graph graph = must(capture.end());
    const GraphNode node = must(graph.nodes()).at(0);
    for (const bool batched : {false, true}) {
      auto executable = must(graph.instantiate({.batch_updates = batched}));
      for (int position = 0; position < columns; ++position) {
        must(executable.set_copy(node, column(position), source));
        must(executable.launch(stream));
      }
      CHECK(is_filled());
    }

    auto recaptured = must(graph.instantiate());
    auto replay = must(Replay::create(device));
    for (int position = 0; position < columns; ++position) {
      auto again = must(GraphCapture::begin(stream));
      must(column(position).copy_from(stream, source));
      must(recaptured.update(must(again.end())));
      must(recaptured.launch(stream));
    }
    CHECK(is_filled());
    for (int position = 0; position < columns; ++position) {
      must(replay.run(stream, [&] { return column(position).copy_from(stream, source); }));
    }
    CHECK(is_filled());
    CHECK(must(replay.statistics()).replayed_steps == columns - 1);
    CHECK(must(replay.statistics()).instantiations == 1);
  }

  TEST_CASE_FIXTURE(Matrix, "views move between host and device memory, in a node too") {
    const auto pinned = must(PinnedBuffer<float>::allocate(device, 6));
    const auto on_host = view_of<float>(pinned, {2, 3});
    const auto block = must(must(matrix.slice(0, 1, 2)).slice(1, 4, 3));
    must(on_host.copy_from(stream, block));
    must(pinned.wait_idle());
    CHECK(pinned.span()[5] == at(2, 6));

    auto graph = must(Graph::create(device));
    const GraphNode node = must(graph.add_fill({}, block, 0));
    auto executable = must(graph.instantiate());
    must(executable.set_copy(node, on_host, must(must(matrix.slice(0, 9, 2)).slice(1, 0, 3))));
    must(executable.launch(stream));
    must(pinned.wait_idle());
    CHECK(pinned.span()[5] == at(10, 2));
  }

  TEST_CASE_FIXTURE(Matrix, "a view that a kernel cannot reach is named, borrowed or not") {
    SIMULATED_ONLY();
    const Rig other(open_device(1));
    const auto near = view_of(other.zeros<float>(size), {rows, columns}, {1, rows});
    CHECK(fails_with(matrix.copy_to(other.stream, near), Errc::invalid_argument, "the source"));

    must(other.device.enable_peer_access(device));
    auto growing = must(VirtualBuffer<float>::reserve(device, 4));
    must(growing.resize(4));
    const auto borrowed = must(unsafe::borrow_memory(device, growing.data(), 4));
    CHECK(fails_with(view_of(borrowed, std::vector<std::size_t>{4}).fill(other.stream, 1),
                     Errc::invalid_argument, "the target"));
    const auto pool = must(MemoryPool::create(device, {.kind = MemoryKind::pinned}));
    const auto pinned = must(PinnedBuffer<float>::allocate(pool, 1));
    CHECK(
        fails_with(unsafe::borrow_memory(other.device, pinned.data(), 1), Errc::invalid_argument));
  }

  TEST_CASE_FIXTURE(Matrix, "only a node that was made from views takes views") {
    auto graph = must(Graph::create(device));
    const GraphNode fill = must(graph.add_fill({}, numbers, 0));
    const GraphNode launch = must(kernel("no_parameters").add_to_graph(graph, {}, one_thread));
    CHECK(fails_with(graph.set_fill(fill, matrix, 1), Errc::invalid_argument, "of kind fill"));
    CHECK(fails_with(graph.set_fill(launch, matrix, 1), Errc::invalid_argument, "no_parameters"));
    CHECK(must(graph.kind(must(graph.add_fill({}, matrix, 1)))) == NodeKind::kernel);
    CHECK(must(graph.races()).size() == 1);
  }

  TEST_CASE_FIXTURE(Matrix, "a view's memory outlives the copies and the nodes that name it") {
    Watch watch;
    const auto target = zeros<float>(size);
    const auto to = view_of(target, {rows, 4});
    must(to.fill(stream, 0));  // It loads the kernel.
    const auto borrowed = [&] {
      const auto memory = must(unsafe::borrow_memory(device, numbers.data(), size, watch.token()));
      return view_of(memory, {rows, 4}, {columns, 1});
    };
    {
      const Latch latch(stream.native_handle());
      must(to.copy_from(stream, borrowed()));
      must(new_stream().sync());
      CHECK(watch.alive());
    }
    must(collect());
    CHECK_FALSE(watch.alive());

    auto graph = must(Graph::create(device));
    const GraphNode node = must(graph.add_copy({}, to, borrowed()));
    auto executable = must(graph.instantiate());
    drop(graph);
    must(collect());
    CHECK(watch.alive());
    must(executable.set_fill(node, to, 2));
    must(collect());
    CHECK_FALSE(watch.alive());
  }
}

}  // namespace view_test
