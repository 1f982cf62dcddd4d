#include "debug/touch.hpp"

#include "core/fail.hpp"

namespace safecu::detail {

std::string describe_race(const Touch& first, const Touch& second) {
  const Touch& buffer = second.name.empty() ? first : second;
  const AddressRange both = first.range.overlap(second.range);
  const std::uint64_t offset = both.first - buffer.all.first;
  const auto side = [&](const Touch& touch) {
    return text(touch.who, touch.writes ? " writes" : " reads", touch.how);
  };
  const std::string place = buffer.all.first < first_opaque_address
                                ? text(" at ", reinterpret_cast<const void*>(buffer.all.first))
                                : "";
  return text("race on ",
              both.size == 1 ? text("byte ", offset)
                             : text("bytes ", offset, " to ", offset + both.size - 1),
              " of buffer", buffer.name, " (", buffer.all.size, " bytes", place, "): ", side(first),
              ", and ", side(second), ", in no set order");
}

}  // namespace safecu::detail
