// Which members of a link's archives it needs. nvJitLink would link them all.
#pragma once

#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "compile/link_unit.hpp"

namespace safecu::detail {

/// The members that are not linked yet, and the symbols that the link has and lacks so far. Add
/// all members before taking any.
class MemberPool {
 public:
  void add_member(LinkUnit member);
  bool has_members() const { return !members_.empty(); }

  /// Notes what a unit that is being linked defines and needs.
  void note_linked(const LinkUnit& unit);

  /// Notes a symbol that the link needs, though no unit may refer to it.
  void require(std::string symbol) { needed_.push_back(std::move(symbol)); }

  /// The first member that defines a symbol which is needed and still undefined.
  std::optional<LinkUnit> take_needed();

  /// Once `take_needed` has no more: whether the link may need some all the same, because its own
  /// symbols or a member's cannot be read.
  bool may_need_more() const { return has_unread_unit_ || (is_unresolved_ && has_unread_member_); }

  /// All that are left, in their order.
  std::vector<LinkUnit> take_rest();

 private:
  std::vector<std::optional<LinkUnit>> members_;  // Empty once taken.
  std::unordered_map<std::string, std::size_t> first_definer_;
  std::unordered_set<std::string> defined_;
  std::deque<std::string> needed_;
  bool is_unresolved_ = false;
  bool has_unread_unit_ = false;
  bool has_unread_member_ = false;
};

}  // namespace safecu::detail
