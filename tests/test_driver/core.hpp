// What all parts of the test driver share: failures, violations, handles and the lock.
//
// Every entry point runs under one lock, which only waits give up. Inside, a failure is an
// exception that dispatch.cpp turns into the result code. No state is ever destroyed, because calls
// may come from any static or thread-local destructor.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "driver/newer_types.hpp"
#include "test_driver/controls.hpp"

namespace test_driver {

// Hidden, so that one without a definition is an error when the driver is linked.
namespace api {
// NOLINTBEGIN(bugprone-macro-parentheses): `name` is declared here.
#define SAFECU_ENTRY_POINT(name, version) \
  [[gnu::visibility("hidden")]] std::remove_pointer_t<PFN_cu##name##_v##version> name;
// NOLINTEND(bugprone-macro-parentheses)
#include "driver/entry_points.inc"
#include "driver/optional_entry_points.inc"
#include "test_driver/extra_entry_points.inc"
#undef SAFECU_ENTRY_POINT
}  // namespace api

template <class T>
using Ref = std::shared_ptr<T>;

/// The one object of type `T`.
template <class T>
T& the() {
  static T& object = *new T();
  return object;
}

struct Failure {
  CUresult code;
};

inline void require(bool condition, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) throw Failure{otherwise};
}

/// What a pointer argument points to.
template <class T>
T& at(T* pointer) {
  require(pointer != nullptr);
  return *pointer;
}

/// Records a misuse that the real driver would let pass, or answer with a crash.
void violation(const std::string& what);

/// Records a misuse in the arguments of the current call, and fails that call.
[[noreturn]] void refuse(const std::string& what, CUresult code);

struct Driver {
  Driver();

  int version;
  int device_count;
  std::string hidden_symbol;
  int lacking_attribute;

  std::mutex mutex;
  std::uint64_t ticks = 0;
  std::array<std::int64_t, object_names.size()> live{};
  std::vector<std::string> violations;
  std::chrono::milliseconds deadlock_timeout{20'000};
  int patch_error = 0;
  bool initialized = false;
  bool exited = false;
  bool forked = false;
};

/// A number greater than all earlier ones.
inline std::uint64_t tick() { return ++the<Driver>().ticks; }

inline void count(Object kind, int change) {
  the<Driver>().live[static_cast<std::size_t>(kind)] += change;
}

/// Handles point nowhere, rise in order of creation and are never used again.
template <class Handle>
Handle new_handle() {
  return reinterpret_cast<Handle>(0x7700'0000'0000'0000 + tick() * 16);
}

/// The objects of type `T` that have a valid handle. `T` has a `handle`, a `noun` for messages, and
/// the code for a `bad_handle`.
template <class T>
struct Table : std::unordered_map<decltype(T::handle), Ref<T>> {};

template <class T>
Ref<T> publish(Ref<T> object = std::make_shared<T>()) {
  object->handle = new_handle<decltype(T::handle)>();
  the<Table<T>>().emplace(object->handle, object);
  return object;
}

template <class T>
Ref<T> find(decltype(T::handle) handle) {
  const auto entry = the<Table<T>>().find(handle);
  return entry == the<Table<T>>().end() ? nullptr : entry->second;
}

template <class T>
Ref<T> get(decltype(T::handle) handle) {
  require(handle != nullptr, T::bad_handle);
  Ref<T> object = find<T>(handle);
  if (object == nullptr) refuse(std::string("a stale or unknown ") + T::noun, T::bad_handle);
  return object;
}

template <class T>
void retire(const T& object) {
  const auto handle = object.handle;
  the<Table<T>>().erase(handle);
}

struct Thread {
  std::vector<CUcontext> contexts;
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  const char* call = "";
};

Thread& this_thread();

/// Has the driver's own thread call `function` without the lock, and then `after` with it.
void call_on_driver_thread(CUhostFn function, void* data, std::function<void()> after);
bool on_driver_thread();
bool driver_thread_is_idle();

/// Gives up the lock until `done`, which may do work, says so. Fails as a deadlock in the end.
void block_until(const std::function<bool()>& done);

constexpr std::size_t round_up(std::size_t value, std::size_t unit) {
  return (value + unit - 1) / unit * unit;
}

}  // namespace test_driver
