// The state behind MemoryPool.
#pragma once

#include "resource/context.hpp"

namespace safecu::detail {

class PoolState final : public Resource {
 public:
  /// Borrows `pool`.
  PoolState(Ref<Context> context, CUmemoryPool pool);
  /// Owns `pool`, which came from obtain_pool.
  PoolState(Ref<Context> context, CUmemoryPool pool, std::size_t max_size);

  /// The pools that safecu made on that device and has not released.
  static std::vector<Ref<PoolState>> owned_on(int ordinal);

  const CUmemoryPool native;
  const bool owned;
  std::atomic<std::uint64_t> open_to{0};  ///< A bit for each device that was given access.
  std::atomic<bool> exposed{false};       ///< The user has had `native`, and may have changed it.

 private:
  ~PoolState() override;
  CUresult release() noexcept override;
  void forget(Timeline& timeline) noexcept override;

  const std::size_t max_size_ = 0;
};

}  // namespace safecu::detail
