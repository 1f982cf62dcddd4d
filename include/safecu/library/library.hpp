/// \file
/// Loading GPU code.
#pragma once

#include <filesystem>
#include <optional>
#include <safecu/library/kernel.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace safecu {

namespace detail {
class LibraryState;
}

/// Another name for a kernel or variable.
struct SymbolMapping {
  std::string name;    ///< The name to look it up by.
  std::string symbol;  ///< Its name in the binary.
};

/// Options for loading a library. All but the last two are for the driver's PTX compiler.
struct LibraryOptions {
  std::optional<int> max_register_count{};      ///< The most registers for a thread.
  std::optional<int> optimization_level{};      ///< From 0 to 4, the default.
  bool lineinfo = false;                        ///< Generates line numbers.
  bool debug = false;                           ///< Generates debug information.
  bool verbose = false;                         ///< Puts each kernel's use in `Library::jit_log`.
  std::vector<SymbolMapping> symbol_mapping{};  ///< Names that lookups try first.
  /// Refuses one small float type for another or for `float` or `double`, where a kernel's mangled
  /// name shows it, and a `std::span` of ordinary host memory. `SAFECU_DEBUG=types` does so for
  /// all.
  bool strict_types = false;
};

/// Loaded GPU code, which runs on any device that it was built for. It is unloaded once its last
/// owner (a `Library`, `Kernel`, `Graph` or `ExecutableGraph`) and its queued work are gone.
class SAFECU_API Library {
 public:
  /// Loads a cubin, PTX or fatbin; the content decides which. A bad image, or one that `device`
  /// cannot run, fails here with `invalid_image` and the JIT log. Like any load in CUDA, it waits
  /// for the device's running kernels.
  ///
  /// Images in a row, as in a program's `.nv_fatbin` section, load as one library. One that cannot
  /// be loaded is left out and named in `jit_log`; the load fails only if all are.
  [[nodiscard]] static Result<Library> load_file(const Device& device,
                                                 const std::filesystem::path& path,
                                                 const LibraryOptions& options = {});

  /// The same from memory, which is copied.
  [[nodiscard]] static Result<Library> load_data(const Device& device,
                                                 std::span<const std::byte> image,
                                                 const LibraryOptions& options = {});

  /// Finds a kernel by its C name, its mangled name or a C++ name such as `ns::scale<float>`, and
  /// loads it on the library's device. Fails with `not_found` and the nearest names, or `ambiguous`
  /// and the overloads.
  [[nodiscard]] Result<LibraryKernel> kernel(std::string_view name) const& SAFECU_LIFETIMEBOUND;
  /// The view of a temporary would expire at once.
  void kernel(std::string_view name) const&& = delete;

  /// The same as an owner: `kernel<void(int, float*)>(name)`, which fails with `argument_mismatch`
  /// unless that signature fits the binary, or `kernel<>(name)` for none.
  template <class Signature = void>
  [[nodiscard]] Result<Kernel<Signature>> kernel(std::string_view name) const& {
    return SAFECU_DETAIL_TRY(kernel(name)).template to_owned<Signature>();
  }

  /// All kernels, sorted by name. None is loaded until it is used.
  [[nodiscard]] Result<std::vector<LibraryKernel>> kernels() const& SAFECU_LIFETIMEBOUND;
  /// The views of a temporary would expire at once.
  void kernels() const&& = delete;

  /// A `__device__` or `__constant__` variable on one device, as elements of `T`, by its symbol or
  /// its C++ name. The slice keeps the code loaded. Fails with `not_found` or `ambiguous`.
  template <DeviceValue T = std::byte>
  [[nodiscard]] Result<BufferSlice<T>> global(std::string_view name,
                                              DeviceChoice device = {}) const {
    return SAFECU_DETAIL_TRY(global_bytes(name, device)).template as<T>();
  }

  /// A `__managed__` variable, which all devices share. Otherwise as `global`.
  template <DeviceValue T = std::byte>
  [[nodiscard]] Result<BufferSlice<T>> managed(std::string_view name) const {
    return SAFECU_DETAIL_TRY(managed_bytes(name)).template as<T>();
  }

  /// What the driver's PTX compiler said while loading, if it ran, and which of several images
  /// were left out or define a name again.
  [[nodiscard]] Result<std::string> jit_log() const;

  /// The library, or null once moved from. Of several images, it is the first that loaded. See
  /// `KernelAttributes` for the effect.
  CUlibrary native_handle() const noexcept;

 private:
  friend detail::Access;
  explicit Library(detail::Ref<detail::LibraryState> state) noexcept : state_(std::move(state)) {}
  Result<BufferSlice<std::byte>> global_bytes(std::string_view name, DeviceChoice device) const;
  Result<BufferSlice<std::byte>> managed_bytes(std::string_view name) const;
  detail::Ref<detail::Resource> kept() const;

  detail::Owner<detail::LibraryState> state_;
};

}  // namespace safecu
