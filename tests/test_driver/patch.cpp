// Changing an executable graph from a kernel, and the twin of safecu's patch kernel.
#include <atomic>
#include <cstring>

#include "test_driver/code.hpp"
#include "test_driver/graph.hpp"
#include "test_driver/memory.hpp"

namespace test_driver {
namespace {

constexpr int invalid_value = 1;  // cudaErrorInvalidValue

struct PatchHeader {
  CUdeviceptr far;
  CUdeviceptr status;
  std::uint32_t count;
  std::uint32_t token;
};

struct PatchRecord {
  std::uint64_t node;
  std::uint64_t value;
  std::uint32_t offset;
  std::uint32_t kind;  // From 1 to 8, how many bytes of `value` to put at `offset`.
};

constexpr std::uint32_t set_grid = 9;
constexpr std::uint32_t set_enabled = 10;

// The real driver reports none of these; the graph just runs with wrong values.
const char* objection(const Executable* executable, std::size_t index) {
  if (executable == nullptr) return "that is in no executable graph";
  const std::uint64_t now = the<Running>().queued_at;
  const std::vector<std::uint64_t>& changed_at = executable->steps[index].changed_at;
  const auto& launches = executable->launches_queued_at;
  if (executable->running) {
    return executable->launch_had_to_upload ? "from its own graph, with no upload before" : nullptr;
  }
  if (!executable->uploaded) return "before the first upload of its graph";
  if (!changed_at.empty() && changed_at.front() < now) {
    return "after a host update of it, with no upload between";
  }
  if (!changed_at.empty()) return "that the host has updated since the kernel was queued";
  if (!launches.empty() && launches.front() < now) {
    return "without being ordered after an earlier launch of its graph";
  }
  return nullptr;
}

template <class Change>
int patch(std::uint64_t handle, const Change& change) {
  if (the<Driver>().patch_error != 0) return the<Driver>().patch_error;
  const DeviceNode* node = DeviceNode::find(handle);
  const Ref<Executable> executable = node != nullptr ? node->executable.lock() : nullptr;
  const std::size_t index = node != nullptr ? node->step : 0;
  if (const char* problem = objection(executable.get(), index)) {
    violation(std::string("a kernel patches a node ") + problem);
    return 0;
  }
  LoadedStep& step = executable->loaded[index];
  if (step.task.use_count() > 1) step.task = std::make_shared<Task>(*step.task);
  return change(step) ? 0 : invalid_value;
}

int apply(const PatchRecord& record) {
  if (record.kind == set_enabled) return set_node_enabled(record.node, record.value != 0);
  if (record.kind == set_grid) {
    const auto bits = [&](int first, std::uint64_t mask) {
      return static_cast<unsigned>(record.value >> first & mask);
    };
    return set_node_grid(record.node, {bits(0, 0xffff'ffff), bits(32, 0xffff), bits(48, 0xffff)});
  }
  if (record.kind == 0 || record.kind > 8) return invalid_value;
  return set_node_parameter(record.node, record.offset, &record.value, record.kind);
}

}  // namespace

void set_conditional(std::uint64_t handle, unsigned value) {
  Condition* condition = Condition::find(handle);
  if (condition == nullptr) {
    violation("a kernel sets a stale or unknown conditional handle");
    return;
  }
  condition->value = value;
}

int set_node_parameter(std::uint64_t node, std::size_t offset, const void* value,
                       std::size_t size) {
  return patch(node, [&](LoadedStep& step) {
    std::vector<std::byte>& block = step.task->kernel.parameters;
    if (offset >= block.size() || size > block.size() - offset) return false;
    std::memcpy(&block[offset], value, size);
    return true;
  });
}

int set_node_grid(std::uint64_t node, Dim grid) {
  return patch(node, [&](LoadedStep& step) {
    KernelCall call = step.task->kernel;
    call.shape.grid = grid;
    try {
      check_shape(call);
    } catch (const Failure&) {
      return false;
    }
    step.task->kernel.shape.grid = grid;
    return true;
  });
}

int set_node_enabled(std::uint64_t node, bool enabled) {
  return patch(node, [&](LoadedStep& step) {
    step.enabled = enabled;
    return true;
  });
}

void run_patch_kernel(const KernelCall& call) {
  const std::string who = "the patch kernel";
  const Context* context = call.function->context.get();
  PatchHeader header{};
  if (call.parameters.size() < sizeof header) {
    violation(who + " has too few parameters");
    return;
  }
  std::memcpy(&header, call.parameters.data(), sizeof header);
  const std::size_t bytes = header.count * sizeof(PatchRecord);
  const std::byte* records = call.parameters.data() + sizeof header;
  if (header.far != 0) {
    if (!may_touch(who, context, header.far, bytes)) return;
    records = reinterpret_cast<const std::byte*>(header.far);
  } else if (bytes > call.parameters.size() - sizeof header) {
    violation(who + " is told of more records than its parameters hold");
    return;
  }
  if (!may_touch(who, context, header.status, 8)) return;

  // A GPU applies the records all at once. Going backwards shows up any that rely on their order.
  for (std::size_t end = bytes; end > 0; end -= sizeof(PatchRecord)) {
    PatchRecord record{};
    std::memcpy(&record, records + end - sizeof record, sizeof record);
    if (const int error = apply(record); error != 0) {
      std::atomic_ref(*reinterpret_cast<std::uint64_t*>(header.status)) =
          std::uint64_t{header.token} << 32 | static_cast<std::uint32_t>(error);
    }
  }
}

}  // namespace test_driver
