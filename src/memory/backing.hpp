// What differs between kinds of memory.
#pragma once

#include "memory/allocation.hpp"
#include "memory/usage.hpp"

namespace safecu::detail {

/// How an allocation's memory is freed, and who can reach it. To add a kind of memory, derive a
/// final class from this and pass one to `make_allocation`.
///
/// The defaults describe memory that safecu does not free and that every context can use.
class Backing {
 public:
  /// Whether kernels in `other`, which is not the allocation's own context, can use it.
  virtual bool reachable_from(const Allocation& /*allocation*/, const Context& /*other*/) const {
    return true;
  }
  /// Whether the host can read and write it.
  virtual bool host_visible() const { return false; }
  /// See `Allocation::owns_addresses`.
  virtual bool owns_addresses() const { return true; }
  virtual Allocation::Source source() const { return {}; }
  /// Where `memory_report` counts it.
  virtual CountedAs counted_as() const { return CountedAs::nothing; }

  /// Frees it once no work uses it. The rules of `Resource::release` apply.
  virtual CUresult free(const Allocation& /*allocation*/) noexcept { return CUDA_SUCCESS; }
  /// Whether `free` waits for unrelated kernels.
  virtual Blocking blocking() const noexcept { return Blocking::no; }
  /// Queues the free on `timeline`, the only stream that may still be using it. After false, the
  /// drop path waits for that stream and calls `free`.
  virtual bool free_in_order(const Allocation& /*allocation*/, Timeline& /*timeline*/) noexcept {
    return false;
  }

 protected:
  ~Backing() = default;
};

/// An allocation with its backing inside it, so that the backing costs neither a heap allocation
/// nor a second virtual call.
template <std::derived_from<Backing> Kind>
class BackedAllocation final : public Allocation {
 public:
  /// `where` is what the base class is constructed with.
  template <class... Where>
  explicit BackedAllocation(Kind backing, Where&&... where)
      : Allocation(std::forward<Where>(where)...), backing_(std::move(backing)) {
    if (backing_.host_visible()) set_host_visible();
    count(1);
  }

  bool reachable_from(const Context& other) const override {
    return memory().address == 0 || other.id() == context()->id() ||
           backing_.reachable_from(*this, other);
  }

  bool owns_addresses() const override { return backing_.owns_addresses(); }
  Source source() const override { return backing_.source(); }

 private:
  ~BackedAllocation() override { count(-1); }

  CUresult release() noexcept override { return backing_.free(*this); }
  Blocking blocking() const noexcept override { return backing_.blocking(); }
  bool release_in_order(Timeline& timeline) noexcept override {
    return backing_.free_in_order(*this, timeline);
  }

  [[gnu::always_inline]] void count(int sign) const {
    const CountedAs as = backing_.counted_as();
    if (as == CountedAs::nothing) return;
    ThreadCounters::of_this_thread().count(context()->ordinal(), as, memory().size, sign);
  }

  Kind backing_;
};

/// Memory that is ready for any stream. `keeper`, if there is one, stays until it is freed.
template <class Kind>
Ref<Allocation> make_allocation(Kind backing, Ref<Context> context,
                                const Allocation::Memory& memory, Ref<Resource> keeper = {}) {
  return Ref<Allocation>::adopt(new BackedAllocation<Kind>(std::move(backing), std::move(context),
                                                           memory, std::move(keeper)));
}

/// Memory whose allocation has just been queued on `timeline`.
template <class Kind>
Ref<Allocation> make_allocation(Kind backing, Timeline& timeline,
                                const Allocation::Memory& memory) {
  return Ref<Allocation>::adopt(new BackedAllocation<Kind>(std::move(backing), timeline, memory));
}

template <class Kind>
Ref<Allocation> make_allocation(Kind backing, Timeline& timeline, const Allocation::Memory& memory,
                                Ref<Resource> keeper) {
  return Ref<Allocation>::adopt(
      new BackedAllocation<Kind>(std::move(backing), timeline, memory, std::move(keeper)));
}

/// Fails with `not_supported` unless the device has `attribute`, whose value is `supported`.
[[nodiscard]] inline Result<void> require_attribute(int supported, const char* attribute) {
  if (supported != 0) return {};
  return fail(Errc::not_supported, "it needs ", attribute, ", which the device lacks");
}

}  // namespace safecu::detail
