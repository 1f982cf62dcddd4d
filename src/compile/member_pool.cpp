#include "compile/member_pool.hpp"

#include <utility>

namespace safecu::detail {

void MemberPool::add_member(LinkUnit member) {
  if (member.code) {
    for (const ImageSymbol& symbol : member.code->symbols) {
      if (symbol.is_exported()) first_definer_.emplace(symbol.name, members_.size());
    }
  } else {
    has_unread_member_ = true;
  }
  members_.emplace_back(std::move(member));
}

void MemberPool::note_linked(const LinkUnit& unit) {
  if (unit.has_finished_cubin()) return;
  if (!unit.code) {
    has_unread_unit_ = true;
    return;
  }
  for (const ImageSymbol& symbol : unit.code->symbols) {
    if (symbol.is_exported()) defined_.insert(symbol.name);
    if (symbol.linkage == ImageSymbol::Linkage::undefined) require(symbol.name);
  }
}

std::optional<LinkUnit> MemberPool::take_needed() {
  for (; !needed_.empty(); needed_.pop_front()) {
    if (defined_.contains(needed_.front())) continue;
    const auto definer = first_definer_.find(needed_.front());
    if (definer != first_definer_.end() && members_[definer->second]) {
      return std::exchange(members_[definer->second], std::nullopt);
    }
    is_unresolved_ = true;
  }
  return std::nullopt;
}

std::vector<LinkUnit> MemberPool::take_rest() {
  std::vector<LinkUnit> rest;
  for (std::optional<LinkUnit>& member : members_) {
    if (member) rest.push_back(std::move(*member));
    member.reset();
  }
  return rest;
}

}  // namespace safecu::detail
