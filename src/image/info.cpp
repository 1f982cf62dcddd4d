#include "image/info.hpp"

#include <algorithm>
#include <array>
#include <charconv>

namespace safecu::detail {

ImageArchitecture ImageArchitecture::named(std::string_view name, ImageKind code) {
  ImageArchitecture architecture{code, 0, name.ends_with('a') ? "a" : ""};
  if (name.ends_with('f')) architecture.suffix = "f";
  name.remove_prefix(name.rfind('_') + 1);
  std::from_chars(name.data(), name.data() + name.size(), architecture.number);
  return architecture;
}

bool ImageArchitecture::runs_on(int device) const {
  if (suffix == "a") return number == device;
  const bool same_family = number / 10 == device / 10;
  return number <= device && (same_family || (code != ImageKind::cubin && suffix.empty()));
}

bool ImageInfo::suits(int device) const {
  return kind == ImageKind::ltoir ||
         std::ranges::any_of(architectures, [&](const auto& own) { return own.runs_on(device); });
}

bool driver_provides(std::string_view symbol) {
  constexpr std::array names = std::to_array<std::string_view>(
      {"vprintf", "vfprintf", "malloc", "free", "__assertfail", "__profile"});
  constexpr std::array prefixes = std::to_array<std::string_view>(
      {"cudaGraph", "cudaGetCurrentGraphExec", "__cuda_syscall", "__nv_reservedSMEM", ".nv."});
  // The device runtime's calls, such as cnpLaunchDevice.
  const bool is_cnp =
      symbol.size() > 3 && symbol.starts_with("cnp") && symbol[3] >= 'A' && symbol[3] <= 'Z';
  return is_cnp || std::ranges::find(names, symbol) != names.end() ||
         std::ranges::any_of(prefixes, [&](auto prefix) { return symbol.starts_with(prefix); });
}

}  // namespace safecu::detail
