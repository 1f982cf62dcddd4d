/// \file
/// The GPU architecture to compile or link for.
#pragma once

#include <safecu/device/device.hpp>
#include <string>
#include <utility>

namespace safecu {

/// What an `arch` option takes: a `Device`, a `ComputeCapability` or a name such as "sm_90a".
class SAFECU_API Architecture {
 public:
  /// That of the device of the thread's current context, else of device 0, at the time when the
  /// `Program` or `Linker` is created. Only this choice needs a driver.
  Architecture() = default;

  /// That of `device`.
  Architecture(const Device& device);

  /// {9, 0} is "sm_90".
  Architecture(ComputeCapability capability);

  /// The compiler's own name: "sm_90", "sm_90a", or "compute_90" where no cubin is wanted.
  Architecture(std::string name) : name_(std::move(name)) {}

  /// The same from a literal. Null is the default.
  Architecture(const char* name) : name_(name != nullptr ? name : "") {}

  /// The compiler's name for it, or "" for the default.
  const std::string& name() const noexcept { return name_; }

 private:
  std::string name_;
};

}  // namespace safecu
