/// \file
/// The reference counting under every handle. Nothing here is public.
#pragma once

#include <atomic>
#include <cstddef>
#include <safecu/core/macros.hpp>
#include <utility>

namespace safecu::detail {

/// An object with an intrusive count, which starts at one.
class SAFECU_API Shared {
 public:
  Shared(const Shared&) = delete;
  Shared& operator=(const Shared&) = delete;

  void add_ref() noexcept { count_.fetch_add(1, std::memory_order_relaxed); }
  void drop_ref() noexcept {
    if (count_.fetch_sub(1, std::memory_order_acq_rel) == 1) last_ref_dropped();
  }

  /// Whether the caller's `own` references are not the only ones.
  bool has_other_refs(std::size_t own = 1) const noexcept {
    return count_.load(std::memory_order_acquire) > own;
  }

  /// For registries of raw pointers: fails once the count has reached zero.
  bool try_add_ref() noexcept;

 protected:
  Shared() = default;
  virtual ~Shared();

  /// What happens at zero. Deletes the object unless overridden.
  virtual void unreferenced() noexcept;

 private:
  void last_ref_dropped() noexcept;

  std::atomic<std::size_t> count_{1};
};

/// A counted pointer to a `T` that derives from `Shared`. Only `get` needs `T` to be complete.
template <class T>
class Ref {
 public:
  Ref() = default;
  Ref(const Ref& other) noexcept : object_(other.object_) {
    if (object_ != nullptr) object_->add_ref();
  }
  Ref(Ref&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    if (object_ != nullptr) object_->drop_ref();
  }

  /// Takes over a count that the caller holds.
  static Ref adopt(Shared* object) noexcept {
    Ref ref;
    ref.object_ = object;
    return ref;
  }

  /// Adds a count.
  static Ref share(Shared* object) noexcept {
    if (object != nullptr) object->add_ref();
    return adopt(object);
  }

  /// The same reference under a base or derived type.
  template <class U>
  Ref<U> as() && noexcept {
    return Ref<U>::adopt(std::exchange(object_, nullptr));
  }

  /// Becomes null, and leaves the count to the caller.
  void forget() noexcept { object_ = nullptr; }

  Shared* shared() const noexcept { return object_; }
  T* get() const noexcept { return static_cast<T*>(object_); }
  T& operator*() const noexcept { return *get(); }
  T* operator->() const noexcept { return get(); }
  explicit operator bool() const noexcept { return object_ != nullptr; }

 private:
  Shared* object_ = nullptr;
};

/// The reference in a move-only handle. It is null once moved from.
template <class T>
struct Owner : Ref<T> {
  Owner(Ref<T> ref) noexcept : Ref<T>(std::move(ref)) {}
  Owner(Owner&&) noexcept = default;
  Owner& operator=(Owner&&) noexcept = default;
};

/// The reference in a copyable handle. Moving copies it, so it is never null.
template <class T>
struct Copied : Ref<T> {
  Copied(Ref<T> ref) noexcept : Ref<T>(std::move(ref)) {}
  Copied(const Copied&) noexcept = default;
  Copied& operator=(const Copied&) noexcept = default;
};

/// The one friend of all handles.
struct Access {
  template <class Handle, class... Args>
  static Handle make(Args&&... args) {
    return Handle(std::forward<Args>(args)...);
  }

  template <class Handle>
  static auto& state(Handle& handle) noexcept {
    return handle.state_;
  }

  template <class Handle>
  static auto body(const Handle& graph) noexcept {
    return graph.body_;
  }

  template <class Handle>
  static auto& attributes(const Handle& kernel) noexcept {
    return kernel.attributes_;
  }

  /// What `keep_alive` retains for a handle that work can name.
  template <class Handle>
  static auto kept(const Handle& handle) -> decltype(handle.kept()) {
    return handle.kept();
  }
};

}  // namespace safecu::detail
