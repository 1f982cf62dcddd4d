#include "operation/holdings.hpp"

#include "operation/nested.hpp"

namespace safecu::detail {
namespace {

template <class Visit>
void for_each_owner(const Operation& operation, Visit visit) {
  if (const KernelLaunch* launch = operation.known_launch()) visit(*launch->owner);
  if (const Nested* nested = operation.nested()) {
    for (CodeOwner* owner : nested->owners) visit(*owner);
  }
}

template <class Visit>
void for_each_awaited(const Operation& operation, Visit visit) {
  if (const auto* wait = operation.as<EventWait>()) visit(*wait->event);
  if (const Nested* nested = operation.nested()) {
    for (EventState* event : nested->awaited) visit(*event);
  }
}

/// That of a launch, unless its code holds it.
Context* context_to_hold(const Operation& operation) {
  const auto* launch = operation.as<KernelLaunch>();
  if (launch == nullptr) return nullptr;
  const bool is_held = launch->owner != nullptr && launch->owner->home().get() == launch->context;
  return is_held ? nullptr : launch->context;
}

}  // namespace

void Holdings::Removed::drop(std::vector<Ref<Shared>>& references) noexcept {
  // The last drop may destroy the list, where the caller has no reference to its owner.
  for (bool more = true; more;) {
    Ref<Shared> last = std::move(references.back());
    references.pop_back();
    more = !references.empty();
    last = {};
    more = more && !references.empty();
  }
}

Holdings::~Holdings() {
  if (watcher_ == nullptr) return;
  for_each_resource([&](Resource& resource) { watcher_->releasing(resource); });
}

void Holdings::remove_owner(CodeOwner& owner) {
  if (Ref<CodeOwner> last = owners_.remove(owner))
    retire(*owner.code(), std::move(last).as<Shared>());
}

void Holdings::retire(Resource& resource, Ref<Shared> reference) {
  if (watcher_ != nullptr) watcher_->releasing(resource);
  removed_.push_back(std::move(reference));
}

void Holdings::add(const Operation& operation) {
  for (const ResourceAccess& access : operation.accesses) add(resource_of(access));
  for_each_owner(operation, [&](CodeOwner& owner) { add_owner(owner); });
  for_each_awaited(operation, [&](EventState& event) { awaited_.add(event); });
  if (Context* context = context_to_hold(operation)) contexts_.add(*context);
}

void Holdings::add(const Holdings& other) {
  other.resources_.for_each([&](Resource& resource) { add(resource); });
  other.owners_.for_each([&](CodeOwner& owner) { add_owner(owner); });
  other.awaited_.for_each([&](EventState& event) { awaited_.add(event); });
  other.contexts_.for_each([&](Context& context) { contexts_.add(context); });
}

void Holdings::remove(const Operation& operation) {
  Context* const context = context_to_hold(operation);
  for_each_awaited(operation, [&](EventState& event) { awaited_.remove(event); });
  for (const ResourceAccess& access : operation.accesses) remove(resource_of(access));
  for_each_owner(operation, [&](CodeOwner& owner) { remove_owner(owner); });
  if (context == nullptr) return;
  if (Ref<Context> last = contexts_.remove(*context)) {
    removed_.push_back(std::move(last).as<Shared>());
  }
}

void Holdings::swap(Holdings& other) noexcept {
  resources_.swap(other.resources_);
  owners_.swap(other.owners_);
  contexts_.swap(other.contexts_);
  awaited_.swap(other.awaited_);
}

std::vector<Ref<Resource>> resources_of(const Operation& operation) {
  std::vector<Ref<Resource>> resources;
  for (const ResourceAccess& access : operation.accesses) {
    resources.push_back(hold(resource_of(access)));
  }
  for_each_owner(operation, [&](const CodeOwner& owner) { resources.push_back(owner.code()); });
  return resources;
}

}  // namespace safecu::detail
