// Keeping a buffer alive while a node's arguments still point into it.
#pragma once

#include "graph/content.hpp"

namespace safecu::detail {

/// The holds that an update takes off nodes. A struct passes its pointers as plain bytes, so the
/// new arguments may still name those buffers, in the same place or another.
class ReplacedHolds {
 public:
  /// Writes to `content`'s arguments, and takes the holds whose addresses that overwrites.
  void write(Content& content, const ArgWrite& write);
  /// Shares all the holds of a node that is being replaced.
  void add_all(const Content& old);
  /// Shares only those that are in fields.
  void add_fields(const Content& old);

  /// Gives `content` a hold for each place where it names one of the buffers.
  void pass_on(Content& content);

  /// Calls `visit(Resource&)` on each, and forgets it. The memory is used again.
  template <class Visit>
  void clear(Visit visit) {
    for (const Entry& entry : entries_) visit(*entry.resource);
    entries_.clear();
  }
  void clear() { entries_.clear(); }

 private:
  struct Entry {
    AddressRange range;
    std::uint32_t offset;
    Ref<Resource> resource;
  };

  void add(const Content& old, Hold held);
  const Entry* find(std::uint64_t address) const;

  std::vector<Entry> entries_;
  bool sorted_ = true;
};

}  // namespace safecu::detail
