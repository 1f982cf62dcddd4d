// Which sequences a replay keeps, and what it does not keep alive.
#include "replay/fixture.hpp"

namespace replay_test {
namespace {

struct Sequences : Steps {
  /// Runs a step of each length, and returns how many were replayed.
  std::uint64_t run_lengths(std::initializer_list<unsigned> lengths) {
    const std::uint64_t before = counts().replayed_steps;
    for (const unsigned length : lengths) {
      repeat(1, [&](unsigned /*step*/) {
        for (unsigned i = 0; i < length; ++i) push(length);
      });
    }
    return counts().replayed_steps - before;
  }
};

}  // namespace

TEST_SUITE_BEGIN("replay");

TEST_CASE_FIXTURE(Sequences, "steps that never repeat instantiate nothing") {
  CHECK(run_lengths({1, 2, 3, 4, 5, 6, 7, 8}) == 0);
  CHECK(counts().instantiations == 0);
  CHECK(is_right());
}

TEST_CASE_FIXTURE(Sequences, "the cache evicts the sequence that was used least recently") {
  use({.max_sequences = 2});
  CHECK(run_lengths({1, 1, 2, 2, 1}) == 3);
  CHECK(run_lengths({3, 3, 1}) == 2);
  CHECK(run_lengths({2}) == 0);
  CHECK(counts().instantiations == 3);
  CHECK(is_right());
}

TEST_CASE_FIXTURE(Sequences, "a cycle that is too long for the cache keeps what fits") {
  use({.max_sequences = 2});
  run_lengths({1, 2, 3, 1, 2, 3});
  CHECK(run_lengths({1, 2, 3, 1, 2, 3}) == 4);
  CHECK(contains(counts().reason, {"cache is full"}));
  CHECK(counts().instantiations == 2);
}

TEST_CASE_FIXTURE(Steps, "a cycle of more sequences than the cache remembers replays some") {
  repeat(3 * 400, [&](unsigned step) {
    for (unsigned bit = 0; bit < 9; ++bit) {
      (step % 400 >> bit & 1) != 0 ? push(1) : must(state.fill(stream, expected));
    }
  });
  CHECK(counts().replayed_steps >= 32);
  CHECK(is_right());
}

TEST_CASE_FIXTURE(Sequences, "the cache is bounded in bytes") {
  use({.max_cache_bytes = mib});
  CHECK(run_lengths({1000, 1000, 1000}) == 0);
  CHECK(contains(counts().reason, {"limits of the cache"}));
  CHECK(run_lengths({100, 100, 101, 101, 100}) == 2);
  use({.max_sequences = 0});
  CHECK(run_lengths({1, 1, 1}) == 0);
  CHECK(is_right());
}

TEST_CASE_FIXTURE(Steps, "a buffer that is dropped between steps or in one is freed") {
  for (unsigned step = 0; step < 6; ++step) {
    auto input = word(step);
    auto target = zeros(64);
    const void* address = input.data();
    must(replay.run(stream, [&] {
      must(job.launch(stream, one_thread, kernels::Job{state.data(), input.data()}));
      expect(step);
      must(target.fill(stream, step));
      must(must(target.slice(1, 1)).copy_from(stream, input));
      if (step % 2 == 0) drop(input);
      // It would get that memory, were it free.
      must(must(Buffer<unsigned>::allocate(other, 1)).fill(other, 99));
      must(other.sync());
    }));
    CHECK(read(target)[1] == step);
    drop(input);
    CHECK_FALSE(held(address));
  }
  CHECK(counts().replayed_steps == 5);
  CHECK(is_right());
}

TEST_CASE_FIXTURE(Steps, "a copy or fill of another buffer at the same address is sent again") {
  std::vector<const void*> addresses;
  for (unsigned step = 0; step < 4; ++step) {
    must(collect());
    const auto plain = must(Buffer<unsigned>::allocate_plain(device, mib));
    addresses.push_back(plain.data());
    std::optional<CallCounter> updates;
    if (simulated()) updates.emplace("cuGraphExecNodeSetParams");
    repeat(1, [&](unsigned /*step*/) {
      must(plain.fill(stream, 5));
      must(state.copy_from(stream, must(plain.slice(9, 1))));
    });
    if (updates && step > 1) CHECK(updates->count() == 2);
    CHECK(take() == 5);
  }
  CHECK(counts().replayed_steps == 3);
}

TEST_CASE_FIXTURE(Steps, "dropping a library evicts the executables that were made with it") {
  for (const bool in_body : {false, true, false}) {
    Library library = load("basic.fatbin");
    const LibraryKernel own = must(library.kernel("step_scalar"));
    must(collect());
    const std::int64_t libraries = simulated() ? driver().live(Object::library) : 0;
    repeat(4, [&](unsigned step) {
      must(own.launch(stream, one_thread, state, step));
      expect(step);
      if (!in_body || step < 3) return;
      drop(library);
      CHECK(fails_with(own.launch(stream, one_thread, state, step), Errc::expired));
    });
    drop(library);
    must(collect());
    CHECK(pending_drops() == 0);
    if (simulated()) CHECK(driver().live(Object::library) == libraries - 1);
    if (simulated()) CHECK(driver().live(Object::executable) == 0);
  }
  CHECK(counts().instantiations == 3);
  CHECK(is_right());
}

TEST_CASE_FIXTURE(Steps, "a host callback runs once, and goes after its launch") {
  std::vector<unsigned> seen;
  Watch watch;
  repeat(4, [&](unsigned step) {
    must(stream.launch_host_callback([&, step, token = watch.token()] { seen.push_back(step); }));
    must(stream.keep_alive(watch.token()));
    CHECK(watch.alive());
  });
  must(stream.sync());
  CHECK(seen == std::vector<unsigned>{0, 1, 2, 3});
  CHECK_FALSE(watch.alive());
  CHECK(counts().replayed_steps == 3);
}

TEST_SUITE_END();

}  // namespace replay_test
