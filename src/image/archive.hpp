// The members of a static library, as GNU, BSD and LLVM ar write it.
#pragma once

#include <vector>

#include "image/formats.hpp"

namespace safecu::detail {

inline constexpr std::string_view archive_magic = "!<arch>\n";
inline constexpr std::string_view thin_archive_magic = "!<thin>\n";

/// Both views are of the archive's bytes.
struct ArchiveMember {
  std::string_view name;
  ByteView contents;
};

/// The files in `bytes`, which start with one of the two magic strings. The symbol index and the
/// table of long names are not among them. A thin archive fails, as it has no contents.
[[nodiscard]] Result<std::vector<ArchiveMember>> read_archive(ByteView bytes);

}  // namespace safecu::detail
