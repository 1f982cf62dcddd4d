#include <safecu/library/kernel.hpp>

#include "core/table.hpp"
#include "device/states.hpp"
#include "graph/graph_state.hpp"
#include "launch/local_memory.hpp"
#include "library/library_state.hpp"
#include "operation/launch.hpp"
#include "operation/step_recorder.hpp"
#include "resource/room.hpp"
#include "symbol/mangled_name.hpp"

namespace safecu {

using namespace detail;

namespace {

const AttributeRow& empty_row() {
  struct Empty : AttributeRow {
    Empty() : AttributeRow{} {
      for (std::atomic<int>& value : values) value = not_cached;
    }
  };
  return immortal<Empty>();
}

Result<const Layout*> layout_of(KernelState& kernel) {
  const auto code = SAFECU_TRY(kernel.pin());
  return &SAFECU_TRY(kernel.load(*code->context()))->layout;
}

Result<CUfunction> function_of(KernelState& kernel, DeviceChoice device) {
  const Ref<CodeOwner> owner = SAFECU_TRY(kernel.own());
  kernel.stop_caching_settable();
  CUcontext current = nullptr;
  if (device.is_default()) SAFECU_TRY(check(api().CtxGetCurrent(&current)));
  if (current != nullptr && current != owner->home()->native()) {
    if (kernel.native() == nullptr) return fail(Errc::not_found, "it is of another context");
    Scope scope;
    SAFECU_TRY(scope.relax());
    CUfunction function = nullptr;
    SAFECU_TRY(check(api().KernelGetFunction(&function, kernel.native())));
    return function;
  }
  const Ref<Context> context = SAFECU_TRY(context_for(device, owner->home()));
  const CUfunction function = SAFECU_TRY(kernel.load(*context))->function;
  owner->keep_context(context);
  return function;
}

Result<KernelInfo> snapshot(KernelState& kernel, const KernelAttributes& attributes,
                            DeviceChoice choice) {
  const auto code = SAFECU_TRY(kernel.pin());
  const Ref<Context> context = SAFECU_TRY(context_for(choice, code->context()));
  const Binding& binding = *SAFECU_TRY(kernel.load(*context));
  KernelInfo info;
  info.name = kernel.symbol();
  info.demangled_name = demangle(kernel.symbol());
  info.device_ordinal = context->ordinal();
  info.params = binding.layout.params;
  const int on = info.device_ordinal;
  info.max_threads_per_block = SAFECU_TRY(attributes.max_threads_per_block(on));
  info.shared_size_bytes = SAFECU_TRY(attributes.shared_size_bytes(on));
  info.const_size_bytes = SAFECU_TRY(attributes.const_size_bytes(on));
  info.local_size_bytes = SAFECU_TRY(attributes.local_size_bytes(on));
  info.num_regs = SAFECU_TRY(attributes.num_regs(on));
  info.ptx_version = SAFECU_TRY(attributes.ptx_version(on));
  info.binary_version = SAFECU_TRY(attributes.binary_version(on));
  info.cache_mode_ca = SAFECU_TRY(attributes.cache_mode_ca(on));
  info.max_dynamic_shared_size_bytes = SAFECU_TRY(attributes.max_dynamic_shared_size_bytes(on));
  info.preferred_shared_memory_carveout =
      SAFECU_TRY(attributes.preferred_shared_memory_carveout(on));
  info.cluster_size_must_be_set = SAFECU_TRY(attributes.cluster_size_must_be_set(on));
  info.required_cluster_width = SAFECU_TRY(attributes.required_cluster_width(on));
  info.required_cluster_height = SAFECU_TRY(attributes.required_cluster_height(on));
  info.required_cluster_depth = SAFECU_TRY(attributes.required_cluster_depth(on));
  info.non_portable_cluster_size_allowed =
      SAFECU_TRY(attributes.non_portable_cluster_size_allowed(on));
  info.cluster_scheduling_policy_preference =
      SAFECU_TRY(attributes.cluster_scheduling_policy_preference(on));
  info.estimated_local_reservation_bytes = local_reservation(info.local_size_bytes, *context);
  const std::size_t reserved =
      SAFECU_TRY(Access::make<Device>(context).limit(ContextLimit::stack_size));
  info.estimated_local_growth_bytes = local_reservation(
      info.local_size_bytes - std::min(info.local_size_bytes, reserved), *context);
  return info;
}

}  // namespace

KernelAttributes::KernelAttributes(Ref<KernelState> state) noexcept
    : state_(std::move(state)),
      rows_(state_->rows()),
      default_row_(api().device_count == 1 ? rows_ : &empty_row()),
      device_count_(api().device_count) {}

Result<int> KernelAttributes::fetch(FunctionAttribute attribute, bool by_default,
                                    int ordinal) const {
  const auto read = [&]() -> Result<int> {
    return state_->attribute(attribute, by_default ? SAFECU_TRY(state_->ordinal_for({})) : ordinal);
  };
  Result<int> value = read();
  if (value) return value;
  return fail_in(value.error(), "reading ", to_string(attribute), " of ", state_->label());
}

KernelBase::KernelBase(Ref<KernelState> state) noexcept
    : attributes_(Access::make<KernelAttributes>(std::move(state))),
      params_(&attributes_.state_->param_cache()) {}

Result<std::string> KernelBase::name() const {
  SAFECU_TRY(during(state()->check_alive(), "reading the name of ", state()->label()));
  return state()->symbol();
}

Result<CUfunction> KernelBase::function(DeviceChoice device) const {
  auto function =
      during(function_of(*state(), device), "finding the function of ", state()->label());
  if (function || function.error().code() != Errc::invalid_image) return function;
  return Failure(
      Status(Errc::not_found, function.error().message(), function.error().driver_code()));
}

Result<void> KernelBase::set_attribute(FunctionAttribute which, std::int64_t value,
                                       DeviceChoice device) const {
  return during(state()->set_attribute(which, value, SAFECU_TRY(state()->ordinal_for(device))),
                "setting ", to_string(which), " of ", state()->label(), " to ", value);
}

Result<void> KernelBase::set_cache_config(FunctionCache config, DeviceChoice device) const {
  return during(state()->set_cache_config(config, SAFECU_TRY(state()->ordinal_for(device))),
                "setting the cache config of ", state()->label());
}

Result<KernelParamInfo> KernelBase::fetch_param(std::size_t index) const {
  const auto all = SAFECU_TRY(params());
  if (index < all.size()) return all[index];
  return fail(Errc::out_of_range, "reading parameter ", index, " of ", state()->label(),
              ": it has ", all.size());
}

Result<std::vector<KernelParamInfo>> KernelBase::params() const {
  return SAFECU_TRY(during(layout_of(*state()), "reading the parameters of ", state()->label()))
      ->params;
}

KernelOccupancy KernelBase::occupancy() const noexcept {
  return Access::make<KernelOccupancy>(state());
}

Result<KernelInfo> KernelBase::info(DeviceChoice device) const {
  return during(snapshot(*state(), attributes_, device), "describing ", state()->label());
}

namespace {

// It is out of line so that a launch in a replay's body does not pay for its stack frame.
[[gnu::noinline]] Result<void> launch_or_explain(const Ref<KernelState>& kernel,
                                                 const Stream& stream, const LaunchConfig& config,
                                                 std::span<const Arg> args) {
  const auto run = [&]() -> Result<void> {
    // A launch can allocate: it may load the kernel, and reserve local memory.
    return with_room(*SAFECU_TRY(state_of(stream))->context(), [&]() -> Result<void> {
      return launch(*kernel, *SAFECU_TRY(state_of(stream)), config, args);
    });
  };
  const auto describe = [&] {
    return describe_launch(*kernel, *Access::state(stream)->context(), config, args);
  };
  return during(watched(stream, run, describe), "launch of ", kernel->label(), on_named(stream));
}

}  // namespace

Result<void> KernelBase::launch_args(const Stream& stream, const LaunchConfig& config,
                                     Args args) const {
  StepRecorder* step = StepRecorder::of_this_thread();
  if (step != nullptr && step->try_launch(*state(), Access::state(stream).get(), config, args))
    return {};
  return launch_or_explain(state(), stream, config, args);
}

Result<GraphNode> KernelBase::add_args(Graph& graph, Dependencies dependencies,
                                       const LaunchConfig& config, Args args) const {
  Scope scope;
  const Result<OpenGraph> target = open_strict(graph, scope);
  Result<GraphNode> added =
      target ? target->state->add_launch(target->body, dependencies, *state(), config, args)
             : Failure(target.error());
  if (!added)
    added =
        fail_in(added.error(), "adding a node of ", state()->label(), name_of(graph, " to graph "));
  return added;
}

Result<LibraryKernel> Graph::kernel(GraphNode node) const {
  return on_graph(*this, "reading a node", [&](OpenGraph open) -> Result<LibraryKernel> {
    const NodeIndex index =
        SAFECU_TRY(open.state->index_of_kind(Access::state(node), NodeKind::kernel));
    KernelState* kernel = SAFECU_TRY(open.state->read(index))->known_launch()->kernel;
    return Access::make<LibraryKernel>(Ref<KernelState>::share(kernel));
  });
}

Result<void> KernelBase::set_args(UpdatableGraph& graph, GraphNode node, const LaunchConfig& config,
                                  Args args) const {
  const auto set = [&]() -> Result<void> {
    return SAFECU_TRY(held(graph))->set_kernel(Access::state(node), *state(), config, args);
  };
  return during(set(), "setting a node", name_of(graph, " of graph "), " to ", state()->label());
}

Result<Ref<Shared>> KernelBase::own(const Args* signature) const {
  const auto take = [&]() -> Result<Ref<Shared>> {
    Ref<CodeOwner> owner = SAFECU_TRY(state()->own());
    if (signature != nullptr)
      SAFECU_TRY(check_signature(*SAFECU_TRY(layout_of(*state())), *signature));
    return std::move(owner).as<Shared>();
  };
  return during(take(), signature != nullptr ? "giving a signature to " : "owning ",
                state()->label());
}

CUkernel KernelBase::expose() const noexcept {
  // Another kernel's view can be assigned through a reference to the base.
  const auto owner = state()->own();
  if (owner) (*owner)->expose();
  return state()->check_alive() ? state()->native() : nullptr;
}

Ref<Resource> KernelBase::kept() const {
  const auto code = state()->pin();
  return Ref<Resource>::share(code ? code->get() : nullptr);
}

std::string to_string(const KernelInfo& info) {
  const auto yes_no = [](bool flag) { return flag ? "yes" : "no"; };
  const Dim3 cluster{info.required_cluster_width, info.required_cluster_height,
                     info.required_cluster_depth};
  Rows rows{
      {"kernel", info.demangled_name},
      {"device", text(info.device_ordinal)},
      {"architecture", text("sm_", info.binary_version, ", from compute_", info.ptx_version)},
      {"registers", text(info.num_regs)},
      {"threads a block", text("up to ", info.max_threads_per_block)},
      {"static shared memory", bytes_text(info.shared_size_bytes)},
      {"dynamic shared memory", text("up to ", bytes_text(info.max_dynamic_shared_size_bytes))},
      {"shared memory carveout", info.preferred_shared_memory_carveout < 0
                                     ? "no preference"
                                     : text(info.preferred_shared_memory_carveout, "%")},
      {"constant memory", bytes_text(info.const_size_bytes)},
      {"local memory a thread", bytes_text(info.local_size_bytes)},
      {"local reservation (estimate)", bytes_text(info.estimated_local_reservation_bytes)},
      {"  not yet reserved", bytes_text(info.estimated_local_growth_bytes)},
      {"cache mode ca", yes_no(info.cache_mode_ca)},
      {"clusters required", yes_no(info.cluster_size_must_be_set)},
      {"required cluster size", cluster == no_cluster ? "none" : to_text(cluster)},
      {"non-portable clusters", yes_no(info.non_portable_cluster_size_allowed)},
      {"cluster scheduling policy", text(info.cluster_scheduling_policy_preference)},
  };
  for (std::size_t i = 0; i < info.params.size(); ++i) {
    rows.emplace_back(text("parameter ", i),
                      text(info.params[i].size, " bytes at ", info.params[i].offset));
  }
  return aligned(rows);
}

}  // namespace safecu
