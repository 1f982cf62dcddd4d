#include "test_driver/stream.hpp"

#include <algorithm>
#include <atomic>

#include "test_driver/capture.hpp"
#include "test_driver/memory.hpp"

namespace test_driver {
namespace {

// A query runs nothing at first, so that code which trusts one answer shows. Loops still end.
CUresult poll(const Point& point, int& polls) {
  if (!point.reached() && (++polls < 3 || !advance(point))) return CUDA_ERROR_NOT_READY;
  polls = 0;
  return point.stream == nullptr ? CUDA_SUCCESS : point.stream->context->fault;
}

CUresult synchronize(const Point& given) {
  const Point point = given;  // NOLINT(performance-*): another thread may change it in the wait.
  wait_for(point);
  synchronize_pools(&point);
  return point.stream == nullptr ? CUDA_SUCCESS : point.stream->context->fault;
}

Ref<Stream> stream_to_wait_for(CUstream handle) {
  Ref<Stream> stream = usable_stream(handle);
  check_not_capturing(*stream);
  check_unsafe_call();
  return stream;
}

Ref<Event> event_to_wait_for(CUevent handle) {
  Ref<Event> event = get<Event>(handle);
  check_not_captured(*event);
  check_unsafe_call();
  return event;
}

template <class T>
std::size_t destroy_all(const Context& context, Object kind) {
  const std::size_t destroyed = std::erase_if(
      the<Table<T>>(), [&](const auto& entry) { return entry.second->context.get() == &context; });
  count(kind, -static_cast<int>(destroyed));
  return destroyed;
}

}  // namespace

Ref<Stream> stream_of(CUstream handle) {
  const bool legacy = handle == nullptr || handle == CU_STREAM_LEGACY;
  if (!legacy && handle != CU_STREAM_PER_THREAD) return get<Stream>(handle);
  const Ref<Context> context = current_context();
  Ref<Stream>& stream = context->default_streams[legacy ? nullptr : &this_thread()];
  if (stream == nullptr) {
    stream = std::make_shared<Stream>();
    stream->context = context;
    stream->legacy = legacy;
  }
  return stream;
}

Ref<Stream> usable_stream(CUstream handle) {
  Ref<Stream> stream = stream_of(handle);
  stream->context->check_fault();
  check_implicit_dependency(*stream);
  return stream;
}

std::size_t destroy_streams_and_events(Context& context) {
  abandon_captures([&](const Stream& origin) { return origin.context.get() == &context; });
  context.default_streams.clear();
  return destroy_all<Stream>(context, Object::stream) + destroy_all<Event>(context, Object::event);
}

CUresult api::StreamCreateWithPriority(CUstream* handle, unsigned flags, int priority) {
  require(handle != nullptr && flags <= CU_STREAM_NON_BLOCKING);
  const Ref<Stream> stream = publish<Stream>();
  stream->context = current_context();
  stream->blocking = flags != CU_STREAM_NON_BLOCKING;
  stream->priority = std::clamp(priority, greatest_priority, 0);
  count(Object::stream, 1);
  *handle = stream->handle;
  return CUDA_SUCCESS;
}

CUresult api::StreamDestroy(CUstream handle) {
  const Ref<Stream> stream = get<Stream>(handle);
  wait_for_context_lock(*stream->context);
  abandon_captures([&](const Stream& origin) { return &origin == stream.get(); });
  retire(*stream);
  count(Object::stream, -1);
  return CUDA_SUCCESS;
}

CUresult api::StreamGetCtx(CUstream handle, CUcontext* context) {
  const Ref<Stream> stream = stream_of(handle);
  at(context) = stream->green ? stream->green->as_context : stream->context->handle;
  return CUDA_SUCCESS;
}

CUresult api::StreamGetFlags(CUstream handle, unsigned* flags) {
  at(flags) = stream_of(handle)->blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING;
  return CUDA_SUCCESS;
}

CUresult api::StreamGetPriority(CUstream handle, int* priority) {
  at(priority) = stream_of(handle)->priority;
  return CUDA_SUCCESS;
}

CUresult api::StreamQuery(CUstream handle) {
  const Ref<Stream> stream = stream_to_wait_for(handle);
  wait_for_stream_lock(*stream);
  return poll(end_of(stream), stream->polls);
}

CUresult api::StreamSynchronize(CUstream handle) {
  const Ref<Stream> stream = stream_to_wait_for(handle);
  return synchronize(stream->legacy ? enqueue(stream, nullptr) : end_of(stream));
}

CUresult api::StreamWaitEvent(CUstream handle, CUevent event_handle, unsigned flags) {
  const Ref<Stream> stream = usable_stream(handle);
  const Ref<Event> event = get<Event>(event_handle);
  if (flags == CU_EVENT_WAIT_EXTERNAL) {
    require(stream->capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
    Task task(CU_GRAPH_NODE_TYPE_WAIT_EVENT, stream->context);
    task.event = event;
    submit(stream, std::move(task));
  } else if (stream->capture != nullptr || event->capture != nullptr) {
    wait_in_capture(stream, *event);
  } else {
    order_after(stream, event->point);
  }
  return CUDA_SUCCESS;
}

CUresult api::StreamWaitValue32(CUstream handle, CUdeviceptr address, cuuint32_t value,
                                unsigned flags) {
  const Ref<Stream> stream = usable_stream(handle);
  check_not_capturing(*stream);
  require(flags == CU_STREAM_WAIT_VALUE_GEQ, CUDA_ERROR_NOT_SUPPORTED);
  require(allocation_at(address) != nullptr);
  enqueue(stream, [=] {
    const std::atomic_ref word(*reinterpret_cast<cuuint32_t*>(address));
    return static_cast<std::int32_t>(word.load() - value) >= 0;
  });
  return CUDA_SUCCESS;
}

CUresult api::LaunchHostFunc(CUstream handle, CUhostFn function, void* data) {
  const Ref<Stream> stream = usable_stream(handle);
  require(function != nullptr);
  Task task(CU_GRAPH_NODE_TYPE_HOST, stream->context);
  task.host = {function, data};
  submit(stream, std::move(task));
  return CUDA_SUCCESS;
}

CUresult api::EventCreate(CUevent* handle, unsigned flags) {
  require(handle != nullptr && flags < 8);
  wait_for_context_lock(*current_context());
  const Ref<Event> event = publish<Event>();
  event->context = current_context();
  event->timed = (flags & CU_EVENT_DISABLE_TIMING) == 0;
  event->interprocess = (flags & CU_EVENT_INTERPROCESS) != 0;
  count(Object::event, 1);
  *handle = event->handle;
  return CUDA_SUCCESS;
}

CUresult api::EventDestroy(CUevent handle) {
  wait_for_context_lock(*get<Event>(handle)->context);
  retire(*get<Event>(handle));
  count(Object::event, -1);
  return CUDA_SUCCESS;
}

CUresult api::EventRecord(CUevent handle, CUstream stream_handle) {
  const Ref<Event> event = get<Event>(handle);
  const Ref<Stream> stream = usable_stream(stream_handle);
  require(event->context == stream->context, CUDA_ERROR_INVALID_HANDLE);
  if (stream->capture != nullptr) {
    require(!stream->capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    event->frontier = stream->frontier;
  } else {
    wait_for_stream_lock(*stream);
    Task task(CU_GRAPH_NODE_TYPE_EVENT_RECORD, stream->context);
    task.event = event;
    submit(stream, std::move(task));
    event->point = end_of(stream);
    // On an idle stream it is done at once. Another process cannot run the work later.
    if (stream->queue.size() == 1 || event->interprocess) advance(event->point);
  }
  event->capture = stream->capture;
  event->polls = 0;
  return CUDA_SUCCESS;
}

CUresult api::EventQuery(CUevent handle) {
  const Ref<Event> event = event_to_wait_for(handle);
  return poll(event->point, event->polls);
}

CUresult api::EventSynchronize(CUevent handle) {
  return synchronize(event_to_wait_for(handle)->point);
}

CUresult api::EventElapsedTime(float* milliseconds, CUevent start_handle, CUevent end_handle) {
  const Ref<Event> start = event_to_wait_for(start_handle);
  const Ref<Event> end = event_to_wait_for(end_handle);
  for (const Event* event : {start.get(), end.get()}) {
    require(event->timed && event->point.stream != nullptr, CUDA_ERROR_INVALID_HANDLE);
  }
  require(start->context == end->context, CUDA_ERROR_INVALID_HANDLE);
  if (!start->point.reached() || !end->point.reached()) return CUDA_ERROR_NOT_READY;
  at(milliseconds) = static_cast<float>(end->milliseconds - start->milliseconds);
  return CUDA_SUCCESS;
}

}  // namespace test_driver
