// The files that a compile may read, which NVRTC does not tell.
#pragma once

#include <optional>
#include <safecu/compile/program.hpp>

namespace safecu::detail {

/// What a compile starts from.
struct IncludeRoots {
  const std::string& name;
  const std::string& source;
  const std::vector<ProgramHeader>& headers;
  const std::vector<std::string>& flags;
  const std::vector<std::filesystem::path>& toolkit_folders;
};

/// A text that changes whenever one of those files does, or appears, or goes. It errs toward too
/// many: it follows every `#include` and `__has_include`, whatever the conditions around it, into
/// every folder that has such a file. There is none if a macro names a header outside the toolkit.
std::optional<std::string> fingerprint_of_includes(const IncludeRoots& roots);

}  // namespace safecu::detail
