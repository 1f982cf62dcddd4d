// The temporaries of a replay's steps, and of a capture.
#include <algorithm>
#include <random>

#include "replay/fixture.hpp"
#include "replay/placement.hpp"

namespace replay_test {

TEST_SUITE_BEGIN("replay");

TEST_CASE_FIXTURE(Steps, "temporaries share memory, and have the same addresses at each step") {
  SUBCASE("on a stream that only safecu has") {}
  SUBCASE("on one whose handle has been taken") { CHECK(stream.native_handle() != nullptr); }
  const std::size_t before = must(memory_report(device)).pool_buffer_bytes;
  std::vector<std::vector<const unsigned*>> addresses(4);
  repeat(4, [&](unsigned step) {
    for (unsigned i = 0; i < 32; ++i) {
      const auto each = temporary(mib);
      addresses[step].push_back(each.data());
      CHECK(must(allocation_info(each.data() + 1)).size == 4 * mib);
      push_through(each, step + i);
    }
    CHECK(must(memory_report(device)).pool_buffer_bytes - before == 4 * mib);
  });
  CHECK(counts().scratch_bytes == 4 * mib);
  CHECK(addresses[2] == addresses[1]);
  CHECK(addresses[3] == addresses[1]);
  CHECK(counts().replayed_steps == 3);
  CHECK(is_right());
}

TEST_CASE_FIXTURE(Steps, "scratch memory stays near the peak, for all sequences together") {
  // Each is too large for the gap that an earlier one has left.
  const auto growing = [&](std::size_t scale, unsigned step) {
    auto last = temporary(scale);
    for (std::size_t size = 2; size <= 8; ++size) {
      auto next = temporary(size * scale);
      push_through(last, step);
      push_through(next, step + 1);
      last = std::move(next);
    }
    if (scale != mib) push(1);
  };
  repeat(12, [&](unsigned step) { growing(mib >> step % 3, step); });
  const std::size_t peak = (7 + 8) * mib * sizeof(unsigned);
  CHECK(counts().scratch_bytes >= peak);
  CHECK(counts().scratch_bytes <= peak + peak / 4);
  CHECK(counts().reason.empty());
  CHECK(is_right());
}

TEST_CASE("temporaries that live at once never overlap, and take little more than their peak") {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::vector<detail::Lifetime> lives(2 + random() % 60);
    const auto count = static_cast<std::uint32_t>(lives.size());
    for (std::uint32_t i = 0; i < count; ++i) {
      const auto span = static_cast<std::uint32_t>(1 + random() % (random() % 8 == 0 ? 40 : 4));
      lives[i] = {512 * (1 + random() % 100), std::min(count, i + span)};
    }
    const auto placed = detail::Placement::of(lives, 0);
    std::size_t peak = 0;
    std::size_t overlaps = 0;
    for (std::uint32_t i = 0; i < count; ++i) {
      std::size_t live = lives[i].size;
      const detail::AddressRange own{placed.offsets[i], lives[i].size};
      for (std::uint32_t earlier = 0; earlier < i; ++earlier) {
        if (lives[earlier].end <= i) continue;
        live += lives[earlier].size;
        overlaps += own.overlap({placed.offsets[earlier], lives[earlier].size}).size;
      }
      peak = std::max(peak, live);
      REQUIRE(own.end() <= placed.bytes);
    }
    CHECK(overlaps == 0);
    CHECK(placed.bytes <= peak + peak / 6);  // Rounding the sizes up takes the rest of a quarter.
  }
}

TEST_CASE_FIXTURE(Steps, "a buffer that outlives its step or the replay leaves the scratch") {
  std::vector<Buffer<unsigned>> results;
  repeat(20, [&](unsigned step) {
    push_through(temporary(mib), step);
    must(results.emplace_back(temporary(mib)).fill(stream, step));
    push_through(temporary(mib), step);
  });
  CHECK(counts().scratch_bytes == 4 * mib);
  CHECK(counts().replayed_steps == 19);
  repeat(1, [&](unsigned /*step*/) {  // Another than before.
    must(results.emplace_back(temporary(10)).fill(stream, 20));
  });
  repeat(2, [&](unsigned step) { push_through(temporary(mib), step); });
  drop(replay);
  must(collect());
  for (unsigned step = 0; step <= 20; ++step) CHECK(read(results[step]).back() == step);
  CHECK(is_right());
}

TEST_CASE_FIXTURE(Steps, "temporaries that stop escaping share memory again") {
  std::vector<Buffer<unsigned>> kept;
  const std::size_t before = must(memory_report(device)).pool_buffer_bytes;
  repeat(6, [&](unsigned step) {
    kept.clear();
    for (unsigned i = 0; i < 8; ++i) {
      auto each = temporary(mib);
      push_through(each, step);
      if (step == 0) kept.push_back(std::move(each));
    }
    if (step == 5) CHECK(must(memory_report(device)).pool_buffer_bytes - before == 4 * mib);
  });
  CHECK(is_right());
}

TEST_CASE_FIXTURE(Steps, "a temporary that another stream uses is not reused under that work") {
  const auto seen = zeros();
  repeat(4, [&](unsigned step) {
    push_through(temporary(), step);
    {
      // It has the memory of the last, whose work the other stream must wait for.
      const auto shared = temporary();
      must(shared.fill(other, 50 + step));
      must(scalar.launch(other, one_thread, seen, 0U));
      must(from_buffer.launch(other, one_thread, seen, shared));
    }
    push_through(temporary(), step);
    must(stream.sync());
  });
  unsigned wanted = 0;
  for (unsigned step = 0; step < 4; ++step) {
    wanted = kernels::step(kernels::step(wanted, 0), 50 + step);
  }
  CHECK(must(seen.to_vector(other))[0] == wanted);
  CHECK(is_right());
}

TEST_CASE_FIXTURE(Steps,
                  "running out of memory takes the scratch back, and fails with the numbers") {
  repeat(2, [&](unsigned step) { push_through(temporary(mib), step); });
  CHECK(counts().scratch_bytes == 4 * mib);
  repeat(1, [&](unsigned step) {
    push(step);
    CHECK(fails_with(Buffer<char>::allocate(stream, (std::size_t{1} << 40) + 1),
                     Errc::out_of_memory, "1099511627777 bytes"));
    CHECK(counts().scratch_bytes == 0);
  });
  repeat(3, [&](unsigned step) { push_through(temporary(mib), step); });
  CHECK(counts().scratch_bytes == 4 * mib);
  CHECK(is_right());
}

TEST_CASE_FIXTURE(Steps,
                  "steps whose temporaries take most of the free memory run as on a stream") {
  const std::size_t words = must(device.memory_info()).free_bytes / sizeof(unsigned);
  repeat(4, [&](unsigned step) {
    const auto small = temporary();
    push_through(temporary(words / 100 * (55 + 5 * step)), step);
    push_through(small, step);
    push_through(temporary(words / 100 * 60), step);
  });
  CHECK(contains(counts().reason, {"an eighth of the device's memory"}));
  CHECK(counts().scratch_bytes == 2 * mib);
  CHECK(is_right());
}

TEST_CASE_FIXTURE(Steps, "a capture can reuse the temporaries that it has dropped") {
  for (const bool reuse : {false, true}) {
    must(collect());
    const std::size_t before = must(memory_report(device)).pool_buffer_bytes;
    auto capture = must(GraphCapture::begin(stream, {.reuse_temporaries = reuse}));
    const auto alive = temporary(mib);
    must(alive.fill(stream, 77));
    for (unsigned i = 0; i < 32; ++i) push_through(temporary(mib - i), i);
    must(from_buffer.launch(stream, one_thread, state, alive));
    expect(77);
    auto executable = must(must(capture.end()).instantiate());
    const std::size_t taken = must(memory_report(device)).pool_buffer_bytes - before;
    CHECK((reuse ? taken == 8 * mib : taken > 128 * mib));
    must(executable.launch(stream));
    CHECK(is_right());
  }
}

TEST_CASE_FIXTURE(Steps, "a capture reuses nothing that another stream may need") {
  auto capture = must(GraphCapture::begin(stream, {.reuse_temporaries = true}));
  const unsigned* input = nullptr;
  {
    const auto filled_outside = temporary();
    input = filled_outside.data();
    must(filled_outside.fill(other, 5));
    must(other.sync());
    must(from_buffer.launch(stream, one_thread, state, filled_outside));
  }
  const unsigned* first_free = temporary().data();
  CHECK(first_free != input);
  CHECK(temporary().data() == first_free);
  must(other.wait(stream));
  CHECK(temporary().data() != first_free);
  must(stream.wait(other));
  must(capture.end());
  must(must(GraphCapture::begin(stream, {})).end());
}

TEST_SUITE_END();

}  // namespace replay_test
