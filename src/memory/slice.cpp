#include <safecu/memory/slice.hpp>

#include "memory/allocation.hpp"

namespace safecu::detail {

Result<Bytes> Bytes::slice(std::size_t offset, std::size_t count, std::size_t element) const {
  SAFECU_TRY(state_of(*this));
  const std::size_t have = size / element;
  if (offset > have || count > have - offset) {
    return fail(Errc::out_of_range, "slice of ", count, " elements at ", offset, ": the buffer",
                name_of(allocation), " has ", have);
  }
  return Bytes{allocation, count == 0 ? 0 : address + offset * element, count * element};
}

Result<Bytes> Bytes::cast(std::size_t element, std::size_t alignment) const {
  SAFECU_TRY(state_of(*this));
  if (size % element != 0) {
    return fail(Errc::invalid_argument, "viewing ", size, " bytes",
                name_of(allocation, " of buffer "), " as elements of ", element,
                " bytes: ", size % element, " are left over");
  }
  if (address % alignment != 0) {
    return fail(Errc::invalid_argument, "viewing a slice", name_of(allocation, " of buffer "),
                " as elements aligned to ", alignment, " bytes: it starts ", address % alignment,
                " past such a boundary");
  }
  return *this;
}

CUdeviceptr Bytes::hand_out() const noexcept {
  if (!allocation) return 0;
  allocation->add_to_index();
  return address;
}

Result<void> Bytes::set_name(std::string_view name) const {
  return during(SAFECU_TRY(state_of(*this))->set_name(name), "naming a buffer");
}

}  // namespace safecu::detail
