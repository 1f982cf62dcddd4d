// Streams and events. Work runs as late as it may: only when something waits for it, and then on
// the waiting thread.
#pragma once

#include <deque>

#include "test_driver/green.hpp"

namespace test_driver {

struct Capture;

inline constexpr int greatest_priority = -5;

/// For each other stream with unfinished work, how many of its operations come earlier.
using Predecessors = std::map<std::weak_ptr<Stream>, std::uint64_t, std::owner_less<>>;

/// The moment when a stream has finished its first `count` operations.
struct Point {
  Ref<Stream> stream;
  std::uint64_t count = 0;
  Ref<const Predecessors> predecessors;

  bool reached() const;

  /// Whether stream order puts the operation that is running before this point.
  bool follows_running_operation() const;
};

struct Operation {
  std::uint64_t queued_at;  ///< A tick.
  Point after;
  std::function<bool()> step;  ///< False if it is blocked, and must be called again.
};

/// What the next captured node will depend on.
struct Frontier {
  std::vector<CUgraphNode> nodes;
  std::vector<CUgraphEdgeData> edges;
};

struct Stream {
  static constexpr const char* noun = "stream";
  static constexpr CUresult bad_handle = CUDA_ERROR_INVALID_HANDLE;

  CUstream handle = nullptr;
  std::uint64_t id = tick();
  Ref<Context> context;
  Ref<Green> green;
  bool blocking = true;
  bool legacy = false;
  int priority = 0;
  std::deque<Operation> queue;
  std::uint64_t finished = 0;
  Ref<const Predecessors> predecessors;
  int polls = 0;
  int blocked_calls = 0;  ///< Those that wait for room in the queue.
  Ref<Capture> capture;
  Frontier frontier;
};

struct Event {
  static constexpr const char* noun = "event";
  static constexpr CUresult bad_handle = CUDA_ERROR_INVALID_HANDLE;

  CUevent handle = nullptr;
  Ref<Context> context;
  bool timed = true;
  bool interprocess = false;
  Point point;
  double milliseconds = 0;
  int polls = 0;
  Ref<Capture> capture;  ///< Set if it was last recorded in one.
  Frontier frontier;
};

/// The operation that is being run.
struct Running {
  Ref<Stream> stream;
  std::uint64_t queued_at = 0;
  double milliseconds = 0;  ///< The simulated time, which only work moves on.
};

/// Takes the default streams' handles too.
Ref<Stream> stream_of(CUstream handle);

/// The same, but fails if the context has faulted or a capture forbids the stream's use.
Ref<Stream> usable_stream(CUstream handle);

Point end_of(const Ref<Stream>& stream);
Point enqueue(const Ref<Stream>& stream, std::function<bool()> step);
void order_after(const Ref<Stream>& stream, const Point& point);

/// Runs what `point` depends on, as far as that goes without blocking. True if it is reached.
bool advance(const Point& point);

/// The same for all work, or all of one context.
bool advance_all(const Context* context);

void wait_for(const Point& point);
void wait_for_all(const Context& context);
/// The same without the streams of its green contexts.
void wait_for_own_streams(const Context& context);

/// Blocks if this call has filled a stream's queue.
void wait_for_queue_space();

/// For calls that need no room in the queue, but wait while another thread waits for some.
void wait_for_stream_lock(const Stream& stream);
void wait_for_context_lock(const Context& context);

/// Returns how many there were.
std::size_t destroy_streams_and_events(Context& context);

}  // namespace test_driver
