// What a program gets without any tuning: fills of wide values, and a loop that allocates and
// waits.
#include <array>

#include "comparison.hpp"
#include "raw.hpp"

namespace bench {
namespace {

constexpr std::size_t mib = 1 << 20;

/// Times a fill of all of `memory` with `value`, until it has ended.
template <class T>
Contender fill(const char* name, const Setting& setting, const cu::BufferSlice<char>& memory,
               bool captured, T value) {
  const auto stream = std::make_shared<cu::Stream>(unwrap(cu::Stream::create(setting.device)));
  const auto values = unwrap(memory.as<T>());
  std::shared_ptr<cu::ExecutableGraph> graph;
  if (captured) {
    auto capture = unwrap(cu::GraphCapture::begin(*stream));
    unwrap(values.fill(*stream, value));
    graph = std::make_shared<cu::ExecutableGraph>(unwrap(unwrap(capture.end()).instantiate()));
  }
  const auto run_batch = [=] {
    const double ns = time_each(3, [&] {
      unwrap(graph ? graph->launch(*stream) : values.fill(*stream, value));
      unwrap(stream->sync());
    });
    const T last = unwrap(unwrap(values.slice(values.size() - 1, 1)).to_vector(*stream)).front();
    verify_total(last == value, 1);
    return Sample{{"ns", ns}};
  };
  return {name, run_batch};
}

template <std::size_t Size>
std::array<unsigned char, Size> counting_bytes() {
  std::array<unsigned char, Size> bytes{};
  for (std::size_t i = 0; i < Size; ++i) bytes[i] = static_cast<unsigned char>(i % 251);
  return bytes;
}

std::vector<Contender> fills(const Setting& setting, std::size_t bytes, bool captured) {
  const auto memory = unwrap(cu::Buffer<char>::allocate_plain(setting.device, bytes));
  return {fill("float", setting, memory, captured, 0.1F),
          fill("double", setting, memory, captured, 0.1),
          fill("3_bytes", setting, memory, captured, counting_bytes<3>()),
          fill("64_bytes", setting, memory, captured, counting_bytes<64>()),
          fill("4096_bytes", setting, memory, captured, counting_bytes<4096>())};
}

/// The baseline's pool keeps all its memory, as those of cuda.core do.
std::vector<Contender> allocate_and_sync(const Setting& setting) {
  constexpr std::size_t bytes = 64 * mib;
  constexpr int batch = 20;
  const auto pool = std::make_shared<cu::MemoryPool>(
      unwrap(cu::MemoryPool::create(setting.device, {.release_threshold = SIZE_MAX})));
  const auto raw = [pool, native = pool->native_handle(),
                    stream = std::make_shared<Owned<CUstream>>(create_stream())] {
    return Sample{{"ns", time_each(batch, [&] {
                     CUdeviceptr address = 0;
                     must(driver.MemAllocFromPoolAsync(&address, bytes, native, stream->get()));
                     must(driver.MemFreeAsync(address, stream->get()));
                     must(driver.StreamSynchronize(stream->get()));
                   })}};
  };
  const auto safecu =
      [stream = std::make_shared<cu::Stream>(unwrap(cu::Stream::create(setting.device)))] {
        return Sample{{"ns", time_each(batch, [&] {
                         unwrap(cu::Buffer<char>::allocate(*stream, bytes));
                         unwrap(stream->sync());
                       })}};
      };
  return {{"raw", raw}, {"safecu", safecu}};
}

}  // namespace

void add_defaults(Comparisons& all) {
  for (const std::size_t size : {240, 2400}) {
    for (const bool captured : {false, true}) {
      const auto prepare = [=](const Setting& setting) {
        return fills(setting, setting.simulated ? size * 4096 : size * mib, captured);
      };
      all.push_back(
          {"fill/mib:" + std::to_string(size) + "/captured:" + (captured ? "1" : "0"), prepare});
    }
  }
  all.push_back({"allocate_and_sync", allocate_and_sync});
}

}  // namespace bench
