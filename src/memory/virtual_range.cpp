#include "memory/virtual_range.hpp"

#include <bit>

namespace safecu::detail {
namespace {

/// An access counts its bytes in 44 bits.
constexpr std::size_t most_virtual_bytes = (std::size_t{1} << 44) - 1;

std::size_t whole_steps(std::size_t size, std::size_t step) {
  return (size + step - 1) / step * step;
}

Result<void> check_virtual_size(std::size_t bytes, const char* what) {
  if (bytes <= most_virtual_bytes) return {};
  return fail(Errc::out_of_range, what, " of ", bytes, " bytes is not below 16 TiB");
}

}  // namespace

class VirtualRange::View final : public Allocation {
 public:
  View(VirtualRange& range, Claim claim)
      : Allocation(range.context(), {range.base_, range.reserved_, MemoryKind::virtual_memory}, {}),
        range_(Ref<VirtualRange>::share(&range)),
        claim_(claim) {}

  bool owns_addresses() const override { return true; }
  Source source() const override { return {.range = range_.get()}; }
  bool reachable_from(const Context& other) const override {
    return other.ordinal() == context()->ordinal() || has_device(range_->peers_, other.ordinal());
  }

 private:
  CUresult release() noexcept override { return range_->end_claim(claim_); }
  bool needs_quiet_context() const noexcept override { return true; }

  const Ref<VirtualRange> range_;
  std::optional<Claim> claim_;
};

VirtualRange::VirtualRange(const Ref<Context>& context, const VirtualBufferOptions& options,
                           std::size_t capacity)
    : Resource(context), options_(options), capacity_(capacity) {
  properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties_.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties_.location.id = context->ordinal();
  if (options.ipc_enabled)
    properties_.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  properties_.allocFlags.gpuDirectRDMACapable = options.gpu_direct_rdma ? 1 : 0;
}

Result<Ref<Allocation>> VirtualRange::create(const Ref<Context>& context,
                                             const VirtualBufferOptions& options,
                                             std::size_t capacity, const PhysicalChunks& chunks,
                                             std::size_t size) {
  SAFECU_TRY(check_virtual_size(capacity, "a capacity"));
  SAFECU_TRY(check_virtual_size(options.chunk_size, "a chunk_size"));
  SAFECU_TRY(require_feature(*context, DeviceAttribute::virtual_memory_management_supported));
  if (options.ipc_enabled) {
    SAFECU_TRY(
        require_feature(*context, DeviceAttribute::handle_type_posix_file_descriptor_supported));
  }
  if (options.gpu_direct_rdma) {
    SAFECU_TRY(require_feature(*context, DeviceAttribute::gpu_direct_rdma_with_cuda_vmm_supported));
  }
  std::size_t given = 0;
  for (const Ref<PhysicalChunk>& chunk : chunks) given += chunk->size;

  // No other thread knows it yet, and its release undoes whatever has been done.
  const auto range = Ref<VirtualRange>::adopt(new VirtualRange(context, options, capacity));
  SAFECU_TRY(range->reserve(std::max({capacity, given, std::size_t{1}})));
  for (const Ref<PhysicalChunk>& chunk : chunks) SAFECU_TRY(range->map(chunk));
  SAFECU_TRY(range->grow(size));
  return range->new_view(size);
}

Result<void> VirtualRange::reserve(std::size_t least) {
  std::size_t granularity = 0;
  SAFECU_TRY(check(api().MemGetAllocationGranularity(&granularity, &properties_,
                                                     CU_MEM_ALLOC_GRANULARITY_RECOMMENDED)));
  step_ = whole_steps(std::max(options_.chunk_size, granularity), granularity);
  reserved_ = whole_steps(least, step_);
  SAFECU_TRY(check_virtual_size(reserved_, "a rounded capacity"));
  CUdeviceptr base = 0;
  SAFECU_TRY(check(api().MemAddressReserve(&base, reserved_, granularity, 0, 0)));
  base_ = base;
  return {};
}

CUresult VirtualRange::release() noexcept {
  PhysicalChunks spare;
  const CUresult unmapped = unmap_from(0, spare);
  if (base_ == 0 || (unmapped != CUDA_SUCCESS && !is_fatal(unmapped))) return unmapped;
  return api().MemAddressFree(base_, reserved_);
}

// The index gives an address to the oldest view that is in it, whose claim is the largest. So each
// is there from the start.
Ref<Allocation> VirtualRange::new_view(std::size_t size) {
  std::unique_lock lock(mutex_);
  const auto claim = claims_.insert(claims_.end(), size);
  lock.unlock();
  auto view = Ref<Allocation>::adopt(new View(*this, claim));
  view->add_to_index();
  newest_ = view.get();
  return view;
}

CUresult VirtualRange::end_claim(std::optional<Claim>& claim) {
  PhysicalChunks spare;
  const std::lock_guard lock(mutex_);
  if (claim) claims_.erase(*claim);
  claim.reset();
  return unmap_from(claims_.empty() ? 0 : claims_.front(), spare);
}

Result<void> VirtualRange::grow(std::size_t size) {
  PhysicalChunks spare;
  const std::lock_guard lock(mutex_);
  const std::size_t before = mapped();
  Result<void> grown = add_chunks(size, spare);
  if (grown) grown = set_access(accessible_, peers_);
  if (!grown) {
    // What cannot be unmapped now goes with the next claim that ends.
    unmap_from(before, spare);
    return grown;
  }
  accessible_ = mapped();
  for (std::size_t& claim : claims_) claim = std::max(claim, size);
  size_ = size;
  return {};
}

Ref<Allocation> VirtualRange::shrink(std::size_t size) {
  size_ = size;
  std::unique_lock lock(mutex_);
  std::size_t needed = 0;
  for (auto chunk = chunks_.begin(); needed < size; ++chunk) needed += (*chunk)->size;
  if (claims_.back() <= needed) return {};
  lock.unlock();
  return new_view(size);
}

Result<void> VirtualRange::open_to(int ordinal) {
  const std::lock_guard lock(mutex_);
  const std::uint64_t peers = peers_ | std::uint64_t{1} << ordinal;
  SAFECU_TRY(set_access(0, peers));
  peers_ = peers;
  return {};
}

std::pair<PhysicalChunks, CUdeviceptr> VirtualRange::chunks_of(AddressRange addresses) {
  std::pair<PhysicalChunks, CUdeviceptr> found({}, base_);
  const std::lock_guard lock(mutex_);
  CUdeviceptr at = base_;
  for (const Ref<PhysicalChunk>& chunk : chunks_) {
    if (addresses.overlap({at, chunk->size}).size != 0) found.first.push_back(chunk);
    at += chunk->size;
    if (at <= addresses.first) found.second = at;
  }
  return found;
}

Result<void> VirtualRange::add_chunks(std::size_t size, PhysicalChunks& spare) {
  while (mapped() < size) {
    const std::size_t bytes =
        options_.chunk_size != 0 ? step_ : whole_steps(size - mapped(), step_);
    CUmemGenericAllocationHandle handle = 0;
    SAFECU_TRY(
        check(api().MemCreate(&handle, bytes, &properties_, 0), "a chunk of ", bytes, " bytes"));
    spare.push_back(make_ref<PhysicalChunk>(context(), handle, bytes, CountedAs::virtual_memory));
    SAFECU_TRY(map(spare.back()));
  }
  return {};
}

Result<void> VirtualRange::map(const Ref<PhysicalChunk>& chunk) {
  SAFECU_TRY(check(api().MemMap(base_ + mapped(), chunk->size, 0, chunk->handle, 0)));
  chunks_.push_back(chunk);
  mapped_ += chunk->size;
  return {};
}

Result<void> VirtualRange::set_access(std::size_t from, std::uint64_t devices) {
  if (from == mapped()) return {};
  std::vector<CUmemAccessDesc> list{{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}};
  for (; devices != 0; devices &= devices - 1) {
    list.push_back(list.front());
    list.back().location.id = std::countr_zero(devices);
  }
  return check(api().MemSetAccess(base_ + from, mapped() - from, list.data(), list.size()));
}

CUresult VirtualRange::unmap_from(std::size_t kept, PhysicalChunks& spare) {
  while (!chunks_.empty() && mapped() - chunks_.back()->size >= kept) {
    const std::size_t start = mapped() - chunks_.back()->size;
    const CUresult result = api().MemUnmap(base_ + start, chunks_.back()->size);
    if (result != CUDA_SUCCESS) return result;
    mapped_ = start;
    accessible_ = std::min(accessible_, start);
    spare.push_back(std::move(chunks_.back()));
    chunks_.pop_back();
  }
  return CUDA_SUCCESS;
}

}  // namespace safecu::detail
