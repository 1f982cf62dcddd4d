#include "replay/raw_nodes.hpp"

#include "graph/read_back.hpp"

namespace safecu::detail {
namespace {

Failure incomparable(const char* what) {
  return fail(Errc::not_supported, "it has ", what, ", which cannot be compared");
}

/// Reads any node but a kernel's. Returns a digest of what an update cannot change in it.
Result<std::uint64_t> read_params(CUgraphNode node, const Context& context,
                                  CUgraphNodeParams& params) {
  switch (params.type) {
    case CU_GRAPH_NODE_TYPE_MEMCPY: {
      CUDA_MEMCPY3D& copy = params.memcpy.copyParams;
      params.memcpy.copyCtx = context.native();
      SAFECU_TRY(check(api().GraphMemcpyNodeGetParams(node, &copy), "reading a copy node"));
      return digest({params.type, copy.srcMemoryType, copy.dstMemoryType, copy.Height, copy.Depth});
    }
    case CU_GRAPH_NODE_TYPE_MEMSET: {
      CUDA_MEMSET_NODE_PARAMS set{};
      SAFECU_TRY(check(api().GraphMemsetNodeGetParams(node, &set), "reading a fill node"));
      params.memset = {set.dst,   set.pitch,  set.value,       set.elementSize,
                       set.width, set.height, context.native()};
      return digest({params.type, set.elementSize, set.height, set.height > 1 ? set.width : 0});
    }
    case CU_GRAPH_NODE_TYPE_HOST: {
      CUDA_HOST_NODE_PARAMS host{};
      SAFECU_TRY(check(api().GraphHostNodeGetParams(node, &host), "reading a host node"));
      params.host.fn = host.fn;
      params.host.userData = host.userData;
      return params.type;
    }
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      SAFECU_TRY(check(api().GraphEventRecordNodeGetEvent(node, &params.eventRecord.event)));
      return params.type;
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
      SAFECU_TRY(check(api().GraphEventWaitNodeGetEvent(node, &params.eventWait.event)));
      return params.type;
    case CU_GRAPH_NODE_TYPE_EMPTY:
      return params.type;
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      return incomparable("an allocation (give the library a workspace)");
    default:
      return incomparable("a child graph, a conditional or another special node");
  }
}

/// Raw work is ordered only as it would be on the stream, so this waits for no allocation.
void note_found(std::span<const std::uint64_t> words, Timeline& timeline) {
  Finder finder(0);
  {
    AddressIndex::Reader reader;
    const auto hold_it = [&](std::uint64_t word, std::size_t /*offset*/) {
      Allocation* found = reader.find(word);
      if (found != nullptr && !found->ready_on(timeline)) finder.hold_found(*found);
    };
    for_each_likely_address(words.data(), words.size_bytes(), 0, hold_it);
  }
  for (Resource* found : finder.held()) found->note_use(timeline);
}

}  // namespace

Result<KernelState*> RawReader::kernel_for(CUfunction function, const Ref<Context>& context) {
  const char* symbol = nullptr;
  SAFECU_TRY(check(api().FuncGetName(&symbol, function), "reading a kernel's name"));
  Ref<CodeOwner>& owner = kernels_[function];
  if (!owner || owner->only_kernel().symbol() != symbol) {
    owner = SAFECU_TRY(CodeOwner::borrow(context, nullptr, function, {}));
  }
  return &owner->only_kernel();
}

Result<void> RawReader::read_launch(CUgraphNode node, const Ref<Context>& context, Step& step) {
  CUDA_KERNEL_NODE_PARAMS params{};
  SAFECU_TRY(check(api().GraphKernelNodeGetParams(node, &params), "reading a kernel node"));
  if (params.ctx != nullptr && params.ctx != context_for_node(*context, step.green)) {
    return incomparable("a kernel in another context");
  }
  if (SAFECU_TRY(read_device_node(node)) != nullptr) return incomparable("a device-updatable node");
  if (params.func == nullptr) SAFECU_TRY(check(api().KernelGetFunction(&params.func, params.kern)));
  KernelState& kernel = *SAFECU_TRY(kernel_for(params.func, context));

  // The other attributes are hints, which a node keeps from the step that it was made in.
  const ReadAttributes read = SAFECU_TRY(read_attributes(node, *context));
  CUlaunchAttributeValue domain{};
  SAFECU_TRY(
      check(api().GraphKernelNodeGetAttribute(node, CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN, &domain)));
  LaunchConfig config{.cluster = read.cluster, .cooperative = read.cooperative};
  if (read.priority != step.priority) config.priority = read.priority;
  LaunchTraits traits = LaunchTraits::of(config, SAFECU_TRY(kernel.required_cluster(*context)));
  traits.sync_domain = domain.memSyncDomain & 0x1f;

  const Layout& layout = kernel.known_binding(*context)->layout;
  const auto shape = LaunchValues::of({params.gridDimX, params.gridDimY, params.gridDimZ},
                                      {params.blockDimX, params.blockDimY, params.blockDimZ},
                                      params.sharedMemBytes);
  read_arguments(params, layout, step.add_launch(kernel, layout, traits, shape, true));
  return {};
}

Result<void> RawReader::read_node(CUgraphNode node, StepGraph& graph, Step& step) {
  OtherRawValues values{};
  SAFECU_TRY(check(api().GraphNodeGetType(node, &values.params.type), "reading a node"));
  if (values.params.type == CU_GRAPH_NODE_TYPE_KERNEL) {
    return read_launch(node, graph.context(), step);
  }
  const std::uint64_t traits = SAFECU_TRY(read_params(node, *graph.context(), values.params));
  if (values.params.type != CU_GRAPH_NODE_TYPE_EMPTY) values.identity = ++last_identity_;
  step.add(StepItem::Kind::other_raw, traits, values, true);
  return {};
}

Result<void> RawReader::read(const RawCapture& capture, Timeline& timeline, Step& step) {
  if (const std::uint64_t now = CodeWatcher::unloads; std::exchange(unloads_, now) != now) {
    kernels_.clear();
  }
  const std::size_t own_items = step.items.size();
  const std::size_t own_words = step.values().size();
  Result<void> comparable;
  for (const RawCapture::Placed& placed : capture.nodes()) {
    Result<void> read = read_node(placed.node, *capture.graph(), step);
    if (read) continue;
    step.add_item(StepItem::Kind::other_raw, nullptr, 0, 0, true);
    capture.graph()->is_heavy = true;
    if (comparable) comparable = std::move(read);
  }
  note_found(step.values().subspan(own_words), timeline);

  merged_.clear();
  std::size_t own = 0;
  std::size_t raw = own_items;
  const auto take_own = [&](std::size_t end) {
    for (; own < end; ++own) merged_.push_back(step.items[own]);
    step.captured.resize(merged_.size());
  };
  for (const RawCapture::Placed& placed : capture.nodes()) {
    take_own(placed.position);
    merged_.push_back(step.items[raw++]);
    step.captured.push_back(placed.node);
  }
  take_own(own_items);
  step.items.swap(merged_);
  return comparable;
}

}  // namespace safecu::detail
