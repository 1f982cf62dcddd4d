#include "executable/native_executable.hpp"

#include <unordered_set>

#include "memory/allocation.hpp"

namespace safecu::detail {

bool NativeExecutable::is_kept_by(const Resource& other) const {
  std::vector<const Resource*> open{&other};
  std::unordered_set<const Resource*> seen;
  while (!open.empty()) {
    // What its launch has left allocated keeps an executable too.
    if (const auto* memory = dynamic_cast<const Allocation*>(open.back()))
      open.back() = memory->keeper();
    const auto* next = dynamic_cast<const NativeExecutable*>(open.back());
    open.pop_back();
    if (next == this) return true;
    if (next == nullptr || !seen.insert(next).second) continue;
    for (const Ref<Resource>& each : next->taken_over_) open.push_back(each.get());
  }
  return false;
}

void NativeExecutable::take_over(const std::vector<Ref<Resource>>& resources) {
  static constinit std::mutex all_lists;
  const std::lock_guard lock(all_lists);
  for (const Ref<Resource>& each : resources) {
    // Executables that keep each other would never be released.
    if (!is_kept_by(*each)) taken_over_.push_back(each);
  }
}

CUresult NativeExecutable::release() noexcept {
  for (; launched && !left_allocated.empty(); left_allocated.pop_back()) {
    // It is invalid if a node that other code captured has freed it.
    const CUresult result = api().MemFree(left_allocated.back());
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_INVALID_VALUE) return result;
  }
  for (CUgraphExec* each : {&patchable_handle, &handle}) {
    const CUresult result = *each != nullptr ? api().GraphExecDestroy(*each) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS) return result;
    *each = nullptr;
  }
  return scratch != 0 ? api().MemFree(scratch) : CUDA_SUCCESS;
}

}  // namespace safecu::detail
