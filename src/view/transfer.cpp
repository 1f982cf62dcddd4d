// Copies and fills of views: on streams, as nodes and as updates.
//
// The driver cannot update a copy node of several rows at all, nor the shape of such a fill. So in
// graphs and replays each is a launch of strided_kernel.cu, which updates like any other.
#include <safecu/library/library.hpp>

#include "graph/graph_state.hpp"
#include "operation/watched.hpp"
#include "operation/work.hpp"
#include "view/plan.hpp"

namespace safecu {
namespace detail {
namespace {

#include "view/strided_kernel_ptx.inc"

constexpr std::string_view strided_name = "safecu_strided";

/// The kernel of each context that has it loaded. Streams and graphs that have used it own it.
class StridedKernels {
 public:
  Result<Kernel<>> of(const Ref<Context>& context) {
    if (std::optional<Kernel<>> loaded = find(*context)) return std::move(*loaded);
    const std::string_view ptx = strided_ptx_sm_50;
    const auto library = SAFECU_TRY(
        during(Library::load_data(Access::make<Device>(context), std::as_bytes(std::span(ptx))),
               "loading the kernel for views"));
    Kernel<> kernel = SAFECU_TRY(library.kernel<>(strided_name));
    const std::lock_guard lock(mutex_);
    std::erase_if(views_, [](const auto& each) { return state_of(each.second).is_expired(); });
    views_.emplace_back(context->id(), kernel);
    return kernel;
  }

  static KernelState& state_of(const KernelBase& kernel) {
    return *Access::state(Access::attributes(kernel));
  }

 private:
  std::optional<Kernel<>> find(const Context& context) {
    const std::lock_guard lock(mutex_);
    for (const auto& [id, view] : views_) {
      if (id != context.id()) continue;
      if (Result<Kernel<>> owned = view.to_owned()) return std::move(*owned);
    }
    return std::nullopt;
  }

  std::mutex mutex_;
  std::vector<std::pair<std::uint64_t, LibraryKernel>> views_;
};

/// Runs `use(kernel, config, argument)` for the launch that carries out `plan`.
template <class Use>
auto with_strided_launch(const Ref<Context>& context, const StridedPlan& plan, Use use)
    -> decltype(use(std::declval<Kernel<>&>(), LaunchConfig(), 0)) {
  SAFECU_TRY(may_call_driver());
  for (const Bytes* side : {&plan.target(), plan.source()}) {
    if (side == nullptr || side->allocation->reachable_from(*context)) continue;
    return fail_in(unreachable(*side->allocation, *context).value(),
                   side == plan.source() ? "the source" : "the target");
  }
  const Kernel<> kernel = SAFECU_TRY(immortal<StridedKernels>().of(context));
  const StridedParams params = plan.params();
  const DeviceLimits& limits = context->limits();
  const auto resident =
      static_cast<std::uint64_t>(limits.multiprocessors) * limits.threads_per_multiprocessor;
  const auto config = LaunchConfig::for_elements(std::min(params.units, 4 * resident));
  const std::array reached{Reached{plan.target(), true},
                           Reached{plan.source() != nullptr ? *plan.source() : Bytes(), false}};
  const std::span<const Reached> used(reached.data(), plan.source() != nullptr ? 2 : 1);
  return use(kernel, config, Uses<StridedParams, std::span<const Reached>>{params, used});
}

/// Returns false if the stream is capturing.
Result<bool> try_pitched_copy(const Stream& stream, const StridedPlan& plan,
                              const CUDA_MEMCPY3D& copy) {
  Operation accesses;
  accesses.accesses.push_back(access_to(plan.target(), true));
  accesses.accesses.push_back(access_to(*plan.source(), false));
  bool is_queued = false;
  const auto queue = [&]() -> Result<void> {
    Work work(*SAFECU_TRY(state_of(stream)));
    SAFECU_TRY(work.begin("another thread's work on its stream"));
    if (work.capturing()) return {};
    for (const ResourceAccess& access : accesses.accesses) {
      SAFECU_TRY(check_graph(resource_of(access), 0));
    }
    SAFECU_TRY(work.retain(accesses));
    SAFECU_TRY(work.scope().relax());
    SAFECU_TRY(check(api().Memcpy3DAsync(&copy, work.native())));
    work.queued();
    is_queued = true;
    return {};
  };
  SAFECU_TRY(watched(stream, queue, [&] { return Queued::of("a copy", accesses); }));
  return is_queued;
}

Result<void> queue_plan(const Stream& stream, Result<StridedPlan> planned) {
  const Ref<StreamState> state = SAFECU_TRY(held(Access::state(stream), "Stream"));
  const StridedPlan& plan = SAFECU_TRY(std::move(planned));
  if (plan.empty()) return {};
  if (const auto copy = state->is_recorded() ? std::nullopt : plan.pitched()) {
    if (SAFECU_TRY(try_pitched_copy(stream, plan, *copy))) return {};
  }
  return with_strided_launch(
      state->context(), plan,
      [&](const Kernel<>& kernel, const LaunchConfig& config,
          const auto& argument) -> Result<void> {
        // Otherwise each call would load it again.
        state->keep_own_code(
            SAFECU_TRY(StridedKernels::state_of(kernel).own()).template as<Shared>());
        return kernel.launch(stream, config, argument);
      });
}

Result<StridedPlan> plan_for(const StridedRequest& request) {
  return request.source != nullptr ? StridedPlan::copy(*request.target, *request.source)
                                   : StridedPlan::fill(*request.target, request.value);
}

const char* noun_for(const StridedRequest& request) {
  return request.source != nullptr ? "copy" : "fill";
}

/// Fails if the node is known to be another than a view's copy or fill.
Result<void> check_strided_node(Updatable& state, const NodeId& node) {
  const NodeIndex index = SAFECU_TRY(state.index_of(node));
  const NodeKind kind = state.graph().nodes[index].kind;
  const KernelState* kernel = SAFECU_TRY(state.read(index))->kernel();
  if (kind == NodeKind::kernel && (kernel == nullptr || kernel->symbol() == strided_name))
    return {};
  return fail(Errc::invalid_argument, "the node was not made from views, and is ",
              kernel != nullptr ? text("a launch of ", kernel->label())
                                : text("of kind ", to_string(kind)));
}

}  // namespace

Result<void> Strided::copy_from(const Stream& stream, const Strided& source) const {
  return during(queue_plan(stream, StridedPlan::copy(*this, source)), "copy between views",
                name_of(source.bytes.allocation, " from "), name_of(bytes.allocation, " to "),
                on_named(stream));
}

Result<void> Strided::fill(const Stream& stream, const void* value) const {
  return during(queue_plan(stream, StridedPlan::fill(*this, value)), "fill of a view",
                name_of(bytes.allocation, " of buffer "), on_named(stream));
}

}  // namespace detail

using namespace detail;

Result<GraphNode> Graph::add_strided(Dependencies dependencies, const StridedRequest& request) {
  const auto add = [&]() -> Result<GraphNode> {
    const Ref<Context> context = SAFECU_TRY(state_of(*this))->graph().context();
    return with_strided_launch(context, SAFECU_TRY(plan_for(request)),
                               [&](const Kernel<>& kernel, const auto&... launch) {
                                 return kernel.add_to_graph(*this, dependencies, launch...);
                               });
  };
  return during(add(), "adding a ", noun_for(request), " of a view");
}

Result<void> UpdatableGraph::set_strided(GraphNode node, const StridedRequest& request) {
  const auto set = [&]() -> Result<void> {
    const Ref<Updatable> state = SAFECU_TRY(held(*this));
    SAFECU_TRY(check_strided_node(*state, Access::state(node)));
    return with_strided_launch(state->graph().context(), SAFECU_TRY(plan_for(request)),
                               [&](const Kernel<>& kernel, const auto&... launch) {
                                 return kernel.set_graph_node_params(*this, node, launch...);
                               });
  };
  return during(set(), "set_", noun_for(request));
}

}  // namespace safecu
