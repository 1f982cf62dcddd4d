#include "graph/patch_kernel.hpp"

#include "resource/drop.hpp"

namespace safecu::detail {
namespace {

// Written as PTX because no one nvcc can target all the GPUs, and all the drivers, that safecu
// supports. The three functions are the driver's own, which it links in when it loads the code.
constexpr std::string_view declarations = R"(
.address_size 64
.extern .func (.param .b32 error) cudaGraphKernelNodeSetParam(
    .param .b64 node, .param .b64 offset, .param .b64 value, .param .b64 size);
.extern .func (.param .b32 error) cudaGraphKernelNodeSetGridDim(
    .param .b64 node, .param .align 4 .b8 grid[12]);
.extern .func (.param .b32 error) cudaGraphKernelNodeSetEnabled(
    .param .b64 node, .param .b32 enabled);
)";

// Thread i applies patch i and those after it for the same node, unless patch i - 1 is for that
// node too. Patches come from `far` or, if that is null, from `near`.
constexpr std::string_view entry_body = R"({
  .local .align 8 .b8 value_bytes[8];
  .reg .pred %pinned, %p;
  .reg .b32 %i, %n, %offset, %kind, %error, %a, %b, %c;
  .reg .b64 %at, %mine, %node, %value, %x, %y, %z;

  mov.u32 %a, %ctaid.x;
  mov.u32 %b, %ntid.x;
  mov.u32 %c, %tid.x;
  mad.lo.u32 %i, %a, %b, %c;
  ld.param.u32 %n, [count];
  setp.ge.u32 %p, %i, %n;
  @%p ret;

  ld.param.u64 %at, [far];
  setp.ne.u64 %pinned, %at, 0;
  @%pinned cvta.to.global.u64 %at, %at;
  @!%pinned mov.b64 %at, near;
  mad.wide.u32 %at, %i, 24, %at;
  @%pinned ld.global.u64 %mine, [%at];
  @!%pinned ld.param.u64 %mine, [%at];
  setp.eq.u32 %p, %i, 0;
  @%p bra APPLY;
  sub.u64 %x, %at, 24;
  @%pinned ld.global.u64 %node, [%x];
  @!%pinned ld.param.u64 %node, [%x];
  setp.eq.u64 %p, %node, %mine;
  @%p ret;

APPLY:
  @%pinned ld.global.u64 %value, [%at+8];
  @!%pinned ld.param.u64 %value, [%at+8];
  @%pinned ld.global.u64 %x, [%at+16];
  @!%pinned ld.param.u64 %x, [%at+16];
  mov.b64 {%offset, %kind}, %x;
  mov.b64 {%a, %b}, %value;
  setp.eq.u32 %p, %kind, 9;
  @%p bra GRID;
  setp.eq.u32 %p, %kind, 10;
  @%p bra ENABLED;

  st.local.u64 [value_bytes], %value;
  mov.u64 %y, value_bytes;
  cvta.local.u64 %y, %y;
  cvt.u64.u32 %x, %offset;
  cvt.u64.u32 %z, %kind;
  {
    .param .b64 p0;
    .param .b64 p1;
    .param .b64 p2;
    .param .b64 p3;
    .param .b32 result;
    st.param.b64 [p0], %mine;
    st.param.b64 [p1], %x;
    st.param.b64 [p2], %y;
    st.param.b64 [p3], %z;
    call (result), cudaGraphKernelNodeSetParam, (p0, p1, p2, p3);
    ld.param.b32 %error, [result];
  }
  bra CHECK;

GRID:
  shr.u32 %c, %b, 16;
  and.b32 %b, %b, 65535;
  {
    .param .b64 p0;
    .param .align 4 .b8 p1[12];
    .param .b32 result;
    st.param.b64 [p0], %mine;
    st.param.b32 [p1], %a;
    st.param.b32 [p1+4], %b;
    st.param.b32 [p1+8], %c;
    call (result), cudaGraphKernelNodeSetGridDim, (p0, p1);
    ld.param.b32 %error, [result];
  }
  bra CHECK;

ENABLED:
  {
    .param .b64 p0;
    .param .b32 p1;
    .param .b32 result;
    st.param.b64 [p0], %mine;
    st.param.b32 [p1], %a;
    call (result), cudaGraphKernelNodeSetEnabled, (p0, p1);
    ld.param.b32 %error, [result];
  }

CHECK:
  setp.eq.u32 %p, %error, 0;
  @%p bra NEXT;
  ld.param.u32 %a, [token];
  mov.b64 %x, {%error, %a};
  ld.param.u64 %y, [status];
  st.volatile.u64 [%y], %x;

NEXT:
  add.u32 %i, %i, 1;
  setp.ge.u32 %p, %i, %n;
  @%p ret;
  add.u64 %at, %at, 24;
  @%pinned ld.global.u64 %node, [%at];
  @!%pinned ld.param.u64 %node, [%at];
  setp.eq.u64 %p, %node, %mine;
  @%p bra APPLY;
  ret;
}
)";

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

std::string patch_kernel_ptx(bool large_parameters) {
  std::string ptx = text(".version 8.1\n.target sm_", large_parameters ? 70 : 50, declarations);
  for (std::size_t entry = 0; entry < entry_count(large_parameters); ++entry) {
    ptx += text(".visible .entry ", entry_name(entry),
                "(\n    .param .u64 far,\n    .param .u64 status,\n    .param .u32 count,\n"
                "    .param .u32 token,\n    .param .align 8 .b8 near[",
                patch_capacities[entry] * sizeof(Patch), "]\n)\n", entry_body);
  }
  return ptx;
}

Result<void> PatchKernel::set_up(const Context& context) {
  const bool large_parameters = context.limits().major >= 7;
  entry_count_ = entry_count(large_parameters);
  CUlibrary library = nullptr;
  SAFECU_TRY(check(api().LibraryLoadData(&library, patch_kernel_ptx(large_parameters).c_str(),
                                         nullptr, nullptr, 0, nullptr, nullptr, 0)));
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
