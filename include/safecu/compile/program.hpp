/// \file
/// Compiling CUDA C++ at run time, with NVRTC.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <safecu/compile/architecture.hpp>
#include <safecu/compile/object_code.hpp>
#include <safecu/compile/program_cache.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace safecu {

namespace detail {
struct ProgramState;
}

/// A dialect of C++.
enum class CppStandard {
  cpp11 = 11,  ///< C++11.
  cpp14 = 14,  ///< C++14.
  cpp17 = 17,  ///< C++17.
  cpp20 = 20,  ///< C++20.
};

/// How much optimization a compile gives up to finish sooner.
enum class OfastCompile {
  none,  ///< None.
  min,   ///< A little.
  mid,   ///< The more costly passes.
  max,   ///< Nearly all.
};

/// A preprocessor definition: `{"TILE", "16"}`, or `{"FAST"}`.
struct MacroDefinition {
  std::string name;         ///< The macro's name, with its parameters if it has any.
  std::string value = "1";  ///< What it expands to.
};

/// A header that exists only in memory.
struct ProgramHeader {
  std::string name;    ///< The name to include it by.
  std::string source;  ///< Its text.
};

// NOLINTBEGIN(readability-redundant-member-init): -Wextra wants them for designated initializers.

/// How to compile. What is left unset has NVRTC's default.
struct ProgramOptions {
  std::string name = "default_program";         ///< The file name in messages and line information.
  Architecture arch{};                          ///< The GPU to compile for.
  bool relocatable_device_code = false;         ///< Leaves outside functions to a `Linker`.
  bool debug = false;                           ///< Adds debug information, and does not optimize.
  bool lineinfo = false;                        ///< Adds line numbers, for profilers.
  std::vector<std::string> ptxas_options{};     ///< Flags for the assembler, such as "-v".
  std::optional<int> max_register_count{};      ///< The most registers for a thread.
  std::optional<bool> ftz{};                    ///< Flushes denormal floats to zero.
  std::optional<bool> prec_sqrt{};              ///< Rounds float square roots as IEEE 754 says.
  std::optional<bool> prec_div{};               ///< Rounds float division as IEEE 754 says.
  std::optional<bool> fma{};                    ///< Fuses multiplications and additions.
  bool use_fast_math = false;                   ///< Trades precision for speed throughout.
  std::vector<MacroDefinition> define_macro{};  ///< Macros to define.
  std::vector<std::string> undefine_macro{};    ///< Macros to undefine.
  /// Folders to search for headers, before the toolkit's own.
  std::vector<std::filesystem::path> include_path{};
  std::vector<ProgramHeader> headers{};    ///< Headers that are found before any file.
  std::vector<std::string> pre_include{};  ///< Headers to include before the source.
  CppStandard std = CppStandard::cpp17;    ///< The dialect.
  bool disable_warnings = false;           ///< Leaves warnings out of the log.
  bool no_cache = false;  ///< Keeps NVRTC from starting the driver to use its disk cache.
  std::vector<std::string> extra_flags{};  ///< Any other NVRTC flags, one to a string.
  /// Makes and uses precompiled headers as they fit. This and the next three need NVRTC 12.8.
  bool pch = false;
  std::filesystem::path create_pch{};  ///< Precompiles the source's first includes to this file.
  std::filesystem::path use_pch{};     ///< Uses such a file.
  std::filesystem::path pch_dir{};     ///< An existing folder for those.
  bool minimal = false;  ///< Leaves out textures, surfaces and the device runtime's declarations.
  std::optional<int> split_compile{};  ///< The threads that optimize; 0 is one for each processor.
  OfastCompile ofast_compile = OfastCompile::none;  ///< Trades the code's speed for the compile's.
};

// NOLINTEND(readability-redundant-member-init)

/// CUDA C++ source with its options. It never changes, so copies share it and several threads may
/// compile it at once. With an `arch`, it needs neither a GPU nor a driver.
class SAFECU_API Program {
 public:
  /// Copies `source` and opens NVRTC. Fails with `no_compiler` and the places that were searched.
  [[nodiscard]] static Result<Program> create(std::string_view source,
                                              const ProgramOptions& options = {});

  /// Shares the source. A move does the same, so no `Program` is ever empty.
  Program(const Program&) = default;
  /// Shares the source.
  Program& operator=(const Program&) = default;

  /// Compiles to `ptx`, `cubin` or `ltoir`. Each name expression, such as "scale<float>" or
  /// "&table<int>", instantiates a kernel or variable, which is later found by that spelling.
  /// Fails with `compile_failed` and the log, or `invalid_argument` for an option that NVRTC
  /// refuses. Warnings are in `ObjectCode::log`.
  [[nodiscard]] Result<ObjectCode> compile(
      CodeType target, const std::vector<std::string>& name_expressions = {}) const;

  /// The same, unless `cache` has the result for this source, these options and arguments, this
  /// NVRTC and the present contents of the headers. It bypasses the cache if your code names a
  /// header through a macro, with precompiled headers, and with a flag that writes timings.
  [[nodiscard]] Result<ObjectCode> compile_cached(CodeType target,
                                                  const std::vector<std::string>& name_expressions,
                                                  const ProgramCache& cache) const;

 private:
  explicit Program(std::shared_ptr<const detail::ProgramState> state) noexcept
      : state_(std::move(state)) {}

  std::shared_ptr<const detail::ProgramState> state_;
};

}  // namespace safecu
