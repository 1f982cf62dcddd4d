#include "replay/scratch.hpp"

#include <bit>

#include "resource/registry.hpp"

namespace safecu::detail {
namespace {

constexpr std::size_t block_granule = 2 << 20;

std::size_t round_up(std::size_t size, std::size_t step) { return (size + step - 1) / step * step; }

/// There are 16 sizes to each power of two, so that one which creeps up fits the same placement for
/// many steps.
std::size_t room_for(std::size_t size) {
  return round_up(size, std::max<std::size_t>(std::bit_floor(size) / 16, 512));
}

}  // namespace

/// It counts as allocated at its place in the step, so another stream that uses it waits for the
/// work that had its memory before.
class Scratch::Temporary final : public Allocation {
 public:
  Temporary(Scratch& scratch, std::uint32_t lease, Allocation& block, const Memory& memory)
      : Allocation(*scratch.timeline_, memory), scratch_(&scratch), block_(block), lease_(lease) {}

  bool owns_addresses() const override { return true; }
  bool is_scratch() const override { return true; }
  std::uint64_t identity() override { return block_.identity(); }
  bool reachable_from(const Context& other) const override { return block_.reachable_from(other); }

 private:
  CUresult release() noexcept override {
    scratch_->give_back(lease_, nullptr);
    return CUDA_SUCCESS;
  }
  bool release_in_order(Timeline& timeline) noexcept override {
    return scratch_->give_back(lease_, &timeline);
  }

  Scratch* const scratch_;  // The lease holds these two.
  Allocation& block_;
  const std::uint32_t lease_;
};

Scratch::Scratch(Ref<Context> context, const Limits& limits)
    : context_(std::move(context)), limits_(limits) {
  registry<IdleMemory>().add(*this);
}

Scratch::~Scratch() { registry<IdleMemory>().remove(*this); }

template <class Goes>
Scratch::Blocks Scratch::retire(Goes goes) {
  Blocks retired;
  for (Ref<Block>& block : blocks_) {
    if (!goes(*block)) continue;
    block->is_retired = true;
    free_.remove_block(block.get());
    if (main_ == block.get()) main_ = nullptr;
    if (block->used != 0) block->add_ref();
    retired.push_back(std::move(block));
  }
  std::erase_if(blocks_, [](const Ref<Block>& block) { return !block; });
  return retired;
}

void Scratch::begin_step(Timeline& timeline) {
  const std::lock_guard guard(lock_);
  timeline_ = &timeline;
}

Result<void> Scratch::add_block(const Stream& stream, std::size_t size, bool is_main) {
  const Bytes memory =
      SAFECU_TRY(allocate_from_pool(stream, nullptr, round_up(size, block_granule), 1));
  const std::lock_guard guard(lock_);
  Block& block = *blocks_.emplace_back(make_ref<Block>(memory.allocation));
  free_.add({{memory.address, memory.size}, &block});
  if (is_main) main_ = &block;
  return {};
}

// Temporaries that grow through a step would leave a block of each size behind.
Result<void> Scratch::grow(const Stream& stream, std::size_t size) {
  constexpr std::size_t least_worth_a_split = 64 << 20;
  std::unique_lock guard(lock_);
  has_grown_ = true;
  std::size_t idle = 0;
  for (const Ref<Block>& block : blocks_)
    idle += block->used == 0 ? block->memory->memory().size : 0;
  Blocks retired;
  if (idle >= std::max(size / 4, least_worth_a_split)) {
    retired = retire([](const Block& block) { return block.used == 0; });
  }
  guard.unlock();
  if (!retired.empty()) {
    retired.clear();
    SAFECU_TRY(split_own_body("the growth of its scratch memory"));
  }
  return add_block(stream, size, false);
}

std::optional<Bytes> Scratch::try_lease(const Forecast::Advice& advice, std::size_t room,
                                        std::size_t size) {
  std::optional<FreeRanges::Part> part;
  if (advice.offset && main_ != nullptr) {
    part = free_.take({main_->memory->memory().address + *advice.offset, room});
  }
  if (!part) part = free_.take_best(room);
  if (!part) return std::nullopt;

  auto& block = *static_cast<Block*>(part->block);
  block.used += room;
  used_ += room;
  ++alive_;
  ++temporaries_;
  block.memory->note_use(*timeline_);
  if (unused_leases_.empty()) {
    unused_leases_.push_back(static_cast<std::uint32_t>(leases_.size()));
    leases_.emplace_back();
  }
  const std::uint32_t lease = unused_leases_.back();
  unused_leases_.pop_back();
  leases_[lease] = {&block, part->range, step_, advice.index};
  const Allocation::Memory memory{part->range.first, size, block.memory->memory().kind};
  return Bytes{Ref<Allocation>::adopt(new Temporary(*this, lease, *block.memory, memory)),
               memory.address, size};
}

// A buffer from the pool is freed only once the work before its drop has been sent.
Result<Bytes> Scratch::allocate_beyond_limit(const Stream& stream, std::size_t size) {
  if (std::exchange(has_exceeded_limit_, true)) {
    SAFECU_TRY(split_own_body("temporaries of more than an eighth of the device's memory"));
  }
  return allocate_from_pool(stream, nullptr, size, 1);
}

Result<Bytes> Scratch::allocate(const Stream& stream, std::size_t size) {
  const std::size_t room = room_for(size);
  std::unique_lock guard(lock_);
  if (used_ + room > limits_.most_used) [[unlikely]] {
    guard.unlock();
    return allocate_beyond_limit(stream, size);
  }
  const Forecast::Advice advice = forecast_.allocating(room);
  if (!advice.escapes) {
    if (std::optional<Bytes> leased = try_lease(advice, room, size)) [[likely]]
      return std::move(*leased);
    guard.unlock();
    const Result<void> grown = grow(stream, room);
    guard.lock();
    if (std::optional<Bytes> leased = try_lease(advice, room, size)) return std::move(*leased);
    // The pool may still have the exact size, and otherwise its failure has the user's numbers.
    if (!grown && grown.error().code() != Errc::out_of_memory) return Failure(grown.error());
  }
  guard.unlock();
  Bytes own = SAFECU_TRY(allocate_from_pool(stream, nullptr, size, 1));
  if (advice.escapes) from_pool_.emplace_back(advice.index, own.allocation);
  return own;
}

Ref<Scratch::Block> Scratch::end_lease(std::uint32_t lease) {
  const Lease& ended = leases_[lease];
  ended.block->used -= ended.range.size;
  used_ -= ended.range.size;
  if (!ended.block->is_retired) free_.add({ended.range, ended.block});
  if (ended.step == step_) {
    forecast_.freed(ended.index);
    --alive_;
  }
  unused_leases_.push_back(lease);
  return Ref<Block>::adopt(ended.block->is_retired && ended.block->used == 0 ? ended.block
                                                                             : nullptr);
}

bool Scratch::give_back(std::uint32_t lease, const Timeline* in_order_on) noexcept {
  Ref<Scratch> self;
  Ref<Block> block;
  const std::lock_guard guard(lock_);
  if (in_order_on != nullptr && in_order_on != timeline_) return false;
  if (--temporaries_ == 0) self = std::move(kept_for_temporaries_);
  if (in_order_on != nullptr) leases_[lease].block->memory->note_use(*timeline_);
  if (limits_.most_resting == 0 || timeline_ == nullptr || leases_[lease].step != step_) {
    block = end_lease(lease);
    return true;
  }
  resting_.push_back(lease);
  resting_bytes_ += leases_[lease].range.size;
  while (resting_bytes_ > limits_.most_resting) {
    const std::uint32_t oldest = resting_[first_resting_++];
    resting_bytes_ -= leases_[oldest].range.size;
    end_lease(oldest);  // A block with a lease of this step's is not retired.
  }
  return true;
}

void Scratch::end_step(const Stream& stream) {
  Blocks retired;
  std::unique_lock guard(lock_);
  for (const std::uint32_t lease : std::span(resting_).subspan(first_resting_)) end_lease(lease);
  resting_.clear();
  first_resting_ = resting_bytes_ = 0;
  bool went_well = !std::exchange(has_grown_, false) && alive_ == 0;
  for (const auto& [index, buffer] : from_pool_) {
    if (buffer->has_other_refs()) continue;
    forecast_.freed_at_once(index);
    went_well = false;
  }
  timeline_ = nullptr;
  alive_ = 0;
  ++step_;
  has_exceeded_limit_ = false;
  if (std::exchange(has_run_short_, false)) {  // So that the next step takes only what it needs.
    forecast_ = {};
    retired = retire([](const Block& /*block*/) { return true; });
    went_well = true;
  }
  const bool has_learnt = forecast_.end_step(went_well);
  const std::size_t wanted = forecast_.bytes();
  const bool needs_main =
      !went_well && wanted > (main_ != nullptr ? main_->memory->memory().size : 0);
  if (has_learnt || needs_main) {
    retired = retire([&](const Block& block) { return needs_main || &block != main_; });
  }
  guard.unlock();
  from_pool_.clear();
  retired.clear();
  // Without it, the next step takes extra blocks again, and reports any failure.
  if (needs_main) static_cast<void>(add_block(stream, wanted, true));
}

std::size_t Scratch::bytes() const {
  const std::lock_guard guard(lock_);
  std::size_t sum = 0;
  for (const Ref<Block>& block : blocks_) sum += block->memory->memory().size;
  return sum;
}

void Scratch::drop_idle(const Context& context) {
  if (context.ordinal() != context_->ordinal()) return;
  Blocks retired;
  const std::lock_guard guard(lock_);
  retired = retire([](const Block& block) { return block.used == 0; });
  has_run_short_ = timeline_ != nullptr;
}

void Scratch::close() {
  Blocks retired;
  const std::lock_guard guard(lock_);
  if (temporaries_ != 0) kept_for_temporaries_ = Ref<Scratch>::share(this);
  retired = retire([](const Block& /*block*/) { return true; });
}

}  // namespace safecu::detail
