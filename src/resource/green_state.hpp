// A green context, and how a node is told to run in one.
#pragma once

#include "resource/context.hpp"
#include "resource/registry.hpp"

namespace safecu::detail {

/// It is a property of streams and nodes, and never current. All that they use stays in the primary
/// context, whose functions, memory and events the driver lets it share. Null stands for the whole
/// device.
class GreenState final : public Resource {
 public:
  GreenState(Ref<Context> primary, CUgreenCtx green, int sm_count)
      : Resource(std::move(primary)), native(green), multiprocessors(sm_count) {}

  /// Null unless `context` is the `as_context` of one of safecu's.
  static Ref<GreenState> find(CUcontext context) {
    return registry<GreenState>().find(
        [&](const GreenState& each) { return each.as_context == context; });
  }

  const CUgreenCtx native;
  const int multiprocessors;
  CUcontext as_context = nullptr;  ///< It is set before this joins the registry.

 private:
  ~GreenState() override { registry<GreenState>().remove(*this); }
  CUresult release() noexcept override { return api().GreenCtxDestroy(native); }
  bool needs_quiet_context() const noexcept override { return true; }
};

/// The context that the driver knows a node by.
inline CUcontext context_for_node(const Context& context, const GreenState* green) {
  return green != nullptr ? green->as_context : context.native();
}

/// Moves a kernel node's parameters, of either kind, into `green`. The driver reads their context
/// only where they name no function, and takes one for a kernel too. `kernel` may be null.
template <class Native>
void run_in(const GreenState* green, CUkernel kernel, Native& params) {
  if (green == nullptr) return;
  params.kern = kernel != nullptr ? kernel : reinterpret_cast<CUkernel>(params.func);
  params.func = nullptr;
  params.ctx = green->as_context;
}

/// The same for a copy, a memset or a value node. Others stay as they are.
inline void run_in(const GreenState* green, CUgraphNodeParams& params) {
  if (green == nullptr) return;
  if (params.type == CU_GRAPH_NODE_TYPE_MEMCPY) params.memcpy.copyCtx = green->as_context;
  if (params.type == CU_GRAPH_NODE_TYPE_MEMSET) params.memset.ctx = green->as_context;
  if (params.type == CU_GRAPH_NODE_TYPE_BATCH_MEM_OP) params.memOp.ctx = green->as_context;
}

}  // namespace safecu::detail
