// Seeded random updates of every kind, against a model that knows no staging, skip or patch.
#include <array>
#include <random>

#include "graph/rig.hpp"

namespace graph_test {
namespace {

using kernels::Fields;

constexpr std::size_t node_count = 320;
constexpr std::size_t sum_count = 4;  // Only kernels write these cells, so no error is ever lost.
constexpr std::size_t slot_count = 12;

/// What one node should do. `target` and `source` index the model's cells.
struct ModelNode {
  NodeKind kind = NodeKind::kernel;
  bool enabled = true;
  bool reversed = false;
  std::size_t target = 0;
  std::size_t source = 0;
  unsigned value = 0;
  Fields fields{};
  LaunchConfig config{};
  GraphNode node{};
};

void run_model(const ModelNode& model, Words& cells) {
  if (!model.enabled) return;
  unsigned& target = cells[model.target];
  if (model.kind == NodeKind::fill) target = model.value;
  if (model.kind == NodeKind::copy) target = cells[model.source];
  if (model.kind != NodeKind::kernel) return;
  const Fields& fields = model.fields;
  const Dim3& grid = model.config.grid;
  for (const auto value : std::array<unsigned long long, 11>{
           model.reversed ? ~model.value : model.value, cells[model.source], fields.first,
           fields.second, fields.third, fields.fourth, fields.fourth >> 32,
           static_cast<unsigned>(grid.x), static_cast<unsigned>(grid.y),
           static_cast<unsigned>(grid.z), static_cast<unsigned>(model.config.block.x)}) {
    target = kernels::step(target, static_cast<unsigned>(value));
  }
}

/// One chain of nodes on the device and in the model.
class ModelChain : Rig {
 public:
  explicit ModelChain(unsigned seed) : random_(seed) {
    for (std::size_t slot = 0; slot < slot_count; ++slot) slots_.push_back(new_slot(stream));
    must(stream.sync());
    for (ModelNode& model : models_) {
      const std::size_t dice = below(16);
      if (dice == 0) model.kind = NodeKind::copy;
      if (dice == 1) model.kind = NodeKind::fill;
    }
    seed % 2 == 0 ? add_nodes() : capture_nodes();
  }

  /// Compares now and then. Whether the GPU has caught up decides how a step's changes are sent.
  BatchingInfo run_steps(bool batch, bool sync_each_step) {
    auto executable = must(graph.instantiate({.batch_updates = batch}));
    const std::array<const Stream*, 3> streams{&stream, &other, &third_};
    for (int turn = 1; turn <= 90; ++turn) {
      const Stream& chosen = *streams[below(3)];
      if (below(4) == 0) slots_[sum_count + below(slot_count - sum_count)] = new_slot(chosen);
      make_changes(executable);
      if (below(8) == 0) {
        must(executable.upload(*streams[below(3)]));
        if (below(2) == 0) make_changes(executable);
      }
      must(executable.launch(chosen));
      if (sync_each_step) must(chosen.sync());
      for (const ModelNode& model : models_) run_model(model, cells_);

      if (turn % 30 != 0) continue;
      CAPTURE(turn);
      for (const Slot& slot : slots_) {
        REQUIRE(must(slot.buffer.to_vector(chosen)).front() == cells_[slot.cell]);
      }
    }
    return must(executable.batching());
  }

 private:
  /// A buffer that the test still holds. Nodes go on naming those that it has dropped.
  struct Slot {
    Buffer<unsigned> buffer;
    std::size_t cell;
  };

  /// The first six can be patched.
  enum Change { scalar, there_and_back, buffer, field, grid, enable, whole, on_graph, changes };

  std::size_t below(std::size_t limit) { return random_() % limit; }

  /// Mostly one of three, so that values often stay the same or come back.
  unsigned any_value() { return static_cast<unsigned>(below(4) == 0 ? random_() : below(3)); }
  Dim3 any_grid() { return {1 + below(3), 1 + below(2), 1 + below(2)}; }
  const Slot& any_sum() { return slots_[below(sum_count)]; }
  const Slot& any_input() { return slots_[sum_count + below(slot_count - sum_count)]; }

  Slot new_slot(const Stream& on) {
    cells_.push_back(any_value());
    Slot slot{must(Buffer<unsigned>::allocate(on, 1)), cells_.size() - 1};
    must(slot.buffer.fill(on, cells_.back()));
    return slot;
  }

  /// Gives the model all new values, and passes them to the callable for its kind.
  template <class OnKernel, class OnCopy, class OnFill>
  auto renew(ModelNode& model, OnKernel on_kernel, OnCopy on_copy, OnFill on_fill) {
    const Slot& sum = any_sum();
    const Slot& input = any_input();
    const bool is_kernel = model.kind == NodeKind::kernel;
    model.target = is_kernel ? sum.cell : input.cell;
    model.source = is_kernel ? input.cell : sum.cell;
    model.value = any_value();
    if (model.kind == NodeKind::copy) return must(on_copy(input.buffer, sum.buffer));
    if (model.kind == NodeKind::fill) return must(on_fill(input.buffer, model.value));

    model.fields = {any_value(), 1, 2, 3};
    model.config.grid = any_grid();
    if (below(3) == 0) model.config.block = 1 + below(64);
    if (below(3) == 0) model.reversed = !model.reversed;
    ArgumentPack args;
    if (model.reversed) {
      args.add(model.fields).add(input.buffer).add(model.value).add(sum.buffer);
    } else {
      args.add(sum.buffer).add(model.value).add(input.buffer).add(model.fields);
    }
    return must(on_kernel(model.reversed ? reversed_ : forward_, args));
  }

  void add_nodes() {
    GraphNode last = must(graph.add_empty({}));
    for (ModelNode& model : models_) {
      last = model.node = renew(
          model,
          [&](auto& kernel, auto& args) {
            return kernel.add_to_graph(graph, {last}, model.config, args);
          },
          [&](auto& target, auto& source) { return graph.add_copy({last}, target, source); },
          [&](auto& target, unsigned value) { return graph.add_fill({last}, target, value); });
    }
  }

  void capture_nodes() {
    auto capture = must(GraphCapture::begin(stream));
    for (ModelNode& model : models_) {
      renew(
          model,
          [&](auto& kernel, auto& args) { return kernel.launch(stream, model.config, args); },
          [&](auto& target, auto& source) { return target.copy_from(stream, source); },
          [&](auto& target, unsigned value) { return target.fill(stream, value); });
      model.node = must(capture.last_node());
    }
    graph = must(capture.end());
  }

  void set_whole(UpdatableGraph& in, ModelNode& model) {
    renew(
        model,
        [&](auto& kernel, auto& args) {
          return kernel.set_graph_node_params(in, model.node, model.config, args);
        },
        [&](auto& target, auto& source) { return in.set_copy(model.node, target, source); },
        [&](auto& target, unsigned value) { return in.set_fill(model.node, target, value); });
  }

  void set_field(ExecutableGraph& executable, ModelNode& model, std::size_t index) {
    const auto set = [&]<class Field>(Field Fields::* member) {
      model.fields.*member = static_cast<Field>(any_value() * 0x100000001ULL);
      must(executable.set_arg(model.node, index, member, model.fields.*member));
    };
    const std::size_t which = below(5);
    if (which == 0) set(&Fields::first);
    if (which == 1) set(&Fields::second);
    if (which == 2) set(&Fields::third);
    if (which == 3) set(&Fields::fourth);
    if (which == 4)
      must(executable.set_arg(model.node, index, model.fields = {any_value(), 1, 2, 3}));
  }

  void apply(ExecutableGraph& executable, ModelNode& model, Change change) {
    const auto index = [&](std::size_t forward) { return model.reversed ? 3 - forward : forward; };
    if (model.kind != NodeKind::kernel && change < enable) change = whole;
    if (!enabling_ && (change == enable || change == there_and_back)) return;
    switch (change) {
      case scalar:
        must(executable.set_arg(model.node, index(1), model.value = any_value()));
        break;
      case there_and_back:
        must(executable.set_arg(model.node, index(1), model.value + 1));
        must(executable.set_enabled(model.node, !model.enabled));
        must(executable.set_arg(model.node, index(1), model.value));
        must(executable.set_enabled(model.node, model.enabled));
        break;
      case buffer: {
        const bool is_target = below(2) == 0;
        const Slot& slot = is_target ? any_sum() : any_input();
        (is_target ? model.target : model.source) = slot.cell;
        must(executable.set_arg(model.node, index(is_target ? 0 : 2), slot.buffer));
        break;
      }
      case field:
        set_field(executable, model, index(3));
        break;
      case grid:
        must(executable.set_grid(model.node, model.config.grid = any_grid()));
        break;
      case enable:
        must(executable.set_enabled(model.node, model.enabled = below(3) != 0));
        break;
      case whole:
        set_whole(executable, model);
        break;
      default: {
        ModelNode unseen = model;
        set_whole(graph, unseen);
        break;
      }
    }
  }

  /// A step of none to hundreds of changes. Half of the steps have none that only the host can
  /// make.
  void make_changes(ExecutableGraph& executable) {
    const std::size_t count = std::array{0, 1, 5, 40, 120, 900}[below(6)];
    const bool patchable = below(2) == 0;
    for (std::size_t i = 0; i < count; ++i) {
      ModelNode& model = models_[below(node_count)];
      if (patchable && model.kind != NodeKind::kernel) continue;
      apply(executable, model, static_cast<Change>(below(patchable ? whole : changes)));
    }
  }

  // Off under compute-sanitizer, which cannot follow a kernel that enables nodes.
  const bool enabling_ = test::setting("SAFECU_MODEL_ENABLING", 1) != 0;
  Stream third_ = must(Stream::create(device));
  Library code_ = must(Library::load_file(device, test::kernel_path("chains.fatbin")));
  LibraryKernel forward_ = must(code_.kernel("step_all"));
  LibraryKernel reversed_ = must(code_.kernel("step_all_reversed"));
  std::mt19937 random_;
  Words cells_;
  std::vector<Slot> slots_;
  std::vector<ModelNode> models_{node_count};
};

}  // namespace

TEST_SUITE_BEGIN("graph");

TEST_CASE("random updates of every kind give exactly what a plain model does") {
  const std::uint64_t seeds = test::setting("SAFECU_MODEL_SEEDS", test::simulated() ? 2 : 16);
  for (unsigned seed = 0; seed < seeds; ++seed) {
    for (const bool batch : {false, true}) {
      CAPTURE(seed);
      CAPTURE(batch);
      const BatchingInfo batching = ModelChain(seed).run_steps(batch, seed % 3 == 1);
      CHECK(batching.host_updates > 0);
      CHECK((batching.patch_launches > 0) == batch);
    }
  }
}

TEST_SUITE_END();
}  // namespace graph_test
