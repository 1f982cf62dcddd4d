// The operations on graphs, executables and captures.
#include "support/fixture.hpp"
#include "trust/world.hpp"

namespace trust {

using namespace safecu;
using test::must;

namespace {

constexpr std::size_t most_nodes = 32;

std::vector<GraphNode> last_of(const std::shared_ptr<Plan>& plan) {
  if (!plan || plan->actions.empty()) return {};
  return {plan->actions.back().node};
}

// NOLINTBEGIN(misc-no-recursion): graphs nest two deep here.
/// A real driver may refuse to move a copy or fill to another kind of memory.
bool has_transfers(const Actions& actions) {
  return std::ranges::any_of(actions, [](const Action& action) {
    return action.kind == Action::fill || action.kind == Action::copy ||
           (action.inner && has_transfers(*action.inner));
  });
}
// NOLINTEND(misc-no-recursion)

}  // namespace

Refusals World::refusals_of(const GraphEntry& graph) {
  return Refusals()
      .when(!graph.model, Errc::expired)
      .when(graph.model && graph.model->lineage->capturing, Errc::invalid_state);
}

void World::create_graph() {
  put(graphs_, slots, {must(Graph::create(device_)), std::make_shared<Plan>()});
}

void World::shuffle_graphs() { below(2) == 0 ? move_or_drop(graphs_) : move_or_drop(runs_); }

void World::append(Plan& plan, Action action, GraphNode node) {
  action.node = node;
  plan.actions.push_back(std::move(action));
  plan.lineage->nodes.push_back(node);
  ++plan.lineage->edits;
}

void World::add_node(GraphEntry& entry, Action::Kind kind) {
  Graph& graph = entry.handle;
  const std::vector<GraphNode> after = last_of(entry.model);
  Draft call = draft(kind);
  Action& action = call.action;
  Refusals refusals = refusals_of(entry).also(call.refusals);
  const auto add = [&]() -> Result<GraphNode> {
    if (kind == Action::fill) return graph.add_fill(after, call.target, action.value);
    if (kind == Action::copy) return graph.add_copy(after, call.target, call.source);
    if (kind == Action::callback) return graph.add_host_callback(after, adder(action.value));
    if (kind == Action::event) {
      const auto& event = pick_live(events_);
      refusals.when(!event.model, Errc::expired);
      return graph.add_event_record(after, event.handle);
    }
    if (kind == Action::child) {
      const GraphEntry& child = pick_live(graphs_);
      refusals.also(refusals_of(child))
          .when(&child == &entry, Errc::invalid_argument)
          .when(child.model && child.model->lineage->unique, Errc::not_supported);
      if (!refusals.must_fail()) {
        action.inner = std::make_shared<Actions>(child.model->actions);
        child.model->lineage->copied = true;
        entry.model->lineage->irregular |= child.model->lineage->irregular;
      }
      return graph.add_child_graph(after, child.handle);
    }
    return call.kernel.add_to_graph(graph, after, call.config(), call.target, action.value,
                                    call.source, call.fields());
  };
  const Result<GraphNode> node = add();
  if (agrees(node, refusals)) append(*entry.model, action, *node);
}

/// A kernel in the body of a conditional node, or one that gets its input through graph memory.
void World::add_compound(GraphEntry& entry, Action::Kind kind) {
  const Draft call = draft(Action::kernel);
  if (refusals_of(entry).also(call.refusals).must_fail()) return;
  Graph& graph = entry.handle;
  const auto add_kernel = [&](Graph& to, Dependencies after, const Slice& source) {
    return must(call.kernel.add_to_graph(to, after, call.config(), call.target, call.action.value,
                                         source, call.fields()));
  };
  const Action action{.kind = kind,
                      .value = static_cast<unsigned>(below(2)),
                      .inner = std::make_shared<Actions>(1, call.action)};
  if (kind == Action::conditional) {
    const GraphCondition condition = must(graph.create_condition(action.value));
    ConditionalNode added = must(graph.add_if(last_of(entry.model), condition));
    add_kernel(added.bodies.at(0), {}, call.source);
    append(*entry.model, action, added.node);
    entry.model->lineage->conditional = true;
  } else {
    const auto scratch = must(graph.add_allocate<unsigned>(last_of(entry.model), 1));
    const GraphNode copy = must(graph.add_copy({scratch.node}, scratch.memory, call.source));
    const GraphNode kernel = add_kernel(graph, {copy}, scratch.memory);
    append(*entry.model, action, must(graph.add_free({kernel}, scratch.memory)));
  }
  entry.model->lineage->unique = true;
}

void World::grow_graph() {
  GraphEntry& graph = pick_live(graphs_);
  if (graph.model && node_count(graph.model->actions) >= most_nodes) return;
  const std::size_t way = below(80);
  if (way < 2) return add_compound(graph, way == 0 ? Action::conditional : Action::scratch);
  if (way < 26) return add_node(graph, static_cast<Action::Kind>(1 + below(Action::child)));
  // Now and then enough for the patch kernel.
  for (int count = way < 29 ? 24 : 1; count > 0; --count) add_node(graph, Action::kernel);
}

void World::remove_node() {
  GraphEntry& graph = pick_live(graphs_);
  const std::vector<GraphNode> last = last_of(graph.model);
  if (last.empty() || graph.model->lineage->unique) return;
  if (!agrees(graph.handle.remove_node(last[0]), refusals_of(graph))) return;
  graph.model->actions.pop_back();
  graph.model->lineage->nodes.pop_back();
  ++graph.model->lineage->edits;
  agrees(graph.handle.kind(last[0]), Refusals().when(true, Errc::not_found));
}

void World::clone_graph() {
  const GraphEntry& from = pick_live(graphs_);
  auto clone = from.handle.clone();
  const bool unique = from.model && from.model->lineage->unique;
  if (!agrees(clone, refusals_of(from).when(unique, Errc::not_supported))) return;
  from.model->lineage->copied = true;
  const auto plan = std::make_shared<Plan>();
  plan->lineage->irregular = from.model->lineage->irregular;
  for (const Action& action : from.model->actions) {
    append(*plan, action, must(clone->find_in_clone(action.node)));
  }
  for (const GraphNode node : last_of(from.model)) {
    agrees(clone->kind(node), Refusals().when(true, Errc::invalid_argument));
  }
  put(graphs_, slots, {std::move(*clone), plan});
}

void World::change_node(UpdatableGraph& graph, Action& action, Refusals refusals, bool in_run) {
  if (action.kind > Action::event) return;
  const GraphNode node = action.node;
  Draft call = draft(action.kind);
  Action& next = call.action;
  const std::size_t way = action.kind == Action::kernel ? below(6) : 0;
  if (way != 0) {
    refusals.when(!action.known, Errc::update_refused);
    const auto set = [&](auto Action::* member, const Result<void>& result) {
      if (agrees(result, refusals)) action.*member = next.*member;
    };
    if (way == 1) return set(&Action::value, graph.set_arg(node, 1, next.value));
    if (way == 2) return set(&Action::grid, graph.set_grid(node, next.grid));
    if (way == 3) {
      return set(&Action::field, graph.set_arg(node, 3, &kernels::Fields::first, next.field));
    }
    refusals.when(!(way == 4 ? next.target : next.source), Errc::expired);
    if (way == 4) return set(&Action::target, graph.set_arg(node, 0, call.target));
    return set(&Action::source, graph.set_arg(node, 2, call.source));
  }
  const auto replace = [&]() -> Result<void> {
    if (action.kind == Action::fill) return graph.set_fill(node, call.target, next.value);
    if (action.kind == Action::copy) return graph.set_copy(node, call.target, call.source);
    if (action.kind == Action::callback) return graph.set_host_callback(node, adder(next.value));
    if (action.kind == Action::event) return graph.set_event(node, must(Event::create(device_)));
    return call.kernel.set_graph_node_params(graph, node, call.config(), call.target, next.value,
                                             call.source, call.fields());
  };
  refusals.also(call.refusals).perhaps(in_run && has_transfers({action}), Errc::update_refused);
  if (!agrees(replace(), refusals)) return;
  next.node = node;
  next.enabled = action.enabled;
  action = next;
}

void World::change_graph() {
  GraphEntry& graph = pick_live(graphs_);
  if (!graph.model) {
    agrees(graph.handle.set_grid({}, 1), refusals_of(graph));
  } else if (!graph.model->actions.empty()) {
    change_node(graph.handle, pick(graph.model->actions), refusals_of(graph), false);
  }
}

std::shared_ptr<Run> World::run_of(const Plan& plan, bool batched) {
  const Lineage& lineage = *plan.lineage;
  return std::make_shared<Run>(Run{plan.actions,
                                   {},
                                   plan.lineage,
                                   lineage.executables,
                                   lineage.edits,
                                   batched,
                                   lineage.unique,
                                   lineage.irregular});
}

void World::instantiate() {
  const GraphEntry& graph = pick_live(graphs_);
  const bool batched = below(2) == 0;
  // Those made before it became unique may not count.
  const bool has_other = graph.model && graph.model->lineage->unique &&
                         graph.model->lineage->executables.use_count() > 1;
  if (has_other && std::ranges::none_of(runs_, [&](const RunEntry& run) {
        return run.model && run.model->lineage == graph.model->lineage && run.model->unique;
      })) {
    return;
  }
  auto made = graph.handle.instantiate({.batch_updates = batched});
  const bool has_copy =
      graph.model && graph.model->lineage->conditional && graph.model->lineage->copied;
  Refusals refusals = refusals_of(graph);
  refusals.when(has_other, Errc::not_supported).perhaps(has_copy, Errc::not_supported);
  if (!agrees(made, refusals)) return;
  put(runs_, slots, {std::move(*made), run_of(*graph.model, batched)});
}

Refusals World::refusals_of(const Run& run, const Action& action) {
  const Lineage& lineage = *run.lineage;
  return Refusals()
      .when(lineage.capturing, Errc::invalid_state)
      .when(std::ranges::find(lineage.nodes, action.node) == lineage.nodes.end(), Errc::not_found);
}

/// A new scalar for every kernel node, which is a step for the patch kernel if they are many.
void World::change_scalars(RunEntry& run) {
  for (Action& action : run.model->actions) {
    if (action.kind != Action::kernel) continue;
    const unsigned value = any_word();
    const Refusals refusals =
        refusals_of(*run.model, action).when(!action.known, Errc::update_refused);
    if (agrees(run.handle.set_arg(action.node, 1, value), refusals)) action.value = value;
  }
}

void World::change_run(RunEntry& run, Action& action) {
  Refusals refusals = refusals_of(*run.model, action);
  if (below(6) != 0) return change_node(run.handle, action, refusals, true);
  const bool enabled = below(3) != 0;
  refusals.when(action.kind > Action::copy, Errc::not_supported)
      .when(action.kind == Action::fill && !action.known && enabled != action.enabled,
            Errc::update_refused);
  if (!agrees(run.handle.set_enabled(action.node, enabled), refusals)) return;
  action.enabled = enabled;
  if (action.kind == Action::fill && !enabled) run.model->scratch = device_cells_;
}

void World::change_executable() {
  RunEntry& run = pick_live(runs_);
  if (!run.model) {
    agrees(run.handle.set_arg({}, 1, 0U), Refusals().when(true, Errc::expired));
  } else if (below(6) == 0) {
    for (Action& action : run.model->actions) change_run(run, action);
  } else if (!run.model->actions.empty()) {
    change_run(run, pick(run.model->actions));
  }
}

void World::update_executable() {
  RunEntry& entry = pick_live(runs_);
  const GraphEntry* graph = &pick_live(graphs_);
  if (!entry.model || refusals_of(*graph).must_fail()) {
    agrees(entry.handle.update(graph->handle),
           refusals_of(*graph).when(!entry.model, Errc::expired));
    return;
  }
  Run& run = *entry.model;
  for (const GraphEntry& other : graphs_) {
    const bool fits =
        !refusals_of(other).must_fail() && same_shape(run.actions, other.model->actions);
    if (fits && below(4) != 0) graph = &other;
  }
  const Plan& plan = *graph->model;
  if (run.lineage->capturing || run.unique || plan.lineage->unique) return;

  const bool paired = run.lineage == plan.lineage && run.edits == plan.lineage->edits;
  const bool stuck_fill = std::ranges::any_of(run.actions, [&](const Action& action) {
    return action.kind == Action::fill && !action.enabled && refusals_of(run, action).must_fail();
  });
  const bool refused = run.batched || stuck_fill || !same_shape(run.actions, plan.actions);
  const bool unsure = has_transfers(run.actions) || run.irregular || plan.lineage->irregular;
  if (below(4) == 0) {
    const UpdateOutcome outcome = must(entry.handle.update_or_reinstantiate(graph->handle));
    if (refused || !unsure) REQUIRE((outcome == UpdateOutcome::reinstantiated) == refused);
    if (outcome == UpdateOutcome::reinstantiated) {
      entry.model = run_of(plan, run.batched);
      return;
    }
  } else if (!agrees(entry.handle.update(graph->handle),
                     Refusals()
                         .when(refused, Errc::update_refused)
                         .perhaps(unsure, Errc::update_refused))) {
    return;
  }
  ++totals_.whole_updates;
  run.kept = paired ? Actions() : plan.actions;
  for (std::size_t i = 0; i < run.actions.size(); ++i) {
    Action next = plan.actions[i];
    next.node = run.actions[i].node;
    next.enabled = run.actions[i].enabled;
    next.known = paired;
    run.actions[i] = next;
  }
}

void World::launch_executable() {
  RunEntry& run = pick_live(runs_);
  const std::size_t lane = below(lanes_.size());
  const Stream& stream = lanes_[lane].stream;
  Refusals refusals;
  refusals.when(!run.model, Errc::expired).when(lanes_[lane].capturing, Errc::invalid_state);
  if (refusals.must_fail() || below(10) == 0) {
    agrees(below(2) == 0 && !run.model ? run.handle.launch(stream) : run.handle.upload(stream),
           refusals);
    return;
  }
  if (below(3) == 0) change_scalars(run);
  for_each_step(run.model->actions, [&](const Action& action) { order(lane, action); });
  const std::uint64_t patches = must(run.handle.batching()).patch_launches;
  must(run.handle.launch(stream));
  for_each_step(run.model->actions, [&](const Action& action) { apply(action); });
  ++totals_.graph_launches;
  if (must(run.handle.batching()).patch_launches != patches) ++totals_.patched_launches;
}

void World::enter_capture(std::size_t lane) {
  must(lanes_[lane].stream.record(lanes_[lane].before_capture));
  lanes_[lane].capturing = true;
}

void World::begin_capture() {
  if (capture_) {
    agrees(GraphCapture::begin(lanes_[capture_->origin].stream),
           Refusals().when(true, Errc::invalid_state));
    return;
  }
  constexpr std::array modes{CaptureMode::relaxed, CaptureMode::global, CaptureMode::this_thread};
  const CaptureMode mode = modes.at(below(modes.size()));
  const std::size_t lane = running_lane();
  const Stream& stream = lanes_[lane].stream;
  GraphEntry& graph = pick(graphs_);
  const bool existing = below(3) == 0 && graph.model && !graph.model->lineage->unique &&
                        node_count(graph.model->actions) < most_nodes;
  enter_capture(lane);
  auto handle =
      must(existing ? GraphCapture::begin(stream, graph.handle, last_of(graph.model), mode)
                    : GraphCapture::begin(stream, mode));
  const auto plan = existing ? graph.model : std::make_shared<Plan>();
  plan->lineage->capturing = true;
  capture_ = Capture{.handle = std::move(handle), .plan = plan, .origin = lane, .tail = lane};
}

void World::fork_capture() {
  if (!capture_ || std::ranges::count(lanes_, false, &Lane::capturing) == 1) return;
  const std::size_t lane = running_lane();
  enter_capture(lane);
  must(lanes_[lane].stream.wait(lanes_[open_capture().tail].stream));
  open_capture().forked = true;
}

void World::end_capture() {
  if (!capture_) return;
  const std::size_t way = below(8);
  if (way > 1) prepare(open_capture().origin, {});
  Capture capture = std::move(open_capture());
  capture_.reset();
  for (Lane& lane : lanes_) lane.capturing = false;
  Plan& plan = *capture.plan;
  plan.lineage->capturing = false;
  plan.lineage->edits += capture.added.empty() ? 0 : 1;
  if (way == 0) return;

  auto graph = capture.handle.end();
  agrees(capture.handle.last_node(), Refusals().when(true, Errc::invalid_state));
  if (!agrees(graph, Refusals().when(!capture.joined, Errc::capture_invalidated))) return;
  ++totals_.captures;
  plan.lineage->irregular |= capture.forked;
  for (const Action& action : capture.added) append(plan, action, action.node);
  REQUIRE(must(graph->nodes()).size() == plan.actions.size());
  const bool is_listed =
      std::ranges::find(graphs_, capture.plan, &GraphEntry::model) != graphs_.end();
  if (!is_listed) put(graphs_, slots, {std::move(*graph), capture.plan});
}

}  // namespace trust
