// The memory that the temporaries of a replay's steps share.
#pragma once

#include "memory/allocation.hpp"
#include "replay/forecast.hpp"
#include "resource/room.hpp"

namespace safecu::detail {

/// A temporary that only the step's stream has used is free as soon as it is dropped, because later
/// operations follow the ones that used it. One that outlives its step keeps its block allocated.
///
/// Between steps there is one main block, as large as the forecast says. A step that does not fit
/// gets extra blocks. The body's thread allocates, and any thread may drop.
class Scratch final : public IdleMemory {
 public:
  struct Limits {
    /// Beyond this many bytes in use, temporaries come from the pool. A small one can keep a whole
    /// block allocated, which must not be what makes a step run out of memory.
    std::size_t most_used;
    /// The last bytes that were dropped in a step are not used again in it.
    std::size_t most_resting;
  };

  Scratch(Ref<Context> context, const Limits& limits);

  void begin_step(Timeline& timeline);
  [[nodiscard]] Result<Bytes> allocate(const Stream& stream, std::size_t size);
  /// Comes after the step's work has been sent.
  void end_step(const Stream& stream);

  std::size_t bytes() const;
  void drop_idle(const Context& context) override;
  /// Leaves the blocks to the temporaries that live on.
  void close();

 private:
  class Temporary;

  struct Block : Shared {
    explicit Block(Ref<Allocation> all) : memory(std::move(all)) {}
    const Ref<Allocation> memory;
    std::size_t used = 0;
    bool is_retired = false;
  };
  using Blocks = std::vector<Ref<Block>>;
  /// What a temporary has taken.
  struct Lease {
    Block* block = nullptr;  // If it is retired, its last lease drops it.
    AddressRange range;
    std::uint64_t step = 0;
    std::uint32_t index = 0;
  };

  ~Scratch() override;
  Result<Bytes> allocate_beyond_limit(const Stream& stream, std::size_t size);
  Result<void> grow(const Stream& stream, std::size_t size);
  Result<void> add_block(const Stream& stream, std::size_t size, bool is_main);
  bool give_back(std::uint32_t lease, const Timeline* in_order_on) noexcept;

  // These need the lock. What they return is to be dropped after it.
  std::optional<Bytes> try_lease(const Forecast::Advice& advice, std::size_t room,
                                 std::size_t size);
  Ref<Block> end_lease(std::uint32_t lease);
  template <class Goes>
  Blocks retire(Goes goes);

  const Ref<Context> context_;
  const Limits limits_;
  bool has_exceeded_limit_ = false;  // In this step.
  /// Buffers from the pool, for the temporaries that were expected to outlive this step.
  std::vector<std::pair<std::uint32_t, Ref<Allocation>>> from_pool_;

  mutable SpinLock lock_;
  Timeline* timeline_ = nullptr;  // During a step.
  std::uint64_t step_ = 0;
  std::size_t alive_ = 0;  // The step's leases.
  std::size_t temporaries_ = 0;
  Ref<Scratch> kept_for_temporaries_;  // Itself, from `close` until the last has gone.
  std::size_t used_ = 0;
  bool has_grown_ = false;
  bool has_run_short_ = false;  // A call has run out of memory during the step.
  Forecast forecast_;
  Blocks blocks_;
  Block* main_ = nullptr;
  FreeRanges free_;
  std::vector<Lease> leases_;
  std::vector<std::uint32_t> unused_leases_;
  std::vector<std::uint32_t> resting_;  // Oldest first, from `first_resting_`.
  std::size_t first_resting_ = 0;
  std::size_t resting_bytes_ = 0;
};

}  // namespace safecu::detail
