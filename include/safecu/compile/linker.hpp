/// \file
/// Linking GPU code at run time, with nvJitLink.
#pragma once

#include <memory>
#include <optional>
#include <safecu/compile/architecture.hpp>
#include <safecu/compile/object_code.hpp>
#include <string>
#include <vector>

namespace safecu {

namespace detail {
struct LinkerState;
}

// NOLINTBEGIN(readability-redundant-member-init): -Wextra wants them for designated initializers.

/// How to link. What is left unset has nvJitLink's default.
struct LinkerOptions {
  std::string name = "default_linker";      ///< What messages call the result.
  Architecture arch{};                      ///< The GPU to link for.
  std::optional<int> max_register_count{};  ///< The most registers for a thread.
  bool verbose = false;                     ///< Puts the linker's steps in the log.
  /// Optimizes across inputs. An input with only LTO-IR turns it on, so set it only to use the
  /// LTO-IR in a fatbin that holds other code too.
  bool link_time_optimization = false;
  std::optional<int> optimization_level{};  ///< 0 or 3.
  bool debug = false;                       ///< Generates debug information.
  bool lineinfo = false;                    ///< Generates line numbers.
  std::optional<bool> ftz{};                ///< Flushes denormal floats to zero.
  std::optional<bool> prec_div{};           ///< Rounds float division as IEEE 754 says.
  std::optional<bool> prec_sqrt{};          ///< Rounds float square roots as IEEE 754 says.
  std::optional<bool> fma{};                ///< Fuses multiplications and additions.
  /// Symbols or name expressions of the kernels to keep. If it has any, others may be removed.
  std::vector<std::string> kernels_used{};
  std::vector<std::string> variables_used{};  ///< The same for variables.
  bool optimize_unused_variables = false;     ///< Removes variables that no device code uses.
  std::vector<std::string> ptxas_options{};   ///< Flags for the assembler, such as "-v".
  std::vector<std::string> extra_flags{};     ///< Any other nvJitLink flags, one to a string.
};

// NOLINTEND(readability-redundant-member-init)

/// Pieces of code to be made into one. It never changes, so copies share it and any thread may link
/// it; a process runs one link at a time. With an `arch`, it needs neither a GPU nor a driver.
class SAFECU_API Linker {
 public:
  /// Takes any mix of PTX, cubins, LTO-IR, fatbins, host objects and archives, and opens nvJitLink.
  /// Compile PTX and cubins with `relocatable_device_code`. Fails with `no_compiler` and the places
  /// that were searched.
  [[nodiscard]] static Result<Linker> create(std::vector<ObjectCode> inputs,
                                             const LinkerOptions& options = {});

  /// Shares the inputs. A move does the same, so no `Linker` is ever empty.
  Linker(const Linker&) = default;
  /// Shares the inputs.
  Linker& operator=(const Linker&) = default;

  /// Links to a `cubin`, or to `ptx` if all inputs are LTO-IR. Fails with `compile_failed` and the
  /// log, or `invalid_argument` for an option or a cubin that cannot be used. Where an input holds
  /// several images, all are linked; `ObjectCode::log` names any that had to be left out.
  ///
  /// An archive gives the members that the other inputs need. So does the toolkit's
  /// `libcudadevrt.a`, without being an input, for kernels that launch kernels.
  [[nodiscard]] Result<ObjectCode> link(CodeType target = CodeType::cubin) const;

 private:
  explicit Linker(std::shared_ptr<const detail::LinkerState> state) noexcept
      : state_(std::move(state)) {}

  std::shared_ptr<const detail::LinkerState> state_;
};

}  // namespace safecu
