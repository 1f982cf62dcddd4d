// The checks that copies share between streams and graphs.
#pragma once

#include "memory/allocation.hpp"

namespace safecu::detail {

/// Fails unless `source` can be copied to `target` by work in `graph`, which is 0 on a stream.
[[nodiscard]] Result<void> check_copy(const Bytes& target, const Bytes& source, std::size_t element,
                                      std::uint64_t graph);

}  // namespace safecu::detail
