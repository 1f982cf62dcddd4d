#include "operation/operation.hpp"

namespace safecu::detail {
namespace {

CUresult queue_memset(const Memset& set, CUstream stream) {
  const auto byte = static_cast<unsigned char>(set.value);
  const auto half = static_cast<unsigned short>(set.value);
  if (set.pitch == 0) {
    if (set.unit_size == 1) return api().MemsetD8Async(set.target, byte, set.width, stream);
    if (set.unit_size == 2) return api().MemsetD16Async(set.target, half, set.width, stream);
    return api().MemsetD32Async(set.target, set.value, set.width, stream);
  }
  const auto in_rows = [&](auto memset, auto value) {
    return memset(set.target, set.pitch, value, set.width, set.rows, stream);
  };
  if (set.unit_size == 1) return in_rows(api().MemsetD2D8Async, byte);
  if (set.unit_size == 2) return in_rows(api().MemsetD2D16Async, half);
  return in_rows(api().MemsetD2D32Async, set.value);
}

}  // namespace

ResourceAccess range_access(Shared* resource, AddressRange range, bool writes) {
  return ResourceAccess{resource,
                        range.first,
                        range.size & ResourceAccess::largest_size,
                        ResourceAccess::no_offset,
                        writes,
                        false,
                        Origin::given};
}

ResourceAccess whole_access(Resource& resource) {
  return range_access(&resource, resource.addresses(), true);
}

ResourceAccess access_to(const Bytes& bytes, bool writes) {
  return range_access(bytes.allocation.shared(), {bytes.address, bytes.size}, writes);
}

void add_declared(Operation& operation, const Arg& arg, std::size_t offset, bool in_field) {
  if (arg.reached.empty()) return;
  auto& accesses = operation.accesses;
  const std::size_t before = accesses.size();
  const std::ptrdiff_t place = first_access_from(accesses, offset + 1) - accesses.begin();
  for (ResourceAccess& own :
       std::span(first_access_from(accesses, offset), accesses.begin() + place)) {
    if (own.origin == Origin::given) own.in_field = true;
  }
  for (const Reached& reached : arg.reached) {
    ResourceAccess access = access_to(reached.bytes, reached.writes);
    access.offset = offset & ResourceAccess::no_offset;
    access.in_field = in_field;
    access.origin = Origin::declared;
    accesses.push_back(access);
  }
  std::rotate(accesses.begin() + place, accesses.begin() + before, accesses.end());
  if (auto* launch = operation.as<KernelLaunch>()) launch->has_declared = true;
}

KernelLaunch& assign_launch(Operation& operation, const Call& call, CodeOwner& owner) {
  KernelLaunch launch(call, owner);
  if (auto* old = operation.as<KernelLaunch>()) launch.bytes = std::move(old->bytes);
  auto& assigned = operation.action.emplace<KernelLaunch>(std::move(launch));
  const Layout& layout = assigned.layout();
  copy_arguments(call.args, layout, assigned.bytes.assign_unset(layout.block_size),
                 operation.accesses.assign_unset(count_resources(call.args)));
  for (std::size_t i = 0; i < call.args.size(); ++i) {
    add_declared(operation, call.args[i], layout.specs[i].offset, false);
  }
  return assigned;
}

Result<void> check_copy_sizes(std::size_t target, std::size_t source, std::size_t element) {
  if (target == source) return {};
  return fail(Errc::out_of_range, "the source has ", source / element, " elements and the target ",
              target / element, " (slice the longer one)");
}

Result<Operation> copy_operation(const Bytes& target, const Bytes& source, std::size_t element,
                                 std::uint64_t graph) {
  SAFECU_TRY(check_graph(*SAFECU_TRY(state_of(target)), graph));
  SAFECU_TRY(check_graph(*SAFECU_TRY(state_of(source)), graph));
  SAFECU_TRY(check_copy_sizes(target.size, source.size, element));
  if (target.address < source.address + source.size &&
      source.address < target.address + target.size) {
    return fail(Errc::invalid_argument, "the source and the target overlap");
  }
  Operation copy{Memcpy{target.address, source.address, target.size}, {}};
  copy.accesses.push_back(access_to(target, true));
  copy.accesses.push_back(access_to(source, false));
  return copy;
}

Operation callback_operation(HostCallback& callback) {
  Operation call{HostCall{&callback, callback.argument()}, {}};
  call.accesses.push_back(whole_access(callback));
  return call;
}

CUresult queue_operation(const Operation& operation, CUstream stream) {
  if (const auto* copy = operation.as<Memcpy>()) {
    return api().MemcpyAsync(copy->target, copy->source, copy->size, stream);
  }
  if (const auto* set = operation.as<Memset>()) return queue_memset(*set, stream);
  if (const auto* value = operation.as<ValueOperation>()) {
    return api().StreamBatchMemOp(stream, 1, value->params.get(), 0);
  }
  return api().LaunchHostFunc(stream, HostCallback::run,
                              std::get<HostCall>(operation.action).argument);
}

CUgraphNodeParams node_params(const Operation& operation, const Context& context) {
  CUgraphNodeParams params{};
  if (const auto* copy = operation.as<Memcpy>()) {
    params.type = CU_GRAPH_NODE_TYPE_MEMCPY;
    params.memcpy.copyCtx = context.native();
    CUDA_MEMCPY3D& native = params.memcpy.copyParams;
    native.srcMemoryType = native.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
    native.srcDevice = copy->source;
    native.dstDevice = copy->target;
    native.WidthInBytes = copy->size;
    native.Height = native.Depth = 1;
  } else if (const auto* set = operation.as<Memset>()) {
    params.type = CU_GRAPH_NODE_TYPE_MEMSET;
    params.memset = {
        set->target, set->pitch, set->value,      static_cast<unsigned>(set->unit_size),
        set->width,  set->rows,  context.native()};
  } else if (const auto* value = operation.as<ValueOperation>()) {
    params.type = CU_GRAPH_NODE_TYPE_BATCH_MEM_OP;
    params.memOp = {context.native(), 1, value->params.get(), 0};
  } else if (const auto* call = operation.as<HostCall>()) {
    params.type = CU_GRAPH_NODE_TYPE_HOST;
    params.host.fn = HostCallback::run;
    params.host.userData = call->argument;
  } else if (const auto* record = operation.as<EventRecord>()) {
    params.type = CU_GRAPH_NODE_TYPE_EVENT_RECORD;
    params.eventRecord.event = record->event->native;
  } else {
    params.type = CU_GRAPH_NODE_TYPE_WAIT_EVENT;
    params.eventWait.event = std::get<EventWait>(operation.action).event->native;
  }
  return params;
}

}  // namespace safecu::detail
