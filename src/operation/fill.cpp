#include "operation/fill.hpp"

#include <bit>
#include <cstring>

namespace safecu::detail {
namespace {

/// How many units memsets with a pitch write in about the time of two copies.
constexpr std::size_t most_pitched_units = 16384;
/// Up to this size, the driver puts a copy from ordinary host memory into the stream's queue.
constexpr std::size_t most_uploaded_bytes = 64 << 10;
/// Copies of this size from the device to the host run at the bus's full speed.
constexpr std::size_t staging_bytes = 4 << 20;

/// A value as units that a memset can write at an address.
struct Units {
  Units(CUdeviceptr address, const void* value, std::size_t value_size)
      : bytes(static_cast<const std::byte*>(value)) {
    while (value_size % size != 0 || address % size != 0) size /= 2;
    count = value_size / size;
  }

  unsigned at(std::size_t index) const {
    unsigned unit = 0;
    std::memcpy(&unit, bytes + index * size, size);
    return unit;
  }

  const std::byte* bytes;
  std::size_t size = 4;
  std::size_t count;
};

/// How many values to start with: a power of two, so that the larger copies are aligned.
std::size_t first_values(std::size_t room, std::size_t all) {
  return std::min(std::bit_floor(std::max<std::size_t>(room, 1)), all);
}

class Planner {
 public:
  Planner(const Ref<Context>& context, FillPlan::For use, const void* value, std::size_t element)
      : context_(context), use_(use), value_(value), element_(element) {}

  Result<void> fill_device(CUdeviceptr address, std::size_t size) {
    const Units units(address, value_, element_);
    // A node costs less than a call, and a graph can only copy from memory that is slow to pin.
    const std::size_t most_memsets = use_ == FillPlan::For::graph ? 16 : 2;
    const bool by_memsets = units.count <= most_memsets;
    const std::size_t values =
        first_values(by_memsets ? most_pitched_units / units.count : most_uploaded_bytes / element_,
                     size / element_);
    if (by_memsets) {
      set_columns(address, units, values);
    } else {
      copy(address, SAFECU_TRY(on_host(values)), values * element_);
    }
    for (std::size_t filled = values * element_; filled < size; filled *= 2) {
      copy(address + filled, address, std::min(filled, size - filled));
    }
    return {};
  }

  /// A copy within host memory would make the caller wait for the stream, so a part is filled on
  /// the device and copied from there.
  Result<void> fill_pinned(CUdeviceptr address, std::size_t size) {
    const Units units(address, value_, element_);
    if (units.count <= 16 && size / units.size <= most_pitched_units) {
      set_columns(address, units, size / element_);
      return {};
    }
    const std::size_t part = first_values(staging_bytes / element_, size / element_) * element_;
    const CUdeviceptr staging = SAFECU_TRY(helper(MemoryKind::pool, part));
    SAFECU_TRY(fill_device(staging, part));
    for (std::size_t filled = 0; filled < size; filled += part) {
      copy(address + filled, staging, std::min(part, size - filled));
    }
    return {};
  }

  FillPlan plan;

 private:
  /// Seen as rows of one value each, every unit of the value is a column.
  void set_columns(CUdeviceptr address, const Units& units, std::size_t rows) {
    for (std::size_t i = 0; i < units.count; ++i) {
      plan.steps.emplace_back().action =
          Memset{address + i * units.size, 1, units.size, units.at(i), rows, element_};
    }
  }

  void copy(CUdeviceptr target, CUdeviceptr source, std::size_t bytes) {
    plan.steps.emplace_back().action = Memcpy{target, source, bytes};
  }

  Result<CUdeviceptr> helper(MemoryKind kind, std::size_t size) {
    Bytes memory = SAFECU_TRY(allocate_helper(context_, kind, size));
    plan.helpers.push_back(std::move(memory.allocation).as<Resource>());
    return memory.address;
  }

  /// Host memory that holds the value that many times.
  Result<CUdeviceptr> on_host(std::size_t values) {
    const std::size_t size = values * element_;
    std::byte* bytes = nullptr;
    if (use_ == FillPlan::For::graph || size > most_uploaded_bytes) {
      bytes = reinterpret_cast<std::byte*>(SAFECU_TRY(helper(MemoryKind::pinned, size)));
    } else {
      auto memory = std::make_shared<std::vector<std::byte>>(size);
      bytes = memory->data();
      plan.helpers.push_back(hold_object(std::move(memory)));
    }
    std::memcpy(bytes, value_, element_);
    for (std::size_t filled = element_; filled < size; filled *= 2) {
      std::memcpy(bytes + filled, bytes, std::min(filled, size - filled));
    }
    return reinterpret_cast<CUdeviceptr>(bytes);
  }

  const Ref<Context>& context_;
  const FillPlan::For use_;
  const void* const value_;
  const std::size_t element_;
};

}  // namespace

std::optional<Memset> single_memset(const Bytes& target, const void* value, std::size_t element) {
  const auto* bytes = static_cast<const std::byte*>(value);
  // A value of 1, 2 or 4 bytes keeps its size, so that a node's shape does not depend on the value.
  for (const std::size_t length : {4, 2, 1}) {
    if (element % length == 0 && target.address % length == 0 &&
        std::memcmp(bytes, bytes + length, element - length) == 0) {
      const unsigned unit = Units(target.address, value, length).at(0);
      return Memset{target.address, target.size / length, length, unit};
    }
  }
  return std::nullopt;
}

Operation fill_operation(const Bytes& target, const Memset& set) {
  Operation fill{set, {}};
  fill.accesses.push_back(access_to(target, true));
  return fill;
}

Result<FillPlan> FillPlan::make(const Ref<Context>& context, For use, const Bytes& target,
                                const void* value, std::size_t element) {
  Planner planner(context, use, value, element);
  SAFECU_TRY(target.allocation->memory().kind == MemoryKind::pinned
                 ? planner.fill_pinned(target.address, target.size)
                 : planner.fill_device(target.address, target.size));
  for (Operation& step : planner.plan.steps) {
    step.accesses.push_back(access_to(target, true));
    for (const Ref<Resource>& helper : planner.plan.helpers) {
      step.accesses.push_back(whole_access(*helper));
    }
  }
  return std::move(planner.plan);
}

}  // namespace safecu::detail
