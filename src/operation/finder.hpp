// The buffers that arguments point into without being given as buffers.
#pragma once

#include "memory/address_index.hpp"
#include "operation/operation.hpp"

namespace safecu::detail {

/// Calls `visit(Allocation&, word)` for each address in `arg`, which lies at `offset` in the
/// argument block. The index is locked from the first until `reader` goes.
template <class Visit>
[[gnu::always_inline]] inline void for_each_find(AddressIndex::Reader& reader, const Arg& arg,
                                                 std::size_t offset, Visit visit) {
  if (arg.extent != 0) return;
  for_each_likely_address(arg.data, arg.size, offset, [&](std::uint64_t word, std::size_t /*at*/) {
    if (Allocation* found = reader.find(word)) visit(*found, word);
  });
}

/// Whether each buffer that the arguments point into is known to the stream already.
bool finds_are_ready(const Layout& layout, const Timeline& timeline, std::span<const Arg> args);

/// Gives operations an access for each address that points into a buffer. The address may be a
/// coincidence, and another thread may drop that buffer, so this holds each until `release`.
class Finder {
 public:
  /// `graph` is 0 on a stream. The memory of other graphs is not found.
  explicit Finder(std::uint64_t graph) : graph_(graph) {}
  Finder(const Finder&) = delete;
  Finder& operator=(const Finder&) = delete;
  ~Finder() { release(); }

  /// Searches the words of a launch's arguments that overlap the bytes from `first` to `end`.
  void search_launch(Operation& operation, std::size_t first = 0, std::size_t end = SIZE_MAX);
  /// Adds an access to the part of a buffer that a copy or fill of other code's touches.
  void search_range(Operation& operation, AddressRange range, bool writes);
  /// Makes `operation` stand for raw work with those arguments.
  void declare_raw_work(Operation& operation, std::span<const Arg> args);

  /// Holds a resource that the caller, or the index's lock, keeps alive.
  void hold(Resource& resource) {
    resource.add_ref();
    held_.push_back(&resource);
  }
  void hold_found(Allocation& found) {
    AddressIndex::Reader::add_ref(found);
    held_.push_back(&found);
  }
  /// One for each access that it has added, and each call of those two.
  std::span<Resource* const> held() const { return held_; }
  /// No lock may be held, unless something else has taken them over. It keeps its memory.
  void release() noexcept;

  bool may_use(const Allocation& found) const {
    return found.graph() == 0 || found.graph() == graph_;
  }

 private:
  const std::uint64_t graph_;
  InlineVector<Resource*, 32> held_;
};

}  // namespace safecu::detail
