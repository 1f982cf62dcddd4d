#include "test_driver/task.hpp"

#include <atomic>
#include <cstring>

#include "test_driver/capture.hpp"
#include "test_driver/code.hpp"
#include "test_driver/memory.hpp"

namespace test_driver {
namespace {

void run_copy(const Copy& copy) {
  const bool staged = !copy.staged.empty();
  if (!may_touch("a copy", nullptr, copy.target, copy.bytes)) return;
  if (!staged && !may_touch("a copy", nullptr, copy.source, copy.bytes)) return;
  std::memmove(reinterpret_cast<void*>(copy.target),
               staged ? copy.staged.data() : reinterpret_cast<const void*>(copy.source),
               copy.bytes);
}

void run_fill(const Fill& fill, const Context& context) {
  if (!may_touch("a fill", &context, fill.target, fill.extent())) return;
  const std::size_t row_bytes = fill.width * fill.element_size;
  for (std::size_t y = 0; y < fill.height; ++y) {
    auto* row = reinterpret_cast<std::byte*>(fill.target + y * fill.pitch);
    std::memcpy(row, &fill.value, fill.element_size);
    for (std::size_t done = fill.element_size; done < row_bytes; done *= 2) {
      std::memcpy(row + done, row, std::min(done, row_bytes - done));
    }
  }
}

// A write's fields lie where a wait's do.
bool is_long(const CUstreamBatchMemOpParams& value) {
  return value.operation >= CU_STREAM_MEM_OP_WAIT_VALUE_64;
}

template <class Word>
bool run_value(const CUstreamBatchMemOpParams& params, const Context& context) {
  const auto& fields = params.waitValue;
  if (!may_touch("a value operation", &context, fields.address, sizeof(Word))) return true;
  const std::atomic_ref word(*reinterpret_cast<Word*>(fields.address));
  const auto value = static_cast<Word>(fields.value64);
  if (params.operation == CU_STREAM_MEM_OP_WRITE_VALUE_32 ||
      params.operation == CU_STREAM_MEM_OP_WRITE_VALUE_64) {
    word = value;
    return true;
  }
  if (fields.flags == CU_STREAM_WAIT_VALUE_EQ) return word == value;
  if (fields.flags == CU_STREAM_WAIT_VALUE_AND) return (word & value) != 0;
  if (fields.flags == CU_STREAM_WAIT_VALUE_NOR) return ~(word | value) != 0;
  return static_cast<std::make_signed_t<Word>>(word - value) >= 0;
}

bool run_host_function(const CUDA_HOST_NODE_PARAMS& host, HostCall& call) {
  if (call == nullptr) {
    call = std::make_shared<bool>(false);
    call_on_driver_thread(host.fn, host.userData, [call] { *call = true; });
  }
  if (!*call) return false;
  call = nullptr;
  return true;
}

void run_allocation(Allocation& memory) {
  if (memory.kind == Memory::graph || !memory.ended) memory.begin();
}

void run_free(Allocation& memory) {
  if (!memory.usable) {
    violation("a free runs before the allocation in stream order, or after another free");
    memory.begin();
  }
  memory.end();
}

}  // namespace

Task copy_task(Ref<Context> context, CUdeviceptr target, CUdeviceptr source, std::size_t bytes) {
  require(bytes > 0);
  operand_at(target, bytes);
  operand_at(source, bytes);
  Task task(CU_GRAPH_NODE_TYPE_MEMCPY, std::move(context));
  task.copy = {target, source, bytes, {}};
  return task;
}

Task fill_task(Ref<Context> context, const Fill& fill) {
  const unsigned size = fill.element_size;
  require((size == 1 || size == 2 || size == 4) && fill.width > 0 && fill.height > 0);
  require(fill.target % size == 0);
  require(fill.height == 1 || (fill.pitch % size == 0 && fill.pitch >= fill.width * size));
  require(operand_at(fill.target, fill.extent()) != nullptr);
  Task task(CU_GRAPH_NODE_TYPE_MEMSET, std::move(context));
  task.fill = fill;
  return task;
}

Task value_task(Ref<Context> context, std::span<const CUstreamBatchMemOpParams> operations) {
  require(operations.size() == 1, CUDA_ERROR_NOT_SUPPORTED);
  const CUdeviceptr address = operations[0].waitValue.address;
  const std::size_t size = is_long(operations[0]) ? 8 : 4;
  const Allocation* memory = operand_at(address, size);
  require(memory != nullptr && !memory->pool && !memory->is_managed() && address % size == 0);
  Task task(CU_GRAPH_NODE_TYPE_BATCH_MEM_OP, std::move(context));
  task.value = operations[0];
  return task;
}

Task free_task(Ref<Context> context, CUdeviceptr graph_memory) {
  Allocation* memory = allocation_at(graph_memory);
  require(memory != nullptr && memory->kind == Memory::graph && memory->address() == graph_memory);
  require(!memory->has_free_node);
  Task task(CU_GRAPH_NODE_TYPE_MEM_FREE, std::move(context));
  task.memory = memory->shared_from_this();
  return task;
}

bool run(const Task& task, HostCall& call) {
  if (task.green && !find<Green>(task.green->handle))
    violation("work ran in a destroyed green context");
  the<Running>().milliseconds += 0.002;
  // A fault ends all work but the bookkeeping, and a host function that has already begun.
  if (task.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) run_allocation(*task.memory);
  if (task.type == CU_GRAPH_NODE_TYPE_MEM_FREE) run_free(*task.memory);
  if (task.context->fault != CUDA_SUCCESS && call == nullptr) return true;
  if (task.context->destroyed && task.memory == nullptr) {
    violation("work runs after its context was destroyed");
    return true;
  }
  switch (task.type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      run_kernel(task.kernel);
      return true;
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      run_copy(task.copy);
      return true;
    case CU_GRAPH_NODE_TYPE_MEMSET:
      run_fill(task.fill, *task.context);
      return true;
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
      return is_long(task.value) ? run_value<std::uint64_t>(task.value, *task.context)
                                 : run_value<std::uint32_t>(task.value, *task.context);
    case CU_GRAPH_NODE_TYPE_HOST:
      return run_host_function(task.host, call);
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      task.event->milliseconds = the<Running>().milliseconds;
      return true;
    default:
      return true;
  }
}

CUresult api::EventRecordWithFlags(CUevent event, CUstream handle, unsigned flags) {
  const Ref<Stream> stream = usable_stream(handle);
  if (flags == CU_EVENT_RECORD_DEFAULT) return EventRecord(event, handle);
  require(stream->capture != nullptr);
  Task task(CU_GRAPH_NODE_TYPE_EVENT_RECORD, stream->context);
  task.event = get<Event>(event);
  capture_task(*stream, std::move(task));
  return CUDA_SUCCESS;
}

CUresult api::StreamBatchMemOp(CUstream handle, unsigned count,
                               CUstreamBatchMemOpParams* operations, unsigned flags) {
  const Ref<Stream> stream = usable_stream(handle);
  require(flags == 0);
  submit(stream, value_task(stream->context, {operations, count}));
  return stream->context->fault;
}

CUgraphNode submit(const Ref<Stream>& stream, Task task) {
  if (task.type <= CU_GRAPH_NODE_TYPE_MEMSET) task.green = stream->green;
  if (stream->capture != nullptr) return capture_task(*stream, std::move(task));
  enqueue(stream,
          [work = std::move(task), call = HostCall()]() mutable { return run(work, call); });
  return nullptr;
}

}  // namespace test_driver
