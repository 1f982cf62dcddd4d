#include "compile/flags.hpp"

#include "core/fail.hpp"
#include "driver/api.hpp"
#include "driver/check.hpp"

namespace safecu {

Architecture::Architecture(const Device& device) : Architecture(device.compute_capability()) {}

Architecture::Architecture(ComputeCapability capability)
    : name_(detail::text("sm_", capability.major, capability.minor)) {}

namespace detail {
namespace {

/// nvJitLink ends the process on a name such as "sm_7".
bool is_well_formed(std::string_view name) {
  if (!name.starts_with("sm_") && !name.starts_with("compute_")) return false;
  name.remove_prefix(name.find('_') + 1);
  if (name.ends_with('a') || name.ends_with('f')) name.remove_suffix(1);
  return (name.size() == 2 || name.size() == 3) && name[0] != '0' &&
         name.find_first_not_of("0123456789") == std::string_view::npos;
}

/// It asks the driver directly, since opening a `Device` would create a context.
Result<ComputeCapability> default_capability() {
  SAFECU_TRY(open_driver());
  CUdevice device = 0;
  if (api().CtxGetDevice(&device) != CUDA_SUCCESS) device = 0;
  ComputeCapability capability;
  for (const auto& [out, attribute] :
       {std::pair(&capability.major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
        std::pair(&capability.minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)}) {
    SAFECU_TRY(check(api().DeviceGetAttribute(out, attribute, device), "cuDeviceGetAttribute"));
  }
  return capability;
}

}  // namespace

void Flags::add(std::string_view flag, bool on) {
  if (on) flags_.emplace_back(flag);
}

void Flags::add(std::string_view prefix, std::optional<int> value) {
  if (value) flags_.push_back(text(prefix, *value));
}

void Flags::add(std::string_view prefix, std::optional<bool> value, const char* yes,
                const char* no) {
  if (value) add_value(prefix, *value ? yes : no);
}

void Flags::add(std::string_view prefix, const std::vector<std::string>& values) {
  for (const std::string& value : values) add_value(prefix, value);
}

void Flags::add_value(std::string_view prefix, std::string_view value) {
  if (!value.empty()) flags_.push_back(text(prefix, value));
}

Result<void> Flags::check() const {
  for (const std::string& flag : flags_) SAFECU_TRY(check_no_nul(flag, "an option"));
  return {};
}

std::vector<const char*> Flags::pointers() const {
  std::vector<const char*> out;
  out.reserve(flags_.size());
  for (const std::string& flag : flags_) out.push_back(flag.c_str());
  return out;
}

Result<void> check_no_nul(std::string_view value, std::string_view what) {
  const std::size_t at = value.find('\0');
  if (at == std::string_view::npos) return {};
  return fail(Errc::invalid_argument, what, " has a NUL character at offset ", at);
}

Result<std::string> architecture_name(const Architecture& architecture) {
  const std::string& name = architecture.name();
  if (is_well_formed(name)) return name;
  if (!name.empty()) {
    return fail(Errc::invalid_argument, "the architecture \"", name,
                "\" is not of the form sm_90, sm_90a or compute_90");
  }
  const ComputeCapability capability =
      SAFECU_TRY(during(default_capability(), "no arch was given, and there is no GPU to ask"));
  return Architecture(capability).name();
}

Result<void> check_real_architecture(std::string_view name) {
  constexpr std::string_view prefix = "compute_";
  if (!name.starts_with(prefix)) return {};
  return fail(Errc::invalid_argument, "a cubin needs a real architecture, such as sm_",
              name.substr(prefix.size()), ", and ", name, " is a virtual one");
}

}  // namespace detail
}  // namespace safecu
