// Stream capture. Each check here invalidates the captures that it protects, and fails the call.
#pragma once

#include "test_driver/task.hpp"

namespace test_driver {

struct Graph;

struct Capture {
  std::uint64_t id = tick();
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  const Thread* thread = &this_thread();
  Ref<Graph> graph;

  std::vector<Ref<Stream>> streams;  ///< The first is where it began. Empty once it has ended.
  bool invalidated = false;
};

/// For calls that allocate, free, load, query or wait: the thread's capture mode decides.
void check_unsafe_call();

void check_not_capturing(const Stream& stream);
void check_not_captured(const Event& event);
void check_no_capture_in(const Context& context);

/// The legacy stream is unusable while a blocking stream of its context captures.
void check_implicit_dependency(const Stream& stream);

CUgraphNode capture_task(Stream& stream, Task task);

/// A wait where the stream, the event or both are part of a capture.
void wait_in_capture(const Ref<Stream>& stream, const Event& event);

/// Ends the captures whose first stream is going away, each as a violation.
void abandon_captures(const std::function<bool(const Stream&)>& is_going);

}  // namespace test_driver
