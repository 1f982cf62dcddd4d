#include "view/matrix.hpp"

#define NEEDS_TMA() \
  SKIP_UNLESS(must(open_device().properties().tensor_map_access_supported()), "needs TMA")

namespace view_test {
namespace {

struct Tiles : Matrix {
  static constexpr std::size_t tile_size = std::size_t{8} * 16;

  template <class T>
  static TensorMap map_of(const StridedView<T>& view) {
    return must(TensorMap::create(view, {.box_dim = {8, 16}}));
  }

  /// Whether `tile` has the numbers from that row and column on, plus `extra`.
  bool has_tile(int row, int column, float extra = 0) const {
    const std::vector<float> got = read(tile);
    for (int i = 0; i < 8 * 16; ++i) {
      const int y = row + i / 16;
      const int x = column + i % 16;
      if (got[i] != (y < rows && x < columns ? at(y, x) + extra : 0)) return false;
    }
    return true;
  }

  Buffer<float> shifted(float extra) const {
    std::vector<float> values = counting(size);
    for (float& value : values) value += extra;
    return buffer(values);
  }

  Library library = load("tma.fatbin");
  Kernel<void(CUtensorMap, int, int, float*)> load_tile =
      must(library.kernel<void(CUtensorMap, int, int, float*)>("load_tile"));
  LibraryKernel store_tile = must(library.kernel("store_tile"));
  Buffer<float> tile = zeros<float>(tile_size);
};

}  // namespace

TEST_SUITE("view") {
  TEST_CASE("a TMA kernel loads and stores tiles, within the view alone") {
    NEEDS_TMA();
    const Tiles rig;
    const TensorMap map = Tiles::map_of(rig.matrix.as_const());
    for (const auto& [row, column] : {std::pair{0, 0}, {5, 8}, {20, 24}}) {
      must(rig.load_tile.launch(rig.stream, one_thread, map, row, column, rig.tile));
      CHECK(rig.has_tile(row, column));
    }
    const auto ragged = must(rig.matrix.slice(1, 0, 5)).as_const();
    must(rig.load_tile.launch(rig.stream, one_thread, Tiles::map_of(ragged), 0, 0, rig.tile));
    CHECK(std::ranges::count(rig.read(rig.tile), 0.0F) == 8 * (16 - 5));
    for (const int width : {8, 4}) {
      const auto target = rig.zeros<float>(Tiles::size);
      const auto block = view_of(target, {3, width}, {Tiles::columns, 1});
      must(rig.store_tile.launch(rig.stream, one_thread, Tiles::map_of(block), 0, 0, 1.0F));
      CHECK(std::ranges::count(rig.read(target), 1.0F) == 3 * width);
    }
  }

  TEST_CASE("a tensor map takes a new address, in executables and in replays") {
    NEEDS_TMA();
    const Tiles rig;
    TensorMap map = Tiles::map_of(rig.matrix.as_const());
    auto graph = must(Graph::create(rig.device));
    std::vector<GraphNode> nodes;
    for (int i = 0; i < 100; ++i) {  // Enough for the patch kernel.
      const std::span before = std::span(nodes).last(i == 0 ? 0 : 1);
      nodes.push_back(
          must(rig.load_tile.add_to_graph(graph, before, one_thread, map, 8, 4, rig.tile)));
    }
    for (const bool batched : {false, true}) {
      auto executable = must(graph.instantiate({.batch_updates = batched}));
      must(executable.launch(rig.stream));
      CHECK(rig.has_tile(8, 4));
      for (int step = 1; step < 8; ++step) {
        const auto extra = static_cast<float>(1000 * step);
        must(map.replace_address(rig.shifted(extra).as_const()));
        for (const GraphNode& node : nodes) must(executable.set_arg(node, 0, map));
        must(executable.launch(rig.stream));
        CHECK(rig.has_tile(8, 4, extra));
      }
    }
    must(map.replace_address(rig.numbers));  // It stays a reader.
    auto readers = must(Graph::create(rig.device));
    for (const auto& out :
         {rig.zeros<float>(Tiles::tile_size), rig.zeros<float>(Tiles::tile_size)}) {
      must(rig.load_tile.add_to_graph(readers, {}, one_thread, map, 0, 0, out));
    }
    CHECK(must(readers.races()).empty());

    auto replay = must(Replay::create(rig.device));
    for (int step = 1; step < 20; ++step) {
      const auto extra = static_cast<float>(1000 * step);
      must(map.replace_address(rig.shifted(extra)));
      must(replay.run(rig.stream, [&] {
        for (int i = 0; i < 100; ++i) {
          must(rig.load_tile.launch(rig.stream, one_thread, map, step, 0, rig.tile));
        }
      }));
      CHECK(rig.has_tile(step, 0, extra));
    }
    CHECK(must(replay.statistics()).replayed_steps == 18);
  }

  TEST_CASE("a tensor map keeps its buffer, and so does a node that has a copy of it") {
    NEEDS_TMA();
    const Tiles rig;
    for (const bool as_bytes : {false, true}) {
      Watch watch;
      const auto memory = rig.shifted(7);
      TensorMap map = Tiles::map_of(view_of(
          must(unsafe::borrow_memory(rig.device, memory.data(), Tiles::size, watch.token())),
          {Tiles::rows, Tiles::columns}));
      must(collect());
      CHECK(watch.alive());
      auto graph = must(Graph::create(rig.device));
      must(as_bytes ? rig.load_tile.add_to_graph(graph, {}, one_thread, map.native_handle(), 0, 0,
                                                 rig.tile)
                    : rig.load_tile.add_to_graph(graph, {}, one_thread, map, 0, 0, rig.tile));
      must(graph.add_fill({}, memory, 0));
      CHECK(must(graph.races()).size() == 1);
      drop(map);
      must(collect());
      CHECK(watch.alive() == !as_bytes);  // An address is found in the buffer that owns it.
      drop(graph);
      must(collect());
      CHECK_FALSE(watch.alive());
    }
  }

  TEST_CASE("a tensor map names the rule that it breaks") {
    NEEDS_TMA();
    const Tiles rig;
    const auto breaks = [](const auto& view, const TensorMapOptions& options, const char* rule) {
      return fails_with(TensorMap::create(view, options), Errc::invalid_argument, rule);
    };
    const StridedView<float>& matrix = rig.matrix;
    const Dims box{8, 16};
    CHECK(breaks(matrix, {}, "box_dim has 0 numbers"));
    CHECK(breaks(matrix, {{0, 16}}, "box_dim[0] is 0"));
    CHECK(breaks(matrix, {{257, 16}}, "1 to 256"));
    CHECK(breaks(matrix, {{8, 6}}, "24 bytes, and must have a multiple of 16"));
    CHECK(breaks(matrix, {{229, 256}}, "shared memory"));
    CHECK(breaks(matrix, {box, {9, 1}}, "element_strides[0] is 9"));
    CHECK(breaks(matrix, {box, {1, 2}}, "the last of element_strides"));
    CHECK(breaks(matrix, {box, {}, TensorMapDataType::float16}, "data_type has 2 bytes"));
    CHECK(breaks(matrix, {box, {}, not_an_enumerator<TensorMapDataType>()}, "99 is not"));
    CHECK(breaks(matrix, {.box_dim = box, .swizzle = TensorMapSwizzle::bytes_32}, "allows 32"));
    const auto nan = TensorMapOobFill::nan_request_zero_fma;
    CHECK(breaks(view_of(must(rig.numbers.as<int>()), {4, 4}), {.box_dim = box, .oob_fill = nan},
                 "floating-point"));
    CHECK(breaks(must(matrix.slice(1, 1, 8)), {box}, "4 bytes past a multiple of 16"));
    CHECK(breaks(must(matrix.slice(1, 0, 0)), {box}, "dimension 1 has 0 elements"));
    CHECK(breaks(must(matrix.slice(1, 0, 5)), {box}, "a row has 20 bytes"));
    CHECK(breaks(view_of(rig.numbers, {4, 6}), {box}, "is 24 bytes"));
    CHECK(breaks(view_of(rig.numbers, {4, 4}, {4, 16}), {box}, "last stride is 16"));
    CHECK(breaks(view_of(rig.numbers, {1, 1, 1, 1, 1, 4}), {box}, "6 dimensions"));
    CHECK(breaks(view_of(rig.zeros<std::array<char, 3>>(), {1}), {16}, "3 bytes"));

    // What lies just within those rules.
    CHECK(succeeds(TensorMap::create(matrix, {{228, 256}})));
    CHECK(succeeds(TensorMap::create(matrix, {box,
                                              {8, 1},
                                              TensorMapDataType::tfloat32,
                                              TensorMapSwizzle::bytes_64,
                                              TensorMapL2Promotion::bytes_256,
                                              nan})));
    CHECK(succeeds(TensorMap::create(view_of(rig.numbers, {1, 1, 2, 1, 4}, {5, 7, 4, 1, 1}),
                                     {{1, 1, 1, 1, 4}})));
    CHECK(succeeds(TensorMap::create(view_of(rig.numbers.as_const(), {9}), {4})));

    TensorMap map = Tiles::map_of(must(matrix.slice(0, 0, 2)));
    CHECK(fails_with(map.replace_address(must(rig.numbers.slice(0, 63))), Errc::out_of_range,
                     "covers 256 bytes"));
    CHECK(fails_with(map.replace_address(must(rig.numbers.slice(1, 64))), Errc::invalid_argument,
                     "multiple of 16"));
    CHECK(fails_with(map.replace_address(must(rig.numbers.as<int>())), Errc::invalid_argument));
    CHECK(fails_with(map.replace_address(rig.numbers.as_const()), Errc::invalid_argument, "const"));
    drop(map);
    CHECK(fails_with(map.replace_address(rig.numbers), Errc::expired));
    CHECK(fails_with(rig.load_tile.launch(rig.stream, one_thread, map, 0, 0, rig.tile),
                     Errc::expired));
  }

  TEST_CASE("a device without TMA says what a tensor map needs") {
    SIMULATED_ONLY();
    const Rig older(open_device(1));
    CHECK(fails_with(TensorMap::create(view_of(older.zeros<float>(4), {4}), {4}),
                     Errc::not_supported, "compute capability 9.0"));
  }
}

}  // namespace view_test
