// Keeping alive what operations name.
#pragma once

#include "operation/counted_set.hpp"
#include "operation/operation.hpp"

namespace safecu::detail {

/// The resources, libraries and contexts of some operations.
class Holdings {
 public:
  /// Hears of each resource, code included, when the first operation names it and the last goes.
  class Watcher {
   public:
    virtual void acquired(Resource& resource) = 0;
    virtual void releasing(Resource& resource) = 0;

   protected:
    ~Watcher() = default;
  };

  /// Drops what has been removed, when it goes out of scope. A drop can run a user's destructor, so
  /// it must last until the caller holds no lock and its own state is whole.
  class [[nodiscard]] Removed {
   public:
    explicit Removed(Holdings& holdings) : references_(&holdings.removed_) {}
    Removed(Removed&& other) noexcept : references_(std::exchange(other.references_, nullptr)) {}
    Removed& operator=(Removed&&) = delete;
    ~Removed() {
      if (references_ != nullptr && !references_->empty()) [[unlikely]]
        drop(*references_);
    }

   private:
    static void drop(std::vector<Ref<Shared>>& references) noexcept;

    std::vector<Ref<Shared>>* references_;
  };

  explicit Holdings(Watcher* watcher = nullptr) : watcher_(watcher) {}
  Holdings(const Holdings&) = delete;
  Holdings& operator=(const Holdings&) = delete;
  ~Holdings();

  [[gnu::always_inline]] void add(Resource& resource) {
    if (resources_.add(resource) && watcher_ != nullptr) [[unlikely]]
      watcher_->acquired(resource);
  }
  void add(const Operation& operation);
  /// What `add(operation)` does for a launch, apart from its accesses.
  [[gnu::always_inline]] void add_code(CodeOwner& owner, Context& context) {
    add_owner(owner);
    if (owner.home().get() != &context) contexts_.add(context);
  }
  /// Holds all that `other` does, for as long as this lasts.
  void add(const Holdings& other);

  // These two need a `Removed`.
  [[gnu::always_inline]] void remove(Resource& resource) {
    if (Ref<Resource> last = resources_.remove(resource)) [[unlikely]]
      retire(resource, std::move(last).as<Shared>());
  }
  void remove(const Operation& operation);

  /// `owner` is only compared, so it may be null or gone.
  bool holds(const CodeOwner* owner) const { return owners_.contains(owner); }
  bool holds(const Resource& resource) const { return resources_.contains(&resource); }

  /// Both must have the same watcher.
  void swap(Holdings& other) noexcept;

  template <class Visit>
  void for_each_code(Visit visit) const {
    owners_.for_each([&](CodeOwner& owner) { visit(*owner.code()); });
  }
  /// Code is included.
  template <class Visit>
  void for_each_resource(Visit visit) const {
    resources_.for_each(visit);
    for_each_code(visit);
  }
  /// For moving an access from one resource that is held to another.
  UseCounts& uses() { return resources_; }
  /// The events that wait nodes wait for.
  const CountedSet<EventState>& awaited() const { return awaited_; }

 private:
  [[gnu::always_inline]] void add_owner(CodeOwner& owner) {
    if (owners_.add(owner) && watcher_ != nullptr) watcher_->acquired(*owner.code());
  }
  void remove_owner(CodeOwner& owner);
  void retire(Resource& resource, Ref<Shared> reference);

  Watcher* const watcher_;
  std::vector<Ref<Shared>> removed_;
  CountedSet<Resource> resources_;
  CountedSet<CodeOwner> owners_;
  CountedSet<Context> contexts_;
  CountedSet<EventState> awaited_;  // Each is among `resources_` too.
};

/// A reference to each resource that `operation` names, its code included.
std::vector<Ref<Resource>> resources_of(const Operation& operation);

}  // namespace safecu::detail
