// A cache that grows in place under a graph, staged through a pool of pinned memory.
#include <algorithm>
#include <iostream>
#include <safecu/safecu.hpp>

namespace cu = safecu;

namespace {

constexpr std::size_t row = 1 << 18;
constexpr std::size_t most_rows = 1 << 16;

cu::Result<bool> run() {
  const auto device = SAFECU_TRY(cu::Device::open(0));
  const auto stream = SAFECU_TRY(cu::Stream::create(device));

  auto cache = SAFECU_TRY(cu::VirtualBuffer<float>::reserve(device, most_rows * row));
  SAFECU_TRY(cache.resize(row));
  const float* start = cache.data();

  const auto oldest = SAFECU_TRY(cu::Buffer<float>::allocate(stream, 1));
  auto graph = SAFECU_TRY(cu::Graph::create(device));
  SAFECU_TRY(graph.add_copy({}, oldest, SAFECU_TRY(cache.slice(0, 1))));
  auto read_oldest = SAFECU_TRY(graph.instantiate());

  const auto pool = SAFECU_TRY(cu::MemoryPool::create(
      device, {.release_threshold = 64 << 20, .kind = cu::MemoryKind::pinned}));
  for (std::size_t rows = 1; rows <= 8; ++rows) {
    SAFECU_TRY(cache.resize(rows * row));  // Nothing moves, and nothing waits.
    const auto last = SAFECU_TRY(cache.slice((rows - 1) * row, row));

    const auto staged = SAFECU_TRY(cu::PinnedBuffer<float>::allocate(pool, row));
    std::ranges::fill(staged.span(), static_cast<float>(rows));
    SAFECU_TRY(last.copy_from(stream, staged));
  }
  SAFECU_TRY(read_oldest.launch(stream));

  const auto newest = SAFECU_TRY(cu::Buffer<float>::allocate(stream, 2));
  std::vector<cu::SliceCopy> copies;
  for (std::size_t i = 0; i < 2; ++i) {
    const auto target = SAFECU_TRY(newest.slice(i, 1));
    copies.emplace_back(target, SAFECU_TRY(cache.slice((6 + i) * row, 1)));
  }
  SAFECU_TRY(cu::copy_batch(stream, copies));

  const cu::MemoryReport report = SAFECU_TRY(cu::memory_report(device));
  std::cout << (report.virtual_buffer_bytes >> 20) << " MiB of memory behind "
            << (cache.capacity() * sizeof(float) >> 30) << " GiB of addresses\n";
  return cache.data() == start && SAFECU_TRY(oldest.to_vector(stream)).at(0) == 1 &&
         SAFECU_TRY(newest.to_vector(stream)) == std::vector<float>{7, 8};
}

}  // namespace

int main() {
  const auto right = run();
  if (!right) std::cerr << right.error().message() << '\n';
  return right.value_or(false) ? 0 : 1;
}
