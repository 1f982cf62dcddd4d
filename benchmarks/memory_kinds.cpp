// Growing a virtual buffer, and allocating from a pool of pinned memory.
#include "comparison.hpp"
#include "raw.hpp"

namespace bench {
namespace {

constexpr std::size_t chunk_bytes = std::size_t{2} << 20;
constexpr int chunks_per_batch = 32;
constexpr std::size_t grown_bytes = chunks_per_batch * chunk_bytes;

Sample grow_raw(int ordinal) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = ordinal;
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUdeviceptr base = 0;
  must(driver.MemAddressReserve(&base, grown_bytes, chunk_bytes, 0, 0));
  std::vector<CUmemGenericAllocationHandle> chunks;
  chunks.reserve(chunks_per_batch);
  const double ns = time_each(chunks_per_batch, [&] {
    const CUdeviceptr end = base + chunks.size() * chunk_bytes;
    must(driver.MemCreate(&chunks.emplace_back(), chunk_bytes, &properties, 0));
    must(driver.MemMap(end, chunk_bytes, 0, chunks.back(), 0));
    must(driver.MemSetAccess(end, chunk_bytes, &access, 1));
  });
  for (std::size_t i = chunks.size(); i-- > 0;) {
    must(driver.MemUnmap(base + i * chunk_bytes, chunk_bytes));
  }
  for (const CUmemGenericAllocationHandle chunk : chunks) must(driver.MemRelease(chunk));
  must(driver.MemAddressFree(base, grown_bytes));
  return {{"ns", ns}};
}

std::vector<Contender> growths(const Setting& setting) {
  const auto raw = [ordinal = setting.device.ordinal()] { return grow_raw(ordinal); };
  const auto safecu = [device = setting.device] {
    auto buffer = unwrap(cu::VirtualBuffer<std::byte>::reserve(device, grown_bytes));
    const auto grow = [&] { unwrap(buffer.resize(buffer.size() + chunk_bytes)); };
    return Sample{{"ns", time_each(chunks_per_batch, grow)}};
  };
  return {{"raw", raw}, {"safecu", safecu}, {"raw_again", raw}};
}

/// A pool and a stream for one contender. The pool keeps its memory.
struct PinnedPool {
  static constexpr std::size_t bytes = std::size_t{4} << 20;

  explicit PinnedPool(const cu::Device& device)
      : pool(unwrap(cu::MemoryPool::create(
            device, {.release_threshold = SIZE_MAX, .kind = cu::MemoryKind::pinned}))),
        stream(unwrap(cu::Stream::create(device))) {}

  cu::MemoryPool pool;
  cu::Stream stream;
};

template <class Allocate>
Sample time_allocations(const Allocate& allocate) {
  time_each(10, allocate);  // The first calls after a wait are slower.
  return {{"ns", time_each(100, allocate)}};
}

/// For the host to use the memory, the allocation must have taken effect.
Contender raw_pinned(const char* name, const cu::Device& device, bool for_host) {
  return {name, [own = std::make_shared<PinnedPool>(device), for_host] {
            const CUmemoryPool pool = own->pool.native_handle();
            const CUstream stream = own->stream.native_handle();
            Sample sample = time_allocations([&] {
              CUdeviceptr address = 0;
              must(driver.MemAllocFromPoolAsync(&address, PinnedPool::bytes, pool, stream));
              if (for_host) must(driver.StreamSynchronize(stream));
              must(driver.MemFreeAsync(address, stream));
            });
            must(driver.StreamSynchronize(stream));
            return sample;
          }};
}

std::vector<Contender> pinned_allocations(const Setting& setting, bool for_host) {
  const auto safecu = [own = std::make_shared<PinnedPool>(setting.device), for_host] {
    Sample sample = time_allocations([&] {
      if (for_host) {
        unwrap(cu::PinnedBuffer<std::byte>::allocate(own->pool, PinnedPool::bytes));
      } else {
        unwrap(cu::Buffer<std::byte>::allocate(own->stream, PinnedPool::bytes, own->pool));
      }
    });
    unwrap(own->stream.sync());
    return sample;
  };
  return {raw_pinned("raw", setting.device, for_host),
          {"safecu", safecu},
          raw_pinned("raw_again", setting.device, for_host)};
}

}  // namespace

void add_memory_kinds(Comparisons& all) {
  all.push_back({"grow_by_chunk", growths, 2});
  all.push_back({"allocate_pinned/in_stream_order",
                 [](const Setting& setting) { return pinned_allocations(setting, false); }, 2});
  all.push_back({"allocate_pinned/for_host",
                 [](const Setting& setting) { return pinned_allocations(setting, true); }, 2});
}

}  // namespace bench
