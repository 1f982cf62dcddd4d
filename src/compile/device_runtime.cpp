#include "compile/device_runtime.hpp"

#include <algorithm>

#include "compile/toolkit.hpp"

namespace safecu::detail {

bool needs_device_runtime(std::span<const ImageSymbol> unresolved) {
  return std::ranges::any_of(unresolved, [](const ImageSymbol& symbol) {
    return symbol.name.starts_with("__cuda") || symbol.name.starts_with("cuda");
  });
}

bool misses_device_runtime(std::string_view log) {
  return log.find("'__cuda") != std::string_view::npos ||
         log.find("'cuda") != std::string_view::npos;
}

Result<ObjectCode> read_device_runtime(const NvJitLink& nvjitlink) {
  return ObjectCode::from_file(SAFECU_TRY(toolkit_archive("libcudadevrt.a", nvjitlink.folder)));
}

}  // namespace safecu::detail
