// The calls that need a body's work to have been sent.
#include <functional>

#include "replay/fixture.hpp"

namespace replay_test {
namespace {

struct Splits : Steps {
  /// Runs steps in which `wait()` must make the work before it visible to the host.
  void check_wait(std::string_view cause, const std::function<void()>& wait) {
    INFO(cause);
    repeat(3, [&](unsigned step) {
      push(step);
      must(mirror.copy_from(stream, state));
      wait();
      CHECK(mirror.span()[0] == expected);
      push(1);
    });
    CHECK(contains(counts().reason, {"split by", cause}));
    CHECK(is_right());
  }

  void check_all(const std::function<void(const std::function<void()>&)>& call) {
    const auto check = [&](std::string_view cause, const std::function<void()>& wait) {
      check_wait(cause, [&] { call(wait); });
    };
    check("sync of its stream", [&] { must(stream.sync()); });
    check("query", [&] {
      while (!must(stream.is_done())) continue;
    });
    check("wait_idle", [&] { must(mirror.wait_idle()); });
    check("sync of the device", [&] { must(device.sync()); });
    check("event", [&] { must(must(stream.record()).sync()); });
    check("host memory", [&] { CHECK(is_right()); });
    check("stream's wait", [&] {
      must(other.wait(stream));
      must(other.sync());
    });
  }

  PinnedBuffer<unsigned> mirror = must(PinnedBuffer<unsigned>::allocate(device, 1));
};

}  // namespace

TEST_SUITE_BEGIN("replay");

TEST_CASE_FIXTURE(Splits, "each wait for a body's work splits the step") {
  SUBCASE("on a stream that only safecu has") {}
  SUBCASE("on one whose handle has been taken") { CHECK(stream.native_handle() != nullptr); }
  check_all([](const auto& wait) { wait(); });
  CHECK(counts().replayed_steps == 0);
  CHECK(counts().instantiations == 2);  // The parts are replayed all the same.
}

TEST_CASE_FIXTURE(Splits, "a wait on another thread splits the step") {
  SUBCASE("on a stream that only safecu has") {}
  SUBCASE("on one whose handle has been taken") { CHECK(stream.native_handle() != nullptr); }
  check_all([](const auto& wait) { std::jthread(wait).join(); });
}

TEST_CASE_FIXTURE(Splits, "an enqueue may wait for a thread that waits for the stream") {
  repeat(1, [&](unsigned step) {
    push(step);
    must(stream.enqueue([&](CUstream on) {
      push_raw(on, 1);
      std::jthread([&] { CHECK(is_right()); }).join();
      push_raw(on, 2);
    }));
  });
  CHECK(is_right());
}

TEST_CASE_FIXTURE(Splits, "collect in a body releases what it has dropped") {
  Watch watch;
  repeat(2, [&](unsigned step) {
    push(step);
    must(stream.keep_alive(watch.token()));
    must(collect());
    CHECK_FALSE(watch.alive());
  });
  CHECK(is_right());
}

TEST_CASE_FIXTURE(Splits, "an executable or a capture in a body takes its place in the order") {
  auto graph = must(Graph::create(device));
  must(scalar.add_to_graph(graph, {}, one_thread, state, 9U));
  auto executable = must(graph.instantiate());
  SUBCASE("on a stream that only safecu has") {}
  SUBCASE("on one whose handle has been taken") { CHECK(stream.native_handle() != nullptr); }
  repeat(3, [&](unsigned step) {
    must(executable.launch(stream));
    expect(9);
    push(step);
    must(executable.launch(stream));
    expect(9);
    push(step);
    CHECK_FALSE(must(stream.is_capturing()));
    auto capture = must(GraphCapture::begin(stream));
    CHECK(must(stream.is_capturing()));
    push_through(temporary(), 5);
    must(must(must(capture.end()).instantiate()).launch(stream));
    push(2);
  });
  CHECK(is_right());
}

TEST_CASE_FIXTURE(Splits, "a small upload is staged, and a large one splits the step") {
  const auto target = zeros(100000);
  for (const std::size_t count : {1, 16384, 100000}) {
    repeat(3, [&](unsigned step) {
      push(1);
      const auto part = must(target.slice(0, count));
      for (unsigned upload = 0; upload < 3; ++upload) {
        must(part.copy_from(stream, std::vector<unsigned>(count, step + upload)));
        must(from_buffer.launch(stream, one_thread, state, must(part.slice(count - 1, 1))));
        expect(step + upload);
      }
    });
    CHECK(counts().reason.empty() == (count < 100000));
  }
  repeat(2, [&](unsigned step) {  // More than the staging memory holds.
    for (unsigned upload = 0; upload < 9; ++upload) {
      must(must(target.slice(0, 16384)).copy_from(stream, std::vector(16384, step + upload)));
      must(from_buffer.launch(stream, one_thread, state, target));
      expect(step + upload);
    }
  });
  CHECK(is_right());
}

TEST_CASE_FIXTURE(Splits, "a wait before the first operation does not split the step") {
  const auto input = zeros();
  repeat(3, [&](unsigned step) {
    must(other.wait(stream));
    must(input.fill(other, step));
    must(stream.wait(other));
    must(from_buffer.launch(stream, one_thread, state, input));
    expect(step);
  });
  CHECK(counts().reason.empty());
  CHECK(is_right());
}

TEST_CASE_FIXTURE(Splits, "work on the legacy stream follows a body's on a blocking stream") {
  const Stream legacy = must(unsafe::borrow_stream(device, CU_STREAM_LEGACY));
  stream = must(Stream::create(device, {.nonblocking = false}));
  SUBCASE("on a stream that only safecu has") {}
  SUBCASE("on one whose handle has been taken") { CHECK(stream.native_handle() != nullptr); }
  repeat(4, [&](unsigned step) {
    push(step);
    push_on(legacy, 5);
    push(step);
  });
  CHECK(contains(counts().reason, {"legacy"}));
  CHECK(is_right());
}

TEST_CASE_FIXTURE(Splits, "another Stream object for the body's stream keeps the order") {
  const Stream twin = must(unsafe::borrow_stream(device, stream.native_handle()));
  repeat(4, [&](unsigned step) {
    push(step);
    push_on(twin, 5);
    push(step);
    CHECK(must(state.to_vector(twin))[0] == expected);
  });
  CHECK(is_right());
}

TEST_CASE_FIXTURE(Splits, "a launch keeps the limit on shared memory that it was made under") {
  const auto sum = zeros();
  const LibraryKernel summing = kernel("dynamic_shared");
  repeat(3, [&](unsigned step) {
    must(summing.set_attribute(FunctionAttribute::max_dynamic_shared_size_bytes, 100000));
    must(summing.launch(stream, {.shared_bytes = 90000 + step}, sum));
    must(summing.set_attribute(FunctionAttribute::max_dynamic_shared_size_bytes, 1000));
  });
  CHECK(first(sum) == 90002);
}

TEST_CASE_FIXTURE(Splits, "threads that ask and drop all the time change no result") {
  bool has_raw_work = false;
  SUBCASE("on a stream that only safecu has") {}
  SUBCASE("with raw work") { has_raw_work = true; }
  std::atomic<bool> done{false};
  const auto theirs = zeros();
  on_threads(2, [&](int index) {
    for (unsigned turn = 0; index == 1 && !done; ++turn) {
      if (turn % 4 == 0) CHECK(succeeds(stream.is_done()));
      if (turn % 4 == 1) CHECK(succeeds(collect()));
      if (turn % 4 == 2) CHECK(succeeds(theirs.copy_from(stream, temporary())));
      if (turn % 4 == 3) CHECK(succeeds(stream.record()));
      std::this_thread::sleep_for(std::chrono::microseconds(turn % 7 * 20));
    }
    if (index == 1) return;
    repeat(300, [&](unsigned step) {
      for (unsigned i = 0; i < 4; ++i) {
        push_through(temporary(10), step + i);
        if (has_raw_work) push_raw(stream.native_handle(), step);
      }
    });
    done = true;
  });
  CHECK(is_right());
}

TEST_SUITE_END();

}  // namespace replay_test
