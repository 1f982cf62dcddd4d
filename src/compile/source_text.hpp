// CUDA C++ as editors save it, turned into what NVRTC reads.
#pragma once

#include <safecu/core/result.hpp>
#include <string>
#include <string_view>

namespace safecu::detail {

struct SourceText {
  std::string text;
  /// Empty, or a line for the log where the text can be read in two ways.
  std::string note;
};

/// Mends the encoding, the line ends and byte order marks. `what` names the text in messages. Fails
/// with `invalid_argument` for a NUL inside it.
[[nodiscard]] Result<SourceText> read_source(std::string_view raw, std::string_view what);

}  // namespace safecu::detail
