// Telling the user's hooks. No lock may be held. See also `report_drop_error`.
#pragma once

#include <memory>
#include <safecu/core/macros.hpp>
#include <string>

namespace safecu {

class GraphNode;

namespace detail {

// NOLINTNEXTLINE(readability-redundant-declaration): its public header is of a later layer.
SAFECU_API void set_race_hook(std::shared_ptr<void> hook,
                              void (*call)(void*, const GraphNode* pair, const std::string&));

/// `pair` points to two nodes, or is null for work on streams.
void report_race(const GraphNode* pair, const std::string& description) noexcept;

}  // namespace detail
}  // namespace safecu
