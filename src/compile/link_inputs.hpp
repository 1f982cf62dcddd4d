// Refusing the inputs that nvJitLink gets silently wrong.
#pragma once

#include <safecu/compile/object_code.hpp>
#include <span>

namespace safecu::detail {

/// "input 1 (a.cu, a cubin for sm_80)", for messages.
std::string describe_input(std::span<const ObjectCode> inputs, std::size_t index);

/// nvJitLink 13.0 leaves out a cubin that is not relocatable. Given two definitions of a symbol in
/// PTX or cubins, it prints a line to stderr and keeps the first. It reports success for both, so
/// this fails instead: with `invalid_argument` for the first and `compile_failed` for the second.
/// A cubin for the wrong GPU is `invalid_argument` too; link_thread.hpp says what that avoids.
[[nodiscard]] Result<void> check_link_inputs(std::span<const ObjectCode> inputs,
                                             std::string_view architecture);

}  // namespace safecu::detail
