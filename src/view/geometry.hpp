// Where the elements of a view lie.
#pragma once

#include <safecu/view/strided.hpp>

namespace safecu::detail {

/// "(4, 6)".
std::string to_text(const Dims& dims);

/// Whether no two elements of `view` are the same. It says no for some odd views that interleave
/// their dimensions.
bool has_distinct_elements(const Strided& view);

/// Whether two views with elements of one size may share a byte. It says yes if finding out would
/// take long.
bool may_overlap(const Strided& left, const Strided& right);

}  // namespace safecu::detail
