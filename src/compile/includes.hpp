// The files that a compile may read, which NVRTC does not tell.
#pragma once

#include <optional>
#include <safecu/compile/program.hpp>

#include "compile/file_stamps.hpp"

namespace safecu::detail {

/// What a compile starts from.
struct IncludeRoots {
  const std::string& name;
  const std::string& source;
  const std::vector<ProgramHeader>& headers;
  const std::vector<std::string>& flags;
  const std::vector<std::filesystem::path>& toolkit_folders;
};

struct IncludedFiles {
  /// It changes whenever the contents of one of the files do, or one appears or goes.
  std::string fingerprint;
  /// While they hold, so does the fingerprint.
  FileStamps stamps;
};

/// It errs toward too many: it follows every `#include` and `__has_include`, whatever the
/// conditions around it, into every folder that has such a file. There is no answer if code
/// outside the toolkit names a header through a macro.
std::optional<IncludedFiles> included_files(const IncludeRoots& roots);

}  // namespace safecu::detail
