// Reading and replacing whole files.
#pragma once

#include <filesystem>
#include <optional>
#include <safecu/core/result.hpp>
#include <string>
#include <string_view>

namespace safecu::detail {

/// How the name of the file begins that `replace_file` writes first, in the same folder.
inline constexpr std::string_view unfinished_prefix = ".safecu-";

/// A reader sees the old file or the new one, never a part. Fails with `io_error`.
[[nodiscard]] Result<void> replace_file(const std::filesystem::path& path,
                                        std::string_view contents);

/// Nothing, unless it is a regular file of at most `most` bytes that can be read.
std::optional<std::string> contents_of_file(const std::filesystem::path& path, std::size_t most);

}  // namespace safecu::detail
