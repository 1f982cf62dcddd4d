#include "executable/patch_kernel.hpp"

#include "resource/drop.hpp"

namespace safecu::detail {
namespace {

// PTX, which the driver compiles for whatever GPU it finds. Only sm_70's has the last entry point.
#include "executable/patch_kernel_ptx.inc"

constexpr std::size_t max_channels = 1 << 16;

std::uint64_t read_status(std::uint64_t& word) {
  return std::atomic_ref(word).load(std::memory_order_relaxed);
}

Status describe_failure(std::uint64_t failure) {
  return {Errc::driver_error,
          text("the GPU could not apply a batched update (cudaError ", failure & UINT32_MAX,
               "), so launches since then may have run with old values")};
}

std::size_t entry_count(bool large_parameters) {
  return patch_capacities.size() - (large_parameters ? 0 : 1);
}

std::string entry_name(std::size_t entry) { return text("safecu_patch_", patch_capacities[entry]); }

}  // namespace

Result<void> PatchKernel::set_up(const Context& context) {
  const bool large_parameters = context.limits().major >= 7;
  entry_count_ = entry_count(large_parameters);
  const char* ptx = large_parameters ? patch_ptx_sm_70 : patch_ptx_sm_50;
  CUlibrary library = nullptr;
  SAFECU_TRY(check(api().LibraryLoadData(&library, ptx, nullptr, nullptr, 0, nullptr, nullptr, 0)));
  library_ = library;
  for (std::size_t entry = 0; entry < entry_count_; ++entry) {
    CUkernel kernel = nullptr;
    SAFECU_TRY(check(api().LibraryGetKernel(&kernel, library_, entry_name(entry).c_str())));
    SAFECU_TRY(check(api().KernelGetFunction(&entries_[entry], kernel)));
  }
  void* status = nullptr;
  SAFECU_TRY(check(
      api().MemHostAlloc(&status, max_channels * sizeof *status_, CU_MEMHOSTALLOC_DEVICEMAP)));
  status_ = static_cast<std::uint64_t*>(status);
  return {};
}

Result<std::unique_ptr<Attachment>> PatchKernel::load(const Context& context) {
  auto kernel = std::make_unique<PatchKernel>();
  if (const Result<void> ready = kernel->set_up(context); !ready) {
    undo([&] { return kernel->release(); }, "unloading the patch kernel");
    return fail_in(ready.error(), "loading the patch kernel");
  }
  return kernel;
}

Result<PatchKernel*> PatchKernel::of(Context& context) {
  return static_cast<PatchKernel*>(SAFECU_TRY(context.attachment(load)));
}

CUresult PatchKernel::release() noexcept {
  if (status_ != nullptr) {
    if (const CUresult result = api().MemFreeHost(status_); result != CUDA_SUCCESS) return result;
    status_ = nullptr;
  }
  if (library_ != nullptr) {
    if (const CUresult result = api().LibraryUnload(library_); result != CUDA_SUCCESS)
      return result;
    library_ = nullptr;
  }
  return CUDA_SUCCESS;
}

CUresult PatchKernel::launch(std::size_t entry, const Patch* pinned, const Patch* carried,
                             std::size_t count, Channel channel, CUstream stream) const {
  constexpr unsigned block = 128;
  auto threads = static_cast<unsigned>(count);
  std::array<void*, 5> params{&pinned, &channel.status, &threads, &channel.token,
                              const_cast<Patch*>(carried)};
  return api().LaunchKernel(entries_[entry], (threads + block - 1) / block, 1, 1, block, 1, 1, 0,
                            stream, params.data(), nullptr);
}

CUresult PatchKernel::launch_inline(std::span<const Patch> patches, Channel channel,
                                    CUstream stream) const {
  std::size_t entry = 0;
  while (patch_capacities[entry] < patches.size()) ++entry;
  return launch(entry, nullptr, patches.data(), patches.size(), channel, stream);
}

CUresult PatchKernel::launch_pinned(std::span<const Patch> patches, Channel channel,
                                    CUstream stream) const {
  return launch(0, patches.data(), patches.data(), patches.size(), channel, stream);
}

Result<PatchKernel::Channel> PatchKernel::open_channel() {
  const std::lock_guard lock(mutex_);
  if (free_words_.empty()) {
    if (reported_.size() == max_channels) {
      return fail(Errc::not_supported, max_channels, " executables use the patch kernel already");
    }
    free_words_.push_back(new (status_ + reported_.size()) std::uint64_t{0});
    reported_.push_back(0);
  }
  const Channel channel{free_words_.back(), ++last_token_};
  free_words_.pop_back();
  return channel;
}

void PatchKernel::close_channel(const Channel& channel) {
  const std::lock_guard lock(mutex_);
  free_words_.push_back(channel.status);
}

std::optional<Status> PatchKernel::Channel::failure() const {
  const std::uint64_t word = read_status(*status);
  if (word == 0 || word >> 32 != token) return std::nullopt;
  return describe_failure(word);
}

std::optional<Status> PatchKernel::take_failure() {
  const std::lock_guard lock(mutex_);
  std::optional<Status> failure;
  for (std::size_t i = 0; i < reported_.size(); ++i) {
    const std::uint64_t word = read_status(status_[i]);
    if (std::exchange(reported_[i], word) != word) failure = describe_failure(word);
  }
  return failure;
}

}  // namespace safecu::detail
