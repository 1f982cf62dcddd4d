#include "compile/device_runtime.hpp"

#include <algorithm>

#include "compile/toolkit.hpp"

namespace safecu::detail {
namespace {

bool starts_as_runtime_symbol(std::string_view text) {
  return text.starts_with("__cuda") || text.starts_with("cuda");
}

}  // namespace

bool needs_device_runtime(std::span<const ImageSymbol> unresolved) {
  return std::ranges::any_of(unresolved, starts_as_runtime_symbol, &ImageSymbol::name);
}

bool misses_device_runtime(std::string_view log) {
  for (const std::string_view lead : {"Unresolved extern function '", "Undefined reference to '"}) {
    for (auto at = log.find(lead); at != std::string_view::npos; at = log.find(lead, at + 1)) {
      if (starts_as_runtime_symbol(log.substr(at + lead.size()))) return true;
    }
  }
  return false;
}

Result<ObjectCode> read_device_runtime(const NvJitLink& nvjitlink) {
  return ObjectCode::from_file(SAFECU_TRY(toolkit_archive("libcudadevrt.a", nvjitlink.folder)));
}

}  // namespace safecu::detail
