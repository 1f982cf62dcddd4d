// Loads and launches patch_kernel.cu, which applies a step's changes on the GPU.
#pragma once

#include <array>
#include <span>

#include "executable/patch.hpp"
#include "resource/context.hpp"

namespace safecu::detail {

/// The kernel, loaded in one context.
class PatchKernel final : public Attachment {
 public:
  /// Loads it on first use, which waits for running kernels. It needs a relaxed scope.
  [[nodiscard]] static Result<PatchKernel*> of(Context& context);

  /// The most patches that one launch can carry in its parameters.
  std::size_t capacity() const { return patch_capacities[entry_count_ - 1]; }

  /// Where one executable's launches store a failure, as token << 32 | a cudaError_t. The token
  /// tells it from that of an earlier user of the word, whose kernels may still be running.
  struct Channel {
    std::uint64_t* status = nullptr;
    std::uint32_t token = 0;

    /// The failure of one of this channel's launches, if there has been one.
    std::optional<Status> failure() const;
  };

  /// Fails with `not_supported` if all are taken.
  [[nodiscard]] Result<Channel> open_channel();
  void close_channel(const Channel& channel);

  /// Queues patches that are copied now. `capacity()` of them must be readable at `patches.data()`.
  [[nodiscard]] CUresult launch_inline(std::span<const Patch> patches, Channel channel,
                                       CUstream stream) const;
  /// Queues patches that the GPU reads from pinned memory when the kernel runs.
  [[nodiscard]] CUresult launch_pinned(std::span<const Patch> patches, Channel channel,
                                       CUstream stream) const;

  CUresult release() noexcept override;
  std::optional<Status> take_failure() override;

 private:
  static Result<std::unique_ptr<Attachment>> load(const Context& context);
  Result<void> set_up(const Context& context);
  CUresult launch(std::size_t entry, const Patch* pinned, const Patch* carried, std::size_t count,
                  Channel channel, CUstream stream) const;

  CUlibrary library_ = nullptr;
  std::array<CUfunction, patch_capacities.size()> entries_{};
  std::size_t entry_count_ = 0;
  std::uint64_t* status_ = nullptr;  // A pinned word for each channel.

  std::mutex mutex_;
  std::vector<std::uint64_t> reported_;  // For each word that has been in use.
  std::vector<std::uint64_t*> free_words_;
  std::uint32_t last_token_ = 0;
};

}  // namespace safecu::detail
