/// \file
/// Compiled code that is not loaded yet.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <safecu/library/library.hpp>
#include <span>
#include <string>
#include <vector>

namespace safecu {

namespace detail {
struct ObjectCodeState;
}

/// The forms of compiled code.
enum class CodeType {
  ptx,      ///< Text that the driver compiles for the device at hand.
  cubin,    ///< Machine code for one architecture.
  ltoir,    ///< Input for link-time optimization. Only a `Linker` can use it.
  fatbin,   ///< Several of the others in one file, as nvcc writes it.
  object,   ///< A host object file from `nvcc -dc`. Only a `Linker` can use it.
  archive,  ///< A static library of those. Only a `Linker` can use it.
};

/// Code from a `Program`, a `Linker` or a file. It never changes, so copies share it and any thread
/// may use it. Only `load` needs a driver.
class SAFECU_API ObjectCode {
 public:
  /// Copies PTX, a cubin, LTO-IR, a fatbin, or a host object or an archive with relocatable device
  /// code; the content decides which. Anything else, or input that was cut short, fails with
  /// `invalid_image`. LTO-IR cannot be checked until it is linked.
  [[nodiscard]] static Result<ObjectCode> from_data(std::span<const std::byte> code,
                                                    std::vector<SymbolMapping> symbol_mapping = {});

  /// The same from a file. Fails with `not_found` or `io_error` too.
  [[nodiscard]] static Result<ObjectCode> from_file(const std::filesystem::path& path,
                                                    std::vector<SymbolMapping> symbol_mapping = {});

  /// Shares the code. A move does the same, so no `ObjectCode` is ever empty.
  ObjectCode(const ObjectCode&) = default;
  /// Shares the code.
  ObjectCode& operator=(const ObjectCode&) = default;

  /// The bytes, valid while any copy lives. PTX has no NUL at its end.
  std::span<const std::byte> code() const noexcept SAFECU_LIFETIMEBOUND;

  /// What the bytes are.
  CodeType code_type() const noexcept;

  /// What messages call it: the `name` option of its maker, or its path.
  const std::string& name() const noexcept SAFECU_LIFETIMEBOUND;

  /// The symbol of each name expression. Linking keeps those of all its inputs.
  const std::vector<SymbolMapping>& symbol_mapping() const noexcept SAFECU_LIFETIMEBOUND;

  /// The warnings and remarks of the compile or link that made it.
  const std::string& log() const noexcept SAFECU_LIFETIMEBOUND;

  /// Writes `code()` and nothing else, so that any CUDA tool can read the file. A reader sees the
  /// old file or the new one, never a part. Fails with `io_error`.
  [[nodiscard]] Result<void> save(const std::filesystem::path& path) const;

  /// As `Library::load_data`, and the library finds kernels and variables by their name expressions
  /// too. LTO-IR, a host object and an archive fail with `invalid_image`.
  [[nodiscard]] Result<Library> load(const Device& device,
                                     const LibraryOptions& options = {}) const;

 private:
  friend detail::ObjectCodeState;
  explicit ObjectCode(std::shared_ptr<const detail::ObjectCodeState> state) noexcept
      : state_(std::move(state)) {}

  std::shared_ptr<const detail::ObjectCodeState> state_;
};

}  // namespace safecu
