#include "support/allocations.hpp"

#include <algorithm>
#include <cstdlib>
#include <new>

#include "support/test.hpp"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZER_OWNS_HEAP
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SANITIZER_OWNS_HEAP
#endif
#endif

namespace {

constinit thread_local int counters = 0;
constinit thread_local std::uint64_t allocations = 0;
constinit thread_local std::size_t largest_size = 0;
constinit thread_local test_driver::Controls* controls = nullptr;

void note_allocation(std::size_t size) {
  if (counters == 0 || (controls != nullptr && controls->in_call())) return;
  ++allocations;
  largest_size = std::max(largest_size, size);
}

}  // namespace

#ifdef SANITIZER_OWNS_HEAP

// Replacing operator new would switch off the sanitizer's checks of it.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void*, size_t),
                                                         void (*)(const volatile void*));

[[maybe_unused]] static const int hooked = __sanitizer_install_malloc_and_free_hooks(
    [](const volatile void*, size_t size) { note_allocation(size); }, [](const volatile void*) {});

#else

// The array and nothrow forms call these.
void* operator new(std::size_t size) { return operator new(size, std::align_val_t{16}); }

void* operator new(std::size_t size, std::align_val_t alignment) {
  note_allocation(size);
  void* memory = nullptr;
  const auto bytes = static_cast<std::size_t>(alignment);
  if (posix_memalign(&memory, bytes < 16 ? 16 : bytes, size) != 0) throw std::bad_alloc();
  return memory;
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
  std::free(memory);
}

#endif

namespace test {

AllocationCounter::AllocationCounter() : start_(allocations) {
  if (simulated()) {
    driver().in_call();  // The first use of the driver's thread-local storage allocates.
    controls = &driver();
  }
  ++counters;
  largest_size = 0;
}

AllocationCounter::~AllocationCounter() { --counters; }

std::size_t AllocationCounter::largest() { return largest_size; }

std::uint64_t AllocationCounter::count() const { return allocations - start_; }

}  // namespace test
