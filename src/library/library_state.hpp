// A loaded library and its kernels.
#pragma once

#include <safecu/library/library.hpp>

#include "launch/kernel_state.hpp"
#include "library/name_index.hpp"

namespace safecu::detail {

/// The `CUlibrary`, which queued work keeps loaded after its owners have gone.
class Code final : public Resource {
 public:
  explicit Code(Ref<Context> context) : Resource(std::move(context)) {}

  CUlibrary native = nullptr;
  bool owned = true;
  UserObject keep;
  // The driver compiles PTX when a device first needs it, and writes to these then.
  std::vector<char> info_log;
  std::vector<char> error_log;
  std::vector<CUjit_option> jit_options;
  std::vector<void*> jit_values;

 private:
  CUresult release() noexcept override {
    return owned && native != nullptr ? api().LibraryUnload(native) : CUDA_SUCCESS;
  }
  // Unloading waits for every kernel in the context, even those of other libraries.
  Blocking blocking() const noexcept override {
    return owned && native != nullptr ? Blocking::library : Blocking::no;
  }
};

class LibraryState final : public CodeOwner {
 public:
  LibraryState(Ref<Code> code, std::vector<SymbolMapping> mapping, std::string log)
      : CodeOwner(std::move(code).as<Resource>()),
        jit_log(std::move(log)),
        mapping_(std::move(mapping)) {}

  CUlibrary native() const { return static_cast<const Code&>(*code()).native; }

  /// `name` as the binary has it, if the options gave it another.
  std::string_view symbol_for(std::string_view name) const;

  [[nodiscard]] Result<KernelState*> find_kernel(std::string_view name);
  [[nodiscard]] Result<std::vector<KernelState*>> all_kernels();

  const std::string jit_log;

 private:
  struct Entry {
    std::string symbol;
    CUkernel kernel = nullptr;
    KernelState* state = nullptr;  // Made on first use.
  };

  Result<void> list_kernels();
  KernelState& state_at(std::size_t index);

  const std::vector<SymbolMapping> mapping_;
  std::vector<Entry> entries_;  // Sorted; with names_, fixed once listed.
  std::optional<NameIndex> names_;
  std::atomic<bool> listed_{false};
};

/// The context that a per-device call on code loaded through `home` means.
[[nodiscard]] Result<Ref<Context>> context_for(DeviceChoice choice, const Ref<Context>& home);

}  // namespace safecu::detail
