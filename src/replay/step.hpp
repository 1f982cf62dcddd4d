// The operations that a body has queued, in a form that is quick to write and to compare.
#pragma once

#include <bit>

#include "operation/operation.hpp"

namespace safecu::detail {

/// The launch attributes, none of which an executable can change.
struct LaunchTraits {
  static LaunchTraits of(const LaunchConfig& config, const Dim3& required_cluster);
  /// A config with these attributes, and no shape.
  LaunchConfig config() const;
  /// The driver keeps more than the grid for such a launch, and a patch would leave that stale.
  bool grid_is_special() const { return cluster[0] != 0 || cooperative; }

  std::array<std::uint8_t, 3> cluster{};  ///< The config's or the kernel's own.
  std::int8_t priority = 0;
  bool has_priority = false;  ///< Otherwise it has the stream's.
  bool cooperative = false;
  bool programmatic = false;
  std::uint8_t sync_domain : 5 = 0;
  std::uint8_t scheduling : 2 = 0;  ///< A `ClusterSchedulingPolicy`.
  std::uint8_t names_cluster : 1 = 0;
};

/// What must be the same in two steps for one executable to serve both. It has no padding.
struct StepItem {
  StepItem() {}  // NOLINT(*-member-init,*-equals-default): `Step::add_item` sets every field.

  enum class Kind : std::uint8_t {
    launch,
    copy,
    fill,
    callback,
    other_raw,  ///< A node of other code's that is no kernel node.
  };

  LaunchTraits launch_traits() const { return std::bit_cast<LaunchTraits>(traits); }

  KernelState* kernel;
  std::uint64_t traits;  ///< `LaunchTraits`, or a digest of what else an update cannot change.
  std::uint32_t first;   ///< Where its values begin, in words.
  std::uint16_t words;
  Kind kind;
  bool is_raw;
};
static_assert(std::has_unique_object_representations_v<StepItem>);

/// The values of each kind of item. The driver's node for a copy or a fill belongs to an
/// allocation, so those have its identity, and are sent again when that changes.
struct LaunchValues {
  static LaunchValues of(const std::array<unsigned, 3>& grid, const Dim3& block,
                         std::size_t shared_bytes) {
    return {
        grid[0] | std::uint64_t{grid[1]} << 32 | std::uint64_t{grid[2]} << 48,
        static_cast<std::uint64_t>(block.x | block.y << 12 | block.z << 24) | shared_bytes << 32};
  }
  template <class Native>
  void write(Native& native) const {
    native.gridDimX = static_cast<unsigned>(grid);
    native.gridDimY = grid >> 32 & 0xffff;
    native.gridDimZ = static_cast<unsigned>(grid >> 48);
    native.blockDimX = block & 0xfff;
    native.blockDimY = block >> 12 & 0xfff;
    native.blockDimZ = block >> 24 & 0xff;
    native.sharedMemBytes = static_cast<unsigned>(block >> 32);
  }

  /// For all of a launch's values.
  static std::size_t words_for(const Layout& layout) {
    return words + (layout.block_size + word_size - 1) / word_size;
  }

  static constexpr std::size_t words = 2;  ///< The argument block follows them.
  std::uint64_t grid;                      ///< As `Patch::set_grid` takes it.
  std::uint64_t block;                     ///< With the shared bytes.
};
struct CopyValues {
  Memcpy copy;
  std::array<std::uint64_t, 2> identities;
};
struct FillValues {
  CUdeviceptr target;
  std::uint64_t width, unit_size, value, rows, pitch, identity;
};
struct OtherRawValues {
  CUgraphNodeParams params;
  std::uint64_t identity;  ///< Nobody knows what its addresses and events are, so it is always new.
};

/// The bytes that an operation touches, for a replay that overlaps them.
struct StepAccess {
  enum class Kind : std::uint32_t { read, write, unknown };
  std::uint64_t address;
  std::uint64_t size;
  std::uint32_t operation;  ///< Its index among the items that are not raw.
  Kind kind;
};
static_assert(std::has_unique_object_representations_v<StepAccess>);

/// Whether two lists of such structs are the same.
template <class T>
bool have_same_bytes(const std::vector<T>& left, const std::vector<T>& right) {
  return left.size() == right.size() &&
         (left.empty() || std::memcmp(left.data(), right.data(), left.size() * sizeof(T)) == 0);
}

/// A step, or the part of one up to a split. It keeps nothing alive, and keeps its memory when it
/// is cleared.
class Step {
 public:
  bool has_room_for(std::size_t words) const { return used_ + words <= room_; }
  /// Where to write the values of the next item.
  std::uint64_t* next_values() { return values_.data() + used_; }
  /// The same, once there is room.
  [[gnu::always_inline]] std::uint64_t* room_for(std::size_t words) {
    if (!has_room_for(words)) [[unlikely]]
      grow(words);
    return next_values();
  }
  /// Comes after that.
  [[gnu::always_inline]] void add_item(StepItem::Kind kind, KernelState* kernel,
                                       std::uint64_t traits, std::size_t words,
                                       bool is_raw = false) {
    // Set field by field, as a copy of a struct that has just been written stalls the processor.
    StepItem& item = items.emplace_back();
    item.kernel = kernel;
    item.traits = traits;
    item.first = static_cast<std::uint32_t>(std::exchange(used_, used_ + words));
    item.words = static_cast<std::uint16_t>(words);
    item.kind = kind;
    item.is_raw = is_raw;
  }
  template <class Values>
  void add(StepItem::Kind kind, std::uint64_t traits, const Values& values, bool is_raw = false) {
    std::memcpy(room_for(sizeof values / word_size), &values, sizeof values);
    add_item(kind, nullptr, traits, sizeof values / word_size, is_raw);
  }
  /// Returns the argument block, which is cleared.
  std::byte* add_launch(KernelState& kernel, const Layout& layout, const LaunchTraits& traits,
                        const LaunchValues& shape, bool is_raw = false);
  /// A copy, a memset or a host call.
  void add(const Operation& operation);

  /// These note what the last item touches.
  void add_accesses(const Layout& layout, std::span<const Arg> args);
  void add_accesses(const Operation& operation);
  void add_access(AddressRange range, bool writes) {
    if (range.size != 0) note(range, writes ? StepAccess::Kind::write : StepAccess::Kind::read);
  }

  std::span<const std::uint64_t> values() const { return {values_.data(), used_}; }
  template <class Values>
  Values read(const StepItem& item) const {
    Values values;
    std::memcpy(static_cast<void*>(&values), &values_[item.first], sizeof values);
    return values;
  }
  /// The action of a copy, a fill or a callback.
  Operation operation(const StepItem& item) const;

  /// Whether its offsets would be in danger of overflowing if it grew again.
  bool is_full() const { return used_ > std::size_t{1} << 26; }
  void clear();

  std::vector<StepItem> items;
  std::vector<StepAccess> accesses;
  /// If some items are raw, the captured node of each of those, by item.
  std::vector<CUgraphNode> captured;
  /// What the body has uploaded. It goes to staging memory first, from where the items copy it.
  std::vector<std::byte> uploads;
  int priority = 0;             ///< The stream's.
  GreenState* green = nullptr;  ///< The stream's.

 private:
  [[gnu::noinline]] void grow(std::size_t words);
  [[gnu::always_inline]] void note(AddressRange range, StepAccess::Kind kind) {
    StepAccess& access = accesses.emplace_back();
    access.address = range.first;
    access.size = range.size;
    access.operation = static_cast<std::uint32_t>(items.size() - 1);
    access.kind = kind;
  }

  std::vector<std::uint64_t> values_;
  std::size_t used_ = 0;
  std::size_t room_ = 0;
};

/// Mixes numbers into one, for `StepItem::traits`.
std::uint64_t digest(std::initializer_list<std::uint64_t> numbers);

}  // namespace safecu::detail
