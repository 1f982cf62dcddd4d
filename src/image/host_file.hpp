// Finding the device code in what a host compiler, linker or ar made.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "image/formats.hpp"

namespace safecu::detail {

enum class HostKind {
  object,
  program,  ///< An executable or a shared library.
  archive,
};

/// Nothing for any other bytes, such as a cubin.
std::optional<HostKind> host_kind(ByteView bytes);

/// Where an image lies in a file. It is a view of the file's bytes, and has not been checked.
struct EmbeddedImage {
  /// Its member of an archive, or empty.
  std::string_view member;
  /// From the start of the file.
  std::size_t offset = 0;
  /// Whether it lies where relocatable code does.
  bool for_linking = false;
  /// Or why the member, or this stretch of a section, cannot be read.
  Result<ByteView> bytes;

  /// "member a.o" or "the image at byte 4096", for messages.
  std::string label() const;
};

/// The fatbins in a file's data, and the members of an archive that are cubins or fatbins
/// themselves, in the file's order. `bytes` has a `host_kind`. Fails with `invalid_image` if there
/// are none, or if the file's own tables are damaged. It copies and unpacks nothing.
[[nodiscard]] Result<std::vector<EmbeddedImage>> find_embedded_images(ByteView bytes);

}  // namespace safecu::detail
