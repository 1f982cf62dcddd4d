// Finding live objects without keeping them alive.
#pragma once

#include <algorithm>
#include <mutex>
#include <vector>

#include "resource/handle.hpp"

namespace safecu::detail {

/// A set of `Shared` objects, each of which removes itself before it is destroyed. Lookups skip one
/// whose last reference has gone. Predicates run under the lock, so they must not drop anything.
template <class T>
class Registry {
 public:
  void add(T& object) {
    const std::lock_guard lock(mutex_);
    objects_.push_back(&object);
  }

  /// Does nothing if it is not there.
  void remove(T& object) {
    const std::lock_guard lock(mutex_);
    const auto found = std::find(objects_.rbegin(), objects_.rend(), &object);
    if (found != objects_.rend()) objects_.erase(std::next(found).base());
  }

  /// The newest that matches, or null.
  template <class Matches>
  Ref<T> find(Matches matches) {
    const std::lock_guard lock(mutex_);
    return find_locked(matches);
  }

  /// The same, but adds what `make()` returns if there is none.
  template <class Matches, class Make>
  Ref<T> find_or_add(Matches matches, Make make) {
    const std::lock_guard lock(mutex_);
    if (Ref<T> found = find_locked(matches)) return found;
    return Ref<T>::adopt(objects_.emplace_back(make()));
  }

  /// Oldest first.
  std::vector<Ref<T>> all() {
    std::vector<Ref<T>> found;
    const std::lock_guard lock(mutex_);
    found.reserve(objects_.size());
    for (T* object : objects_) {
      if (object->try_add_ref()) found.push_back(Ref<T>::adopt(object));
    }
    return found;
  }

  /// Asks those on their way out too, and allocates nothing.
  template <class Holds>
  bool all_of(Holds holds) {
    const std::lock_guard lock(mutex_);
    return std::ranges::all_of(objects_, [&](T* object) { return holds(*object); });
  }

 private:
  template <class Matches>
  Ref<T> find_locked(Matches matches) {
    for (auto each = objects_.rbegin(); each != objects_.rend(); ++each) {
      if (matches(**each) && (*each)->try_add_ref()) return Ref<T>::adopt(*each);
    }
    return {};
  }

  std::mutex mutex_;
  std::vector<T*> objects_;
};

/// The process's one registry of `T`.
template <class T>
Registry<T>& registry() {
  return immortal<Registry<T>>();
}

}  // namespace safecu::detail
