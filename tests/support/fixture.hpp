// A device, a stream and the basic kernels, for TEST_CASE_FIXTURE(Rig, "...").
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <safecu/safecu.hpp>
#include <thread>

#include "kernels/types.hpp"
#include "support/child.hpp"
#include "support/raw.hpp"

#define NEEDS_TWO_DEVICES() SKIP_UNLESS(::test::device_count() >= 2, "needs two devices")

namespace test {

inline constexpr std::size_t mib = std::size_t{1} << 20;
inline constexpr safecu::LaunchConfig one_thread{};

inline safecu::Device open_device(int ordinal = 0) {
  safecu::Device device = must(safecu::Device::open(ordinal));
  keep_primary_context(ordinal);
  return device;
}

struct Rig {
  explicit Rig(safecu::Device on = open_device()) : device(std::move(on)) {}

  /// Loads a file of kernels/meson.build.
  safecu::Library load(std::string_view file, const safecu::LibraryOptions& options = {}) const {
    return must(safecu::Library::load_file(device, kernel_path(file), options));
  }

  /// A kernel of kernels/basic.cu.
  safecu::LibraryKernel kernel(std::string_view name) const { return must(basic.kernel(name)); }

  safecu::Stream new_stream() const { return must(safecu::Stream::create(device)); }

  /// A buffer whose contents are in place on return.
  template <class T>
  safecu::Buffer<T> buffer(const std::vector<T>& values) const {
    auto made = must(safecu::Buffer<T>::allocate(stream, values.size()));
    must(made.copy_from(stream, values));
    must(stream.sync());
    return made;
  }

  template <class T = unsigned>
  safecu::Buffer<T> zeros(std::size_t count = 1) const {
    return buffer(std::vector<T>(count));
  }

  template <class T>
  auto read(const safecu::BufferSlice<T>& slice) const {
    return must(slice.to_vector(stream));
  }

  template <class T>
  std::remove_const_t<T> first(const safecu::BufferSlice<T>& slice) const {
    return read(slice).at(0);
  }

  /// Gets the context's first launch over with, which may wait for other streams' latches.
  void warm_up() const {
    must(kernel("no_parameters").launch(stream, one_thread));
    must(stream.sync());
  }

  safecu::Device device;
  safecu::Stream stream = new_stream();
  safecu::Library basic = load("basic.fatbin");
};

/// Ends an owner's life here, leaving it moved from.
template <class T>
void drop(T& owner) {
  [[maybe_unused]] const T last = std::move(owner);
}

/// Runs `body(index)` on `count` threads that start together, and waits for them.
template <class F>
void on_threads(int count, const F& body) {
  std::atomic<int> waiting{count};
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) {
    threads.emplace_back([&, index] {
      for (--waiting; waiting > 0;) std::this_thread::yield();
      body(index);
    });
  }
}

/// Collects what the drop hook is told, for a block.
class Hook {
 public:
  Hook() {
    safecu::set_drop_error_hook([this](const safecu::Status& status) {
      const std::lock_guard lock(mutex_);
      seen_.push_back(status);
    });
  }
  Hook(const Hook&) = delete;
  Hook& operator=(const Hook&) = delete;
  ~Hook() { safecu::set_drop_error_hook(nullptr); }

  std::vector<safecu::Status> take() {
    const std::lock_guard lock(mutex_);
    return std::exchange(seen_, {});
  }

 private:
  std::mutex mutex_;
  std::vector<safecu::Status> seen_;
};

/// Tells whether the keep-alive that it handed out has been destroyed.
class Watch {
 public:
  safecu::KeepAlive token() {
    auto made = std::make_shared<int>();
    watched_ = made;
    return made;
  }
  bool alive() const { return !watched_.expired(); }

 private:
  std::weak_ptr<int> watched_;
};

}  // namespace test
