#include "executable/debugger.hpp"

#include <set>

#include "graph/races.hpp"
#include "graph/survey.hpp"
#include "resource/hooks.hpp"

namespace safecu::detail {
namespace {

void add_graph_touches(const AccessGraph& graph, const std::string& where,
                       std::vector<Touch>& touches) {
  for (const AccessGraph::Use& use : graph.uses) {
    if (resource_of(use.access).graph() == 0) touches.emplace_back(graph.touch(use)).who += where;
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
  if (debug_modes().races) source.races = SAFECU_TRY(races_in(graph.graph(), source.flat));
  if (progress() == nullptr || !ProgressMarks::suit(graph.graph())) return {};
  return source.marks.emplace().add(graph.graph(), progress_.address);
}

void Debugger::took(Source& source, bool paired) {
  flat_ = std::move(source.flat);
  unreported_ = std::move(source.races);
  paired_ = paired;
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

std::string Debugger::describe(const NodeTable& table, NodeIndex index) const {
  const AccessGraph::Site& site = flat_.sites[site_of_[index]];
  const std::string own =
      describe_node(site.position, site.kind, paired_ ? table[index].kernel() : site.kernel);
  return site.parent != AccessGraph::no_site ? text(own, " in ", flat_.describe(site.parent)) : own;
}

std::string Debugger::running_node(const NodeTable& table) const {
  if (progress() == nullptr)
    return "one of its nodes (a graph with allocate nodes cannot tell which)";
  const NodeIndex index = *reinterpret_cast<const volatile unsigned*>(progress_.address) - 1;
  if (index >= site_of_.size() || site_of_[index] == AccessGraph::no_site)
    return "one of its nodes";
  // A child's nodes have no marks, since `set_child_graph` needs the topology that the user knows.
  const Nested* child = paired_ ? table[index].nested() : nullptr;
  std::set<std::string> kernels;
  for (const AccessGraph::Site& site : (child != nullptr ? *child->inside : flat_).sites) {
    const bool is_inside = child != nullptr || (!paired_ && site.node == index &&
                                                site.parent != flat_.sites[site_of_[index]].parent);
    if (is_inside && site.kernel != nullptr) kernels.insert(site.kernel->label());
  }
  std::string launched;
  for (const std::string& kernel : kernels) launched += text(launched.empty() ? "" : ", ", kernel);
  return text(describe(table, index),
              kernels.empty() ? "" : text(", whose kernels are ", launched, ","));
}

Queued Debugger::describe_launch(const NodeTable& table, const NativeGraph& graph,
                                 const StreamKey& stream) {
  Queued queued{"a node of it"};
  queued.culprit = [this, &table] { return running_node(table); };
  if (!debug_modes().races) return queued;

  // It follows its own last launch, and is taken to wait for all its events before it begins.
  StreamRaces& races = StreamRaces::get();
  races.follow(stream, races.mark(this));
  table.for_each_holdings([&](const Holdings& holdings) {
    holdings.awaited().for_each(
        [&](const EventState& event) { races.follow(stream, races.mark(event.native)); });
  });
  const std::string where = text(" of a graph", graph.quoted_name(" "));
  if (paired_) {
    for (NodeIndex index = 0; index < site_of_.size(); ++index) {
      if (site_of_[index] == AccessGraph::no_site || !table.slot(index).enabled) continue;
      const Nested* child = table[index].nested();
      const std::string who = describe(table, index) + where;
      if (child == nullptr) add_touches(table[index], who, queued.touches);
      if (child != nullptr) add_graph_touches(*child->inside, " in " + who, queued.touches);
    }
  } else {
    add_graph_touches(flat_, where, queued.touches);
  }
  return queued;
}

void Debugger::note_launched(const NodeTable& table, const StreamKey& stream) {
  if (!debug_modes().races) return;
  StreamRaces& races = StreamRaces::get();
  const Clock end = races.end_of(stream);
  races.set_mark(this, end);
  table.for_each_holdings([&](const Holdings& holdings) {
    holdings.for_each_resource([&](const Resource& resource) {
      const auto* event = dynamic_cast<const EventState*>(&resource);
      if (event != nullptr && !holdings.awaited().contains(event))
        races.set_mark(event->native, end);
    });
  });
  for (NodeIndex index = 0; index < table.size(); ++index) {
    if (const auto* record = table[index].as<EventRecord>())
      races.set_mark(record->event->native, end);
  }
}

}  // namespace safecu::detail
