#include <safecu/graph/device_graph.hpp>

#include "executable/executable_state.hpp"

namespace safecu {

using namespace detail;

namespace {

/// An executable as the resource behind a kernel argument.
class UploadedGraph final : public Resource {
 public:
  UploadedGraph(Ref<Context> context, KeepAlive executable)
      : Resource(std::move(context)), executable_(std::move(executable)) {}

  bool reachable_from(const Context& /*other*/) const override { return false; }

 private:
  UserObject executable_;
};

/// The memory that an executable's nodes touch. Where it does not know how, they write all of it.
std::vector<Reached> memory_reached_by(const NodeTable& table) {
  Operation all;
  for (NodeIndex index = 0; index < table.size(); ++index) {
    for (ResourceAccess access : table[index].accesses) {
      access.offset = ResourceAccess::no_offset;
      all.accesses.push_back(access);
    }
  }
  table.for_each_kept([&](const Holdings& kept) {
    kept.for_each_resource([&](Resource& each) { all.accesses.push_back(whole_access(each)); });
  });
  keep_distinct_accesses(all);
  std::vector<Reached> reached;
  for (const ResourceAccess& access : all.accesses) {
    auto* memory = dynamic_cast<Allocation*>(&resource_of(access));
    if (memory == nullptr || memory->graph() != 0) continue;
    // The graph has passed the checks of reach.
    reached.push_back({{Ref<Allocation>::share(memory), access.address, access.size},
                       access.writes,
                       Reached::Kind::storage});
  }
  return reached;
}

}  // namespace

Result<DeviceGraph> DeviceGraph::create(ExecutableGraph&& executable) {
  const auto create = [&]() -> Result<DeviceGraph> {
    const auto state = Ref<ExecutableState>::share(SAFECU_TRY(executable_of(executable)));
    Scope scope;
    SAFECU_TRY(scope.enter_relaxed(state->graph().context()->native()));
    SAFECU_TRY(state->upload_for_device());
    auto handle = unsafe::pointer(state->native().handle);
    Access::state(handle).keep =
        make_ref<UploadedGraph>(state->graph().context(),
                                std::make_shared<ExecutableGraph>(std::move(executable)))
            .as<Resource>();
    return DeviceGraph({std::move(handle), memory_reached_by(state->table())});
  };
  return during(create(), "making a DeviceGraph");
}

}  // namespace safecu
