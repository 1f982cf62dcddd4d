// The state behind MemoryPool.
#pragma once

#include "device/owned_file.hpp"
#include "memory/pool_reuse.hpp"
#include "resource/context.hpp"

namespace safecu::detail {

class PoolState final : public Resource {
 public:
  /// Borrows `pool`.
  PoolState(Ref<Context> context, CUmemoryPool pool);
  /// Owns `pool`, which came from obtain_pool.
  PoolState(Ref<Context> context, CUmemoryPool pool, const PoolShape& shape);

  /// The pools that safecu made on that device and has not released.
  static std::vector<Ref<PoolState>> owned_on(int ordinal);

  MemoryKind kind() const { return shape_.kind; }

  /// Opens the pool's file, once and before its first buffer. It needs a relaxed scope.
  [[nodiscard]] Result<void> share();
  /// Negative unless it is shared.
  int ipc_file() const { return ipc_file_.fd(); }
  /// Tells a shared pool from all others on the machine.
  std::uint64_t ipc_id() const { return ipc_id_; }

  /// Lets the driver see the frees that `HostPoolBacking` has left on the context's pool stream.
  CUresult confirm_host_frees() const;

  const CUmemoryPool native;
  const bool owned;
  std::atomic<std::uint64_t> open_to{0};  ///< A bit for each device that was given access.
  std::atomic<bool> exposed{false};       ///< The user may have changed its settings.

 private:
  ~PoolState() override;
  CUresult release() noexcept override;
  void forget(Timeline& timeline) noexcept override;
  Blocking blocking() const noexcept override;

  const PoolShape shape_{};
  OwnedFile ipc_file_;
  std::uint64_t ipc_id_ = 0;
};

}  // namespace safecu::detail
