#include "executable/debugger.hpp"

#include <set>

#include "graph/races.hpp"
#include "graph/survey.hpp"
#include "resource/hooks.hpp"

namespace safecu::detail {
namespace {

void add_child_touches(const AccessGraph& graph, const std::string& where,
                       std::vector<Touch>& touches) {
  for (const AccessGraph::Use& use : graph.uses) {
    if (resource_of(use.access).graph() == 0) touches.emplace_back(graph.touch(use)).who += where;
  }
}

const AccessGraph* inside_of(const Operation& operation) {
  return operation.nested() != nullptr ? operation.nested()->inside.get() : nullptr;
}

struct EventUse {
  CUevent event;
  Vertex site;
  bool waits;
};

/// A child graph counts as waiting before all its nodes, and recording after all.
void add_event_uses(const Operation& operation, Vertex site, std::vector<EventUse>& uses) {
  const Nested* child = operation.nested();
  for (const ResourceAccess& access : operation.accesses) {
    const auto* event = dynamic_cast<const EventState*>(&resource_of(access));
    if (event == nullptr) continue;
    const bool waits = child != nullptr ? std::ranges::count(child->awaited, event) != 0
                                        : operation.as<EventWait>() != nullptr;
    uses.push_back({event->native, site, waits});
  }
}

}  // namespace

Result<std::unique_ptr<Debugger>> Debugger::create(const NativeGraph& graph) {
  auto debugger = std::make_unique<Debugger>();
  if (debug_modes().sync && ProgressMarks::suit(graph)) {
    debugger->progress_ =
        SAFECU_TRY(allocate_helper(graph.context(), MemoryKind::pinned, sizeof(unsigned)));
    *reinterpret_cast<unsigned*>(debugger->progress_.address) = 0;
  }
  return debugger;
}

Debugger::~Debugger() { StreamRaces::get().set_mark(this, {}); }

Result<void> Debugger::prepare(GraphState& graph, Source& source) const {
  source.flat = SAFECU_TRY(AccessGraph::of(graph));
  for (NodeIndex index = 0; index < graph.graph().nodes.size(); ++index) {
    source.operations.push_back(graph.operations()[index]);
  }
  if (debug_modes().races) source.races = SAFECU_TRY(races_in(graph.graph(), source.flat));
  if (progress() == nullptr || !ProgressMarks::suit(graph.graph())) return {};
  return source.marks.emplace().add(graph.graph(), progress_.address);
}

void Debugger::took(Source& source, bool paired) {
  flat_ = std::move(source.flat);
  unreported_ = std::move(source.races);
  unpaired_ = paired ? std::vector<Operation>() : std::move(source.operations);
  site_of_.clear();
  // A node's own site comes before those of its child.
  for (auto site = static_cast<Vertex>(flat_.sites.size()); site-- > 0;) {
    const NodeIndex index = flat_.sites[site].node;
    if (index == no_node) continue;
    site_of_.resize(std::max<std::size_t>(site_of_.size(), index + 1), AccessGraph::no_site);
    site_of_[index] = site;
  }
}

void Debugger::report_races() {
  for (const Race& race : std::exchange(unreported_, {})) {
    const std::array pair{race.first, race.second};
    report_race(pair.data(), race.description);
  }
}

// After an update from another graph, it takes nodes that were added in the same order for pairs.
const Operation& Debugger::operation_of(const NodeTable& table, NodeIndex index) const {
  const Operation& own = table[index];
  const bool has_been_set = own.known_launch() != nullptr || !own.accesses.empty() ||
                            (own.nested() != nullptr && own.nested()->inside != nullptr);
  return has_been_set || index >= unpaired_.size() ? own : unpaired_[index];
}

std::string Debugger::describe(const NodeTable& table, NodeIndex index) const {
  const AccessGraph::Site& site = flat_.sites[site_of_[index]];
  return describe_node(site.position, site.kind, operation_of(table, index).kernel()) +
         flat_.describe_place(site_of_[index]);
}

std::string Debugger::running_node(const NodeTable& table) const {
  if (progress() == nullptr)
    return "one of its nodes (a graph with allocate nodes cannot tell which)";
  const NodeIndex index = *reinterpret_cast<const volatile unsigned*>(progress_.address) - 1;
  if (!has_node(index)) return "one of its nodes";
  // A child's nodes have no marks, since `set_child_graph` needs the topology that the user knows.
  std::set<std::string> kernels;
  if (const AccessGraph* inside = inside_of(operation_of(table, index))) {
    for (const AccessGraph::Site& site : inside->sites) {
      if (site.kernel != nullptr) kernels.insert(site.kernel->label());
    }
  }
  std::string launched;
  for (const std::string& kernel : kernels) launched += text(launched.empty() ? "" : ", ", kernel);
  return text(describe(table, index),
              kernels.empty() ? "" : text(", whose kernels are ", launched, ","));
}

std::vector<OperationPart> Debugger::parts_of_launch(const NodeTable& table,
                                                     const std::string& where) const {
  std::vector<EventUse> events;
  for (NodeIndex index = 0; index < site_of_.size(); ++index) {
    if (has_node(index)) add_event_uses(operation_of(table, index), site_of_[index], events);
  }
  const Dag order(flat_.sites.size(), flat_.arcs);

  // Each launch follows the last, so all parts wait for this executable's own mark, and set it.
  using Marks = std::vector<const void*>;
  std::map<std::pair<Marks, Marks>, std::vector<Touch>> by_events;
  by_events[{{this}, {this}}];
  for (NodeIndex index = 0; index < site_of_.size(); ++index) {
    if (!has_node(index) || (index < table.size() && !table.slot(index).enabled)) continue;
    Marks after{this};
    Marks before{this};
    for (const EventUse& use : events) {
      const Vertex site = site_of_[index];
      if (use.waits ? order.leads_to(use.site, site) : order.leads_to(site, use.site)) {
        (use.waits ? after : before).push_back(use.event);
      }
    }
    std::vector<Touch>& touches = by_events[{std::move(after), std::move(before)}];
    const Operation& operation = operation_of(table, index);
    const std::string who = describe(table, index) + where;
    const AccessGraph* inside = inside_of(operation);
    inside != nullptr ? add_child_touches(*inside, " in " + who, touches)
                      : add_touches(operation, who, touches);
  }
  std::vector<OperationPart> parts;
  parts.reserve(by_events.size());
  for (auto& [marks, touches] : by_events)
    parts.push_back({std::move(touches), marks.first, marks.second});
  return parts;
}

Queued Debugger::describe_launch(const NodeTable& table, const NativeGraph& graph) const {
  Queued queued{"a graph"};
  queued.culprit = [this, &table] { return running_node(table); };
  queued.may_wait_for_host = graph.has(NodeKind::value);
  if (debug_modes().races)
    queued.parts = parts_of_launch(table, text(" of a graph", graph.quoted_name(" ")));
  return queued;
}

}  // namespace safecu::detail
