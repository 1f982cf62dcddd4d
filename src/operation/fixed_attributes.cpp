#include "operation/fixed_attributes.hpp"

#include <algorithm>

namespace safecu::detail {

Result<void> FixedAttributes::check_update(const FixedAttributes& next) const {
  const auto [before, after] = std::ranges::mismatch(nodes, next.nodes);
  if (before != nodes.end() || after != next.nodes.end()) {
    const std::size_t position = std::min(before != nodes.end() ? before->position : SIZE_MAX,
                                          after != next.nodes.end() ? after->position : SIZE_MAX);
    return fail(Errc::update_refused, "the cluster size or priority of node ", position,
                " differs, and an executable cannot change those");
  }
  if (!nodes.empty() && edges != next.edges) {
    return fail(Errc::update_refused,
                "the topology differs, or was built in another order, which a graph with clusters "
                "or priorities cannot take");
  }
  if (next.has_priorities && !has_priorities) {
    return fail(Errc::update_refused,
                "a node has a priority, and an executable that was made with none ignores them");
  }
  const auto stays = [&](std::size_t position) {
    return position == somewhere || std::ranges::binary_search(next.own_clusters, position);
  };
  if (next.own_clusters.size() < own_clusters.size() ||
      (edges == next.edges && !std::ranges::all_of(own_clusters, stays))) {
    return fail(Errc::update_refused,
                "a kernel with a cluster size of its own gives way to one without, which the "
                "executable would still run in those clusters");
  }
  return {};
}

Result<void> FixedAttributes::check_update(const KernelLaunch& old,
                                           const KernelLaunch& next) const {
  const LaunchConfig before = old.config();
  const LaunchConfig config = next.config();
  if (config.cluster_scheduling_policy_preference != before.cluster_scheduling_policy_preference) {
    return fail(Errc::update_refused,
                "an executable cannot change a node's cluster_scheduling_policy_preference");
  }
  const Dim3 cluster = before.cluster != no_cluster ? before.cluster : old.required_cluster.get();
  const bool loses_own = old.has_own_cluster() && next.required_cluster == no_cluster;
  const bool same_cluster = (config.cluster == before.cluster && !loses_own) ||
                            (cluster != no_cluster && next.required_cluster == cluster);
  const bool same_priority =
      config.priority.value_or(old.inherited_priority) == old.node_priority() &&
      (!config.priority || has_priorities);
  if (same_cluster && same_priority && config.cooperative == before.cooperative) return {};
  return fail(Errc::update_refused,
              "an executable cannot change a node's cluster, cooperative or priority; it has "
              "cluster ",
              to_text(cluster), ", cooperative ", before.cooperative ? "on" : "off", " and ",
              before.priority ? text("priority ", *before.priority) : "no priority");
}

}  // namespace safecu::detail
