// A loaded library and its kernels.
#pragma once

#include <safecu/library/library.hpp>
#include <unordered_map>

#include "launch/kernel_state.hpp"
#include "memory/allocation.hpp"
#include "symbol/name_index.hpp"

namespace safecu::detail {

/// The `CUlibrary` of each image, which queued work keeps loaded after their owners have gone.
class Code final : public Resource {
 public:
  struct Native {
    CUlibrary handle = nullptr;
    std::vector<void*> jit_values;
  };

  explicit Code(Ref<Context> context) : Resource(std::move(context)) {}

  std::vector<Native> natives;
  bool owned = true;
  UserObject keep;
  // The driver compiles PTX when a device first needs it, and writes to these then.
  std::vector<char> info_log;
  std::vector<char> error_log;
  std::vector<CUjit_option> jit_options;

 private:
  CUresult release() noexcept override;
  // Unloading waits for every kernel in the context, even those of other libraries.
  Blocking blocking() const noexcept override {
    return owned && !natives.empty() ? Blocking::library : Blocking::no;
  }
};

/// What loading found out.
struct LibraryContents {
  struct Part {
    CUlibrary native = nullptr;
    /// Ends a message about a kernel or variable that the driver does not give; empty unless the
    /// part is a relocatable cubin.
    std::string unlinked;
    /// By the symbol of each kernel, if the image could be read.
    std::unordered_map<std::string, std::size_t> param_counts{};
  };

  /// The images that were loaded, in the input's order. There is at least one.
  std::vector<Part> parts;
  /// The symbols of the variables in the images that could be read, and how many the first has.
  std::vector<std::string> variables;
  std::size_t variables_of_first = 0;
  /// Ends a message about a name that is missing; empty unless some of the input was left out.
  std::string left_out;
  std::string jit_log;
};

class LibraryState final : public CodeOwner {
 public:
  LibraryState(Ref<Code> code, const LibraryOptions& options, LibraryContents contents)
      : CodeOwner(std::move(code).as<Resource>()),
        variable_names_(std::move(contents.variables), "variable", contents.variables_of_first),
        contents_(std::move(contents)),
        mapping_(options.symbol_mapping),
        strict_types_(options.strict_types) {}

  CUlibrary native() const { return contents_.parts[0].native; }
  const std::string& jit_log() const { return contents_.jit_log; }

  [[nodiscard]] Result<KernelState*> find_kernel(std::string_view name);
  [[nodiscard]] Result<std::vector<KernelState*>> all_kernels();

  /// Finds a variable in the current context.
  [[nodiscard]] Result<Allocation::Memory> find_variable(std::string_view name,
                                                         MemoryKind kind) const;

 private:
  struct Entry {
    std::string symbol;
    CUkernel kernel = nullptr;
    std::size_t part = 0;
    KernelState* state = nullptr;  // Made on first use.
  };

  /// `name` as the binary has it, if the options gave it another.
  std::string_view symbol_for(std::string_view name) const;
  /// Nothing if no part has a variable with exactly this symbol.
  Result<std::optional<Allocation::Memory>> variable_at(const std::string& symbol,
                                                        MemoryKind kind) const;
  Result<void> list_kernels();
  KernelState& state_at(std::size_t index);

  const NameIndex variable_names_;
  const LibraryContents contents_;  // Its variables have moved to the index.
  const std::vector<SymbolMapping> mapping_;
  const bool strict_types_;
  std::vector<Entry> entries_;  // By part, then by symbol; with names_, fixed once listed.
  std::optional<NameIndex> names_;
  std::atomic<bool> listed_{false};
};

/// The context that a per-device call on code loaded through `home` means.
[[nodiscard]] Result<Ref<Context>> context_for(DeviceChoice choice, const Ref<Context>& home);

}  // namespace safecu::detail
