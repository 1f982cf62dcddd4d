// The checks that copies and fills share between streams and graphs.
#pragma once

#include "memory/allocation.hpp"

namespace safecu::detail {

/// Fails unless `source` can be copied to `target` by work in `graph`, which is 0 on a stream.
[[nodiscard]] Result<void> check_copy(const Bytes& target, const Bytes& source, std::size_t element,
                                      std::uint64_t graph);

/// The shortest run of bytes that a value repeats, in units that the driver can set.
struct Pattern {
  Pattern(const Bytes& target, const void* value, std::size_t element);

  /// Unit `index` of the run.
  unsigned unit(std::size_t index) const;

  const std::byte* bytes;
  std::size_t period;         ///< The run's length in bytes.
  std::size_t unit_size = 4;  ///< 1, 2 or 4. One call fills the target if this is the whole period.
};

}  // namespace safecu::detail
