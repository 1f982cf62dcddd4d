// Waits for a value in memory, and writes of one.
#include "operation/watched.hpp"
#include "operation/work.hpp"

namespace safecu::detail {
namespace {

/// A stream refuses such memory with "invalid value", and an executable takes it and does nothing.
Result<void> check_word_memory(const Allocation& memory, CUdeviceptr address) {
  CUmemoryPool pool = nullptr;
  const MemoryKind kind = memory.memory().kind;
  if (kind != MemoryKind::pool && kind != MemoryKind::managed) {
    CUpointer_attribute name = CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE;
    void* value = &pool;
    SAFECU_TRY(check(api().PointerGetAttributes(1, &name, &value, address)));
    if (pool == nullptr) return {};
  }
  return fail(Errc::not_supported, "the driver cannot do that to ",
              kind == MemoryKind::managed ? "managed memory" : "memory from a pool",
              " (use Buffer::allocate_plain, or a PinnedBuffer from no pool)");
}

}  // namespace

Result<Operation> value_operation(const ValueRequest& request, const Context& context,
                                  std::uint64_t graph) {
  const Bytes& word = *request.word;
  const Allocation& memory = *SAFECU_TRY(state_of(word));
  if (word.size != request.size) {
    return fail(Errc::out_of_range, "the slice has ", word.size / request.size,
                " elements, and must have 1");
  }
  const auto condition = static_cast<unsigned>(request.condition.value_or(ValueCondition()));
  if (condition > CU_STREAM_WAIT_VALUE_NOR) {
    return fail(Errc::invalid_argument, condition, " is not a ValueCondition");
  }
  SAFECU_TRY(check_reach(memory, context, graph));
  SAFECU_TRY(check_word_memory(memory, word.address));
  const bool is_long = request.size == 8;
  if (is_long) {
    SAFECU_TRY(require_feature(context, DeviceAttribute::can_use_64_bit_stream_mem_ops));
  }
  if (condition == CU_STREAM_WAIT_VALUE_NOR) {
    SAFECU_TRY(require_feature(context, DeviceAttribute::can_use_stream_wait_value_nor));
  }

  const auto params = std::make_shared<CUstreamBatchMemOpParams>();
  const auto write = [&](auto& fields, CUstreamBatchMemOpType type) {
    fields.operation = type;
    fields.address = word.address;
    fields.value64 = request.value;
    fields.flags = condition;
  };
  if (request.condition) {
    write(params->waitValue,
          is_long ? CU_STREAM_MEM_OP_WAIT_VALUE_64 : CU_STREAM_MEM_OP_WAIT_VALUE_32);
  } else {
    write(params->writeValue,
          is_long ? CU_STREAM_MEM_OP_WRITE_VALUE_64 : CU_STREAM_MEM_OP_WRITE_VALUE_32);
  }
  Operation operation{ValueOperation{params}, {}};
  // A wait is meant to run beside the write that ends it, so it touches no byte.
  operation.accesses.push_back(range_access(
      word.allocation.shared(), {word.address, request.condition ? 0 : word.size}, true));
  return operation;
}

// A replay does not hold these back, as the host or another stream may be waiting for the write.
Result<void> queue_value(const Stream& stream, const ValueRequest& request) {
  const auto queue = [&]() -> Result<void> {
    Work work(*SAFECU_TRY(state_of(stream)));
    SAFECU_TRY(work.begin("a wait for a value, or a write of one"));
    if (work.in_conditional_body()) {
      return fail(Errc::not_supported, "a conditional body cannot hold that");
    }
    SAFECU_TRY(work.scope().relax());
    return work.submit(SAFECU_TRY(value_operation(request, work.context(), work.graph_id())));
  };
  const auto describe = [&] {
    Operation write;
    write.accesses.push_back(access_to(*request.word, true));
    return Queued::of("a write of a value", write);
  };
  // SAFECU_DEBUG=sync must not wait for a wait, whose write may be still to come.
  return during(request.condition ? queue() : watched(stream, queue, describe),
                request.condition ? "waiting for a value" : "writing a value",
                name_of(request.word->allocation, " in buffer "), on_named(stream));
}

}  // namespace safecu::detail
