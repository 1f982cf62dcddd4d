#include "support/latch.hpp"

#include <array>
#include <atomic>

#include "support/raw.hpp"

namespace test {
namespace {

// The stream waits on a word here. A host function would hold up all other callbacks, and memory of
// the latch's own could not be freed without waiting for the GPU.
alignas(4096) std::array<std::atomic<std::uint32_t>, 1024> words;
std::atomic<std::uint32_t> tickets{0};

std::atomic<std::uint32_t>& word_of(std::uint32_t ticket) { return words[ticket % words.size()]; }

}  // namespace

Latch::Latch(CUstream stream) : ticket_(++tickets) {
  CUcontext context = nullptr;
  must(raw().StreamGetCtx(stream, &context));
  must(raw().CtxPushCurrent(context));
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  must(raw().ThreadExchangeStreamCaptureMode(&mode));

  // The registration lasts as long as the context.
  const CUresult registered = raw().MemHostRegister(
      words.data(), sizeof words, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
  if (registered != CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED) must(registered);
  CUdeviceptr address = 0;
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_DEVICE_POINTER;
  void* answer = &address;
  must(raw().PointerGetAttributes(1, &attribute, &answer,
                                  reinterpret_cast<CUdeviceptr>(&word_of(ticket_))));
  must(raw().StreamWaitValue32(stream, address, ticket_, CU_STREAM_WAIT_VALUE_GEQ));

  must(raw().ThreadExchangeStreamCaptureMode(&mode));
  must(raw().CtxPopCurrent(&context));
  // The test driver notices a deadlock by itself.
  if (!simulated()) watchdog_ = std::thread([this] { watch(); });
}

Latch::~Latch() {
  open();
  if (watchdog_.joinable()) watchdog_.join();
  if (timed_out_) FAIL_CHECK("a latch stayed shut for 20 seconds: something waited for its stream");
}

void Latch::open() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(open_, true)) return;
  word_of(ticket_) = ticket_;
  opened_.notify_all();
}

void Latch::watch() {
  std::unique_lock lock(mutex_);
  timed_out_ = !opened_.wait_for(lock, std::chrono::seconds(20), [this] { return open_; });
  word_of(ticket_) = ticket_;
}

}  // namespace test
