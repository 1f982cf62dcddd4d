// Queueing work and running it.
#include <algorithm>
#include <utility>

#include "test_driver/stream.hpp"

namespace test_driver {
namespace {

constexpr std::size_t queue_depth = 1024;

struct Schedule {
  std::map<std::uint64_t, Ref<Stream>> busy;  // By id.
  Ref<Stream> crowded;
};

/// A call that waits for room holds the locks of its stream and its context.
class Blocked {
 public:
  explicit Blocked(Stream& stream) : stream_(stream) { add(1); }
  Blocked(const Blocked&) = delete;
  Blocked& operator=(const Blocked&) = delete;
  ~Blocked() { add(-1); }

 private:
  void add(int calls) {
    stream_.blocked_calls += calls;
    stream_.context->blocked_calls += calls;
  }

  Stream& stream_;
};

void push(const Ref<Stream>& stream, Point after, std::function<bool()> step) {
  if (stream->queue.empty()) the<Schedule>().busy.emplace(stream->id, stream);
  stream->queue.push_back({tick(), std::move(after), std::move(step)});
  if (stream->queue.size() > queue_depth) the<Schedule>().crowded = stream;
}

bool run_first(const Ref<Stream>& stream) {
  const Operation& operation = stream->queue.front();
  if (operation.step) {
    the<Running>().stream = stream;
    the<Running>().queued_at = operation.queued_at;
    if (!operation.step()) return false;
  }
  stream->queue.pop_front();
  ++stream->finished;
  if (stream->queue.empty()) the<Schedule>().busy.erase(stream->id);
  return true;
}

std::vector<Point> ends_of_all(const Context* context) {
  std::vector<Point> ends;
  for (const auto& [id, stream] : the<Schedule>().busy) {
    if (context == nullptr || stream->context.get() == context) ends.push_back(end_of(stream));
  }
  return ends;
}

bool advance_each(const std::vector<Point>& points) {
  return std::ranges::count_if(points, advance) == std::ssize(points);
}

}  // namespace

bool Point::reached() const { return stream == nullptr || stream->finished >= count; }

bool Point::follows_running_operation() const {
  const Ref<Stream>& running = the<Running>().stream;
  if (running == stream) return running->finished < count;
  if (predecessors == nullptr) return false;
  const auto entry = predecessors->find(running);
  return entry != predecessors->end() && running->finished < entry->second;
}

Point end_of(const Ref<Stream>& stream) {
  return {stream, stream->finished + stream->queue.size(), stream->predecessors};
}

Point enqueue(const Ref<Stream>& stream, std::function<bool()> step) {
  if (stream->blocking) {
    for (const Point& end : ends_of_all(stream->context.get())) {
      if (end.stream->blocking && end.stream->legacy != stream->legacy) order_after(stream, end);
    }
  }
  push(stream, {}, std::move(step));
  return end_of(stream);
}

void order_after(const Ref<Stream>& stream, const Point& point) {
  if (point.reached() || point.stream == stream) return;
  auto merged = std::make_shared<Predecessors>();
  (*merged)[point.stream] = point.count;
  for (const auto& known : {stream->predecessors, point.predecessors}) {
    if (known == nullptr) continue;
    for (const auto& [other, count] : *known) {
      if (Point{other.lock(), count, nullptr}.reached()) continue;
      std::uint64_t& most = (*merged)[other];
      most = std::max(most, count);
    }
  }
  stream->predecessors = std::move(merged);
  push(stream, point, nullptr);
}

bool advance(const Point& point) {
  std::vector<Point> goals{point};
  while (!goals.empty()) {
    if (goals.back().reached()) {
      goals.pop_back();
      continue;
    }
    const Ref<Stream> stream = goals.back().stream;
    if (const Point& after = stream->queue.front().after; !after.reached()) {
      goals.push_back(after);
    } else if (!run_first(stream)) {
      return false;
    }
  }
  return true;
}

bool advance_all(const Context* context) { return advance_each(ends_of_all(context)); }

void wait_for(const Point& point) {
  block_until([point] { return advance(point); });
}

void wait_for_all(const Context& context) {
  block_until([ends = ends_of_all(&context)] { return advance_each(ends); });
}

void wait_for_own_streams(const Context& context) {
  std::vector<Point> ends = ends_of_all(&context);
  std::erase_if(ends, [](const Point& end) { return end.stream->green != nullptr; });
  block_until([ends] { return advance_each(ends); });
}

void wait_for_queue_space() {
  if (the<Schedule>().crowded == nullptr) return;
  Point point = end_of(std::exchange(the<Schedule>().crowded, nullptr));
  point.count -= queue_depth;
  const Blocked blocked(*point.stream);
  wait_for(point);
}

void wait_for_context_lock(const Context& context) {
  block_until([&] { return context.blocked_calls == 0; });
}

void wait_for_stream_lock(const Stream& stream) {
  block_until([&] { return stream.blocked_calls == 0; });
}

}  // namespace test_driver
