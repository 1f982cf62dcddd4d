// A C interface over safecu for dlpack_test.py, such as a binding would have. A failure aborts.
#include <numeric>
#include <safecu/safecu.hpp>
#include <safecu/view/dlpack.hpp>

namespace cu = safecu;
using cu::unwrap;

namespace {

constexpr int side = 1024;

struct Engine {
  cu::Device device = unwrap(cu::Device::open(0));
  cu::Stream stream = unwrap(cu::Stream::create(device));

  cu::Buffer<float> allocate() const {
    return unwrap(cu::Buffer<float>::allocate(stream, std::size_t{side} * side));
  }
};

const Engine& engine() {
  static const Engine& only = *new Engine();
  return only;
}

template <class Managed>
void* give(CUstream consumer) {
  std::vector<float> values(std::size_t{side} * side);
  std::iota(values.begin(), values.end(), 0.0F);
  const cu::Buffer<float> buffer = engine().allocate();
  unwrap(buffer.copy_from(engine().stream, values));
  const auto matrix = unwrap(cu::StridedView<float>::create(buffer, {side, side}));
  return unwrap(
             cu::to_dlpack<Managed>(engine().stream, unwrap(matrix.slice(1, 8, 100)),
                                    unwrap(cu::unsafe::borrow_stream(engine().device, consumer))))
      .release();
}

template <class Managed>
void take(void* tensor, float value) {
  const auto view =
      unwrap(cu::unsafe::from_dlpack<float>(engine().device, static_cast<Managed*>(tensor)));
  unwrap(view.fill(engine().stream, value));
}

}  // namespace

extern "C" {

CUstream bridge_stream() { return engine().stream.native_handle(); }

/// Columns 8 to 107 of a square matrix that counts from 0, which nothing else owns.
void* bridge_give(bool versioned, CUstream consumer) {
  return versioned ? give<DLManagedTensorVersioned>(consumer) : give<DLManagedTensor>(consumer);
}

/// Takes a tensor of floats, queues a fill of it and drops it.
void bridge_fill(bool versioned, void* tensor, float value) {
  (versioned ? take<DLManagedTensorVersioned> : take<DLManagedTensor>)(tensor, value);
}

/// Overwrites whatever memory of that matrix's size the pool has free.
void bridge_overwrite() {
  std::vector<cu::Buffer<float>> buffers;
  while (buffers.size() < 8) {
    unwrap(buffers.emplace_back(engine().allocate()).fill(engine().stream, -1));
  }
  unwrap(engine().stream.sync());
}

/// Returns how many of safecu's buffers are left.
std::size_t bridge_collect() {
  unwrap(cu::collect());
  return unwrap(cu::memory_report(engine().device)).buffer_count;
}
}
