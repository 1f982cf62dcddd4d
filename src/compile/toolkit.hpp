// Finding the toolkit's libraries and headers at run time.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <safecu/core/result.hpp>
#include <string_view>
#include <vector>

namespace safecu::detail {

/// A function to look up, and the function pointer that receives it.
struct Import {
  const char* name;
  void* slot;
};

/// Opens lib<stem>.so.12 or .13 for good, fills `imports` and returns the library's folder. The
/// environment variable `variable` can name the one file to try. Fails with `no_compiler`.
[[nodiscard]] Result<std::filesystem::path> open_toolkit_library(
    std::string_view stem, const char* variable, std::initializer_list<Import> imports);

/// The folders with CUDA's own headers, if any: those beside the libraries in `library_folder`,
/// else those of the first toolkit found.
std::vector<std::filesystem::path> toolkit_include_folders(
    const std::filesystem::path& library_folder);

/// A static library of the toolkit: the one beside the libraries in `library_folder`, else that of
/// the first toolkit found. Fails with `no_compiler`.
[[nodiscard]] Result<std::filesystem::path> toolkit_archive(
    std::string_view name, const std::filesystem::path& library_folder);

}  // namespace safecu::detail
