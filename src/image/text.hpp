// Text as editors and shells save it, for PTX and CUDA C++ alike.
#pragma once

#include <safecu/core/result.hpp>
#include <string>
#include <string_view>

namespace safecu::detail {

/// UTF-16 and UTF-32 become UTF-8, and other text keeps its bytes. The NULs of a C string or of
/// padding, and DOS's end-of-file mark, are dropped from its end.
[[nodiscard]] Result<std::string> decode_text(std::string_view raw);

}  // namespace safecu::detail
