// Handles of every kind beside their models, and the random operations on them.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <random>
#include <safecu/memory/virtual_buffer.hpp>
#include <safecu/safecu.hpp>
#include <variant>

#include "support/resource.hpp"
#include "trust/model.hpp"

namespace trust {

/// A handle and its model, which is null once the handle has been moved from.
template <class Handle, class Model>
struct Entry {
  Handle handle;
  std::shared_ptr<Model> model;
};

/// The reasons for which a call must fail. With none, it must succeed.
class Refusals {
 public:
  Refusals& when(bool condition, safecu::Errc code) {
    if (condition) codes_ |= bit(code);
    return *this;
  }
  /// The driver is free to refuse it.
  Refusals& perhaps(bool condition, safecu::Errc code) {
    if (condition) optional_ |= bit(code);
    return *this;
  }
  Refusals& also(const Refusals& other) {
    codes_ |= other.codes_;
    return *this;
  }
  bool must_fail() const { return codes_ != 0; }
  bool allows(safecu::Errc code) const { return ((codes_ | optional_) & bit(code)) != 0; }

 private:
  static unsigned bit(safecu::Errc code) { return 1U << static_cast<unsigned>(code); }
  unsigned codes_ = 0;
  unsigned optional_ = 0;
};

/// How much a run has really done.
struct Totals {
  std::uint64_t calls = 0;  ///< Those whose outcome the model decided.
  std::uint64_t refusals = 0;
  std::uint64_t comparisons = 0;  ///< Of memory with the model.
  std::uint64_t captures = 0;
  std::uint64_t graph_launches = 0;
  std::uint64_t whole_updates = 0;
  std::uint64_t patched_launches = 0;
  std::uint64_t expiries = 0;
  std::uint64_t texture_reads = 0;
};

/// Work is ordered only where two streams would race on a word, so reads on several streams, and
/// allocations, are in flight together. Only reading a result back waits.
class World {
 public:
  explicit World(std::uint64_t seed);

  void operate();
  /// Ends any capture, and compares everything with the model.
  void audit();

  const char* operation() const { return operation_; }
  const Totals& totals() const { return totals_; }
  /// Each callable and keep-alive that was handed over has a copy of this.
  Token callables() const { return callables_; }

 private:
  using Slice = safecu::BufferSlice<unsigned>;
  using AnyBuffer = std::variant<Slice, safecu::Buffer<unsigned>, safecu::PinnedBuffer<unsigned>,
                                 safecu::ManagedBuffer<unsigned>, safecu::VirtualBuffer<unsigned>>;
  using Memory = Entry<AnyBuffer, Cell>;
  using Typed = safecu::Kernel<void(unsigned*, unsigned, const unsigned*, kernels::Fields)>;
  using GraphEntry = Entry<safecu::Graph, Plan>;
  using RunEntry = Entry<safecu::ExecutableGraph, Run>;

  struct View {
    safecu::LibraryKernel kernel;
    std::weak_ptr<Code> code;
  };

  /// A place for a stream. Each new stream in it follows the last.
  struct Lane {
    safecu::Stream stream;
    safecu::Event before_capture;
    bool capturing = false;
  };

  struct Capture {
    safecu::GraphCapture handle;
    std::shared_ptr<Plan> plan;
    Actions added{};
    std::size_t origin = 0;
    std::size_t tail = 0;  ///< The lane that follows all the captured work.
    bool joined = true;
    bool forked = false;
  };

  /// Random operands for an action. Their handles may be dead.
  struct Draft {
    Action action;
    const Slice& target;
    const Slice& source;
    const safecu::LibraryKernel& kernel;
    Refusals refusals;

    safecu::LaunchConfig config() const { return {.grid = action.grid}; }
    kernels::Fields fields() const { return {action.field, 0, 0, 0}; }
  };

  /// What callbacks and keep-alives write to, on any thread.
  struct Shared {
    std::atomic<unsigned> sum{0};
    std::atomic<int> early_releases{0};
  };

  // world.cpp
  std::size_t below(std::size_t bound) { return random_() % bound; }
  unsigned any_word() { return static_cast<unsigned>(random_()); }
  template <class T>
  T& pick(std::vector<T>& all) {
    return all[below(all.size())];
  }
  /// Nearly always one that is alive.
  template <class T>
  T& pick_live(std::vector<T>& all) {
    T* picked = &pick(all);
    for (int tries = 0; tries < 2 && !picked->model; ++tries) picked = &pick(all);
    return *picked;
  }
  /// Adds `entry`, in the place of a dead one or else of any.
  template <class T>
  void put(std::vector<T>& all, std::size_t capacity, T entry) {
    const auto dead = std::ranges::find(all, nullptr, &T::model);
    if (all.size() < capacity) return all.push_back(std::move(entry));
    (dead != all.end() ? *dead : pick(all)) = std::move(entry);
  }
  /// Moves one onto another, or drops it. Either way it stays behind, moved from.
  template <class T>
  void move_or_drop(std::vector<T>& all) {
    T& from = pick(all);
    T& to = pick(all);
    T moved = std::move(from);
    if (below(2) == 0) to = std::move(moved);
  }
  /// Stops the test unless the outcome is the model's, and says whether the call succeeded.
  bool agrees(const safecu::Status* failure, const Refusals& refusals, test::Where where);
  template <class T>
  bool agrees(const safecu::Result<T>& result, const Refusals& refusals,
              test::Where where = test::Where()) {
    return agrees(result ? nullptr : &result.error(), refusals, where);
  }

  static const Slice& slice_of(const Memory& memory);
  Draft draft(Action::Kind kind);
  auto adder(unsigned value) const {
    return [shared = shared_, value, token = callables_] { shared->sum += value; };
  }
  std::size_t running_lane();
  void follow(std::size_t lane, unsigned others);
  void before_reading(std::size_t lane, Cell& cell);
  void before_writing(std::size_t lane, Cell& cell);
  void order(std::size_t lane, const Action& action);
  void apply(const Action& action);
  void prepare(std::size_t lane, const Action& action);
  void queued(std::size_t lane, Action action);
  void compare(unsigned found, const Cell& cell, test::Where where = test::Where());
  Memory new_memory();
  Memory initialized(AnyBuffer buffer, bool counted = true);
  Memory new_virtual_memory();

  void allocate();
  void copy_slice();
  void remap();
  void retire_memory();
  void shuffle_others();
  void create_others();
  void replace_stream();
  void load_library();
  void take_kernel();
  void use_attributes();
  void launch();
  void transfer();
  void upload();
  void use_event();
  void queue_callback();
  void read_back();
  void touch_from_host();
  void synchronize();

  // world_graphs.cpp
  static Refusals refusals_of(const GraphEntry& graph);
  void add_node(GraphEntry& entry, Action::Kind kind);
  void add_compound(GraphEntry& entry, Action::Kind kind);
  static void append(Plan& plan, Action action, safecu::GraphNode node);
  void change_node(safecu::UpdatableGraph& graph, Action& action, Refusals refusals, bool in_run);
  static Refusals refusals_of(const Run& run, const Action& action);
  void change_scalars(RunEntry& run);
  void change_run(RunEntry& run, Action& action);
  static std::shared_ptr<Run> run_of(const Plan& plan, bool batched);
  void enter_capture(std::size_t lane);

  void create_graph();
  void grow_graph();
  void remove_node();
  void clone_graph();
  void change_graph();
  void instantiate();
  void change_executable();
  void update_executable();
  void launch_executable();
  void shuffle_graphs();
  void begin_capture();
  void fork_capture();
  void end_capture();

  // world_textures.cpp
  std::shared_ptr<Cell> new_texel(const safecu::OpaqueArray& array);

  void create_array();
  void create_object();
  void copy_array();
  void read_texture();
  void write_surface();
  void shuffle_textures();

  static constexpr std::size_t memory_slots = 12;
  static constexpr std::size_t slots = 3;

  std::mt19937_64 random_;
  Totals totals_;
  const char* operation_ = "setting up";
  const Token callables_ = std::make_shared<int>();
  const Token device_cells_ = std::make_shared<int>();
  const std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  unsigned expected_sum_ = 0;
  std::int64_t memory_before_ = 0;

  safecu::Device device_;
  safecu::Kernel<> folding_kernel_;  // Of a library that stays.
  safecu::Library texture_library_;
  safecu::MemoryPool pinned_pool_;
  const std::shared_ptr<test::RawResource> resource_ = std::make_shared<test::RawResource>();
  std::vector<Lane> lanes_;
  std::vector<Memory> checksums_;  // Dropped words are folded into these, one for each lane.
  std::vector<Memory> memory_;
  std::vector<Entry<safecu::MemoryPool, int>> pools_;
  std::vector<Entry<safecu::Event, int>> events_;
  std::vector<Entry<safecu::Library, Code>> libraries_;
  std::optional<Entry<Typed, Code>> typed_;
  std::vector<View> views_;
  std::vector<GraphEntry> graphs_;
  std::vector<RunEntry> runs_;
  std::vector<Entry<safecu::MipmappedArray, Cell>> mipmaps_;
  std::vector<Entry<safecu::OpaqueArray, Cell>> arrays_;
  std::vector<Entry<safecu::TextureObject, TexelObject>> textures_;
  std::vector<Entry<safecu::SurfaceObject, TexelObject>> surfaces_;
  Capture& open_capture() {
    if (!capture_) test::stop("no capture is open");
    return *capture_;
  }

  std::optional<Capture> capture_;
};

}  // namespace trust
