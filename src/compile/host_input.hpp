// The part of a host object or an archive that can be linked.
#pragma once

#include "image/host_file.hpp"
#include "image/image.hpp"

namespace safecu::detail {

struct HostImage {
  /// Its member of an archive, or empty. It is a view of the input.
  std::string_view member;
  Image image;
};

struct HostInput {
  /// The relocatable code, of which there is some.
  std::vector<HostImage> images;
  /// The members of an archive that have only finished code.
  std::vector<std::string_view> finished_members;
};

/// Whether `bytes` claim to be a host object or an archive, and are within the size limit.
bool is_host_input(ByteView bytes);

/// Fails with `invalid_image` if any of the input is damaged, or if none of it can be linked.
[[nodiscard]] Result<HostInput> check_host_input(ByteView bytes);

}  // namespace safecu::detail
