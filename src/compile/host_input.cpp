#include "compile/host_input.hpp"

namespace safecu::detail {

bool is_host_input(ByteView bytes) {
  if (bytes.size() > max_image_bytes) return false;
  const std::optional<HostKind> kind = host_kind(bytes);
  return kind == HostKind::object || kind == HostKind::archive;
}

Result<HostInput> check_host_input(ByteView bytes) {
  const std::vector<EmbeddedImage> found = SAFECU_TRY(find_embedded_images(bytes));
  HostInput input;
  for (const EmbeddedImage& each : found) {
    if (each.for_linking) {
      Image image = SAFECU_TRY(during(each.bytes.and_then(check_image), each.label()));
      input.images.push_back({each.member, std::move(image)});
    } else if (!each.member.empty()) {
      input.finished_members.push_back(each.member);
    }
  }
  if (!input.images.empty()) return input;
  return bad_image("it is ",
                   host_kind(bytes) == HostKind::archive ? "an archive" : "a host object file",
                   " with no relocatable device code; build it with nvcc -dc or -rdc=true");
}

}  // namespace safecu::detail
