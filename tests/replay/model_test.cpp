// Random steps, run directly and through a replay, must give the same bits.
#include <algorithm>
#include <random>

#include "replay/fixture.hpp"

namespace replay_test {
namespace {

/// One seed's program. A step's *shape* decides its calls, and recurs; its values do not.
class RandomSteps : Pointers {
 public:
  explicit RandomSteps(std::uint64_t seed) : seed_(seed), values_(seed) {
    for (unsigned i = 0; i < 6; ++i) buffers_.push_back(buffer(std::vector(words, i)));
    std::ranges::fill(pinned_.span(), 3U);
  }

  /// All that the host has seen. Without a replay, the steps run directly.
  std::vector<unsigned> run(Replay* replay) {
    const RawContext context;
    std::vector<std::size_t> recent{0};
    bool has_replaced = false;  // A replay orders only its steps.
    for (int step = 0; step < 60; ++step) {
      const Stream& before = *on_;
      if (pick(8) == 0) on_ = std::array<const Stream*, 3>{&stream, &other, &urgent_}[pick(3)];
      if (replay == nullptr || has_replaced) must(on_->wait(before));
      if (pick(4) == 0) recent.push_back(pick(7));
      shape_.seed(seed_ * 100 +
                  recent[recent.size() - 1 - pick(std::min<std::size_t>(recent.size(), 2))]);
      const auto body = [&] { return queue_step(); };
      seen_.push_back((replay != nullptr ? replay->run(*on_, body) : body()).has_value() ? 1 : 0);
      has_replaced = pick(10) == 0;
      if (has_replaced) replace_buffer();
      if (pick(25) == 0) own_ = load("basic.fatbin");
    }
    for (const Buffer<unsigned>& each : buffers_) note(each);
    note(pinned_);
    seen_.insert(seen_.end(), called_.begin(), called_.end());
    return seen_;
  }

 private:
  static constexpr std::size_t words = 16;
  using Words = BufferSlice<unsigned>;

  std::size_t pick(std::size_t count) { return values_() % count; }
  std::size_t choose(std::size_t count) { return shape_() % count; }
  /// Mostly the same at each step of a shape.
  std::size_t vary(std::size_t count) {
    const std::size_t usual = choose(count);
    return choose(6) == 0 ? pick(count) : usual;
  }
  unsigned value() { return static_cast<unsigned>(choose(3) == 0 ? choose(1000) : pick(1000)); }

  void note(const Words& slice) {
    std::ranges::copy(must(slice.to_vector(*on_)), std::back_inserter(seen_));
  }
  void replace_buffer() {
    auto fresh = must(Buffer<unsigned>::allocate(*on_, words));
    Buffer<unsigned>& old = buffers_[pick(buffers_.size())];
    must(fresh.copy_from(*on_, old));
    old = std::move(fresh);
  }
  Words any(std::size_t count = 1) {
    const std::size_t index = vary(buffers_.size() + temporaries_.size());
    const Words& all =
        index < buffers_.size() ? buffers_[index] : temporaries_[index - buffers_.size()];
    return must(all.slice(vary(words - count + 1), count));
  }

  void launch();
  void transfer();
  void allocate();
  void raw_work();
  void split();
  Result<void> queue_step();

  const std::uint64_t seed_;
  std::mt19937_64 values_;
  std::mt19937_64 shape_;
  const Stream urgent_ = must(Stream::create(device, {.priority = -1}));
  const Stream side_ = new_stream();
  const Stream* on_ = &stream;
  Library own_ = load("basic.fatbin");
  std::vector<Buffer<unsigned>> buffers_;
  std::vector<Buffer<unsigned>> temporaries_;
  PinnedBuffer<unsigned> pinned_ = must(PinnedBuffer<unsigned>::allocate(device, words));
  std::vector<unsigned> seen_;
  std::vector<unsigned> called_;  // By the driver's thread.
};

void RandomSteps::launch() {
  const Words target = any();
  const Words source = any();
  const std::size_t kind = choose(6);
  const kernels::Job both{target.data(), source.data()};
  if (kind == 0)
    return must(must(own_.kernel("step_scalar")).launch(*on_, one_thread, target, value()));
  if (kind == 1)
    return must(kernel("step_buffer").launch(*on_, one_thread, target, source.as_const()));
  if (kind == 2) return must(job.launch(*on_, one_thread, both));
  if (kind == 3) return must(job.launch(*on_, one_thread, uses(both, target, source.as_const())));
  const LaunchConfig config{.grid = {1 + pick(3), 1 + vary(2)},
                            .block = 1 + vary(2),
                            .priority = kind == 4 ? std::optional(-1) : std::nullopt};
  must(kernel("step_grid").launch(*on_, config, target, value()));
}

void RandomSteps::transfer() {
  const std::size_t kind = choose(6);
  const std::size_t count = 1 + vary(8);
  const Words target = any(count);
  const Words mirror = must(pinned_.slice(vary(8), count));
  if (kind == 0) return must(target.fill(*on_, value()));
  if (kind == 1) return must(target.copy_from(*on_, std::vector(count, value())));
  if (kind == 2)
    return must(choose(2) == 0 ? target.copy_from(*on_, mirror) : mirror.copy_from(*on_, target));
  if (kind == 3) {
    const std::array<unsigned, 3> wide{value(), 1, 2};
    return must(must(any(6).as<std::array<unsigned, 3>>()).fill(*on_, wide));
  }
  if (kind == 4) {
    return must(on_->launch_host_callback(
        [this, tag = value()] { called_.push_back(tag + pinned_.span()[tag % words]); }));
  }
  const Words from = must(buffers_[0].slice(vary(8), count));
  must(must(buffers_[1 + vary(5)].slice(vary(8), count)).copy_from(*on_, from));
}

void RandomSteps::allocate() {
  const std::size_t kind = choose(16);
  if (kind == 0) return replace_buffer();
  if (kind < 9 || temporaries_.empty()) {
    const auto& made =
        temporaries_.emplace_back(must(Buffer<unsigned>::allocate(*on_, words << vary(12))));
    return must(must(made.slice(0, words)).fill(*on_, value()));
  }
  const auto gone = temporaries_.begin() + static_cast<std::ptrdiff_t>(choose(temporaries_.size()));
  if (pick(30) == 0 && gone->size() == words) buffers_[pick(buffers_.size())] = std::move(*gone);
  temporaries_.erase(gone);
}

void RandomSteps::raw_work() {
  const std::size_t kind = choose(4);
  const Words target = any();
  const Words source = any();
  const auto address = [](const unsigned* word) { return reinterpret_cast<CUdeviceptr>(word); };
  const auto call = [&](CUstream on, unsigned* to, const unsigned* from) {
    if (kind == 0 && to != from) return raw().MemcpyAsync(address(to), address(from), 4, on);
    return kind < 2 ? raw().MemsetD32Async(address(to), 77, 1, on) : launch_raw(on, {to, from});
  };
  if (choose(2) == 0) return must(on_->enqueue(call, target, source.as_const()));
  must(call(on_->native_handle(), target.data(), source.data()));
  must(on_->keep_alive(target, source));
}

void RandomSteps::split() {
  const std::size_t kind = choose(5);
  if (kind == 0) return note(any(3));
  if (kind == 1) return must(collect());
  if (kind == 2) {
    must(pinned_.wait_idle());
    return seen_.push_back(pinned_.span()[pick(words)]);
  }
  if (kind == 3) {
    own_ = load("basic.fatbin");
    return;
  }
  must(side_.wait(*on_));
  must(kernel("step_scalar").launch(side_, one_thread, any(), value()));
  must(on_->wait(side_));
}

Result<void> RandomSteps::queue_step() {
  const bool splits = choose(4) == 0;
  const bool is_raw = seed_ % 2 == 1 && choose(2) == 0;
  const bool is_long = choose(6) == 0;  // Those change enough for the patch kernel.
  const std::size_t count = is_long ? 300 : 1 + choose(30);
  const std::size_t fails_at = pick(12) == 0 ? pick(count) : count;
  for (std::size_t i = 0; i < fails_at; ++i) {
    const std::size_t kind = choose(20);
    if (is_long && choose(30) != 0) {
      must(kernel("step_scalar")
               .launch(*on_, one_thread, must(buffers_[i % 6].slice(i % 5, 1)), value()));
    } else if (kind < 2 && is_raw) {
      raw_work();
    } else if (kind < 4 && splits) {
      split();
    } else if (kind < 8) {
      allocate();
    } else if (kind < 12) {
      transfer();
    } else {
      launch();
    }
  }
  temporaries_.clear();
  return fails_at == count ? Result<void>() : kernel("no_parameters").launch(*on_, {.grid = 0});
}

}  // namespace

TEST_SUITE_BEGIN("replay");

TEST_CASE("random steps give the same bits directly and replayed") {
  std::uint64_t steps = 0;
  std::uint64_t replayed = 0;
  const Device device = open_device();
  for (std::uint64_t seed = 0; seed < setting("SAFECU_REPLAY_SEEDS", 12); ++seed) {
    const std::vector<unsigned> direct = RandomSteps(seed).run(nullptr);
    for (const bool overlap : {false, true}) {
      INFO("seed ", seed, ", overlap ", overlap);
      const ReplayOptions options{.overlap = overlap, .max_sequences = seed % 3 == 0 ? 2U : 32U};
      Replay replay = must(Replay::create(device, options));
      const std::vector<unsigned> seen = RandomSteps(seed).run(&replay);
      REQUIRE(seen.size() == direct.size());
      REQUIRE(std::ranges::mismatch(seen, direct).in1 - seen.begin() == std::ssize(seen));
      steps += must(replay.statistics()).steps;
      replayed += must(replay.statistics()).replayed_steps;
    }
    must(collect());
  }
  CHECK(replayed > steps / 8);
}

TEST_SUITE_END();

}  // namespace replay_test
