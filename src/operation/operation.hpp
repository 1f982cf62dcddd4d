// One checked piece of work, for a stream, a capture, a new node or an update.
#pragma once

#include <safecu/detail/resource_access.hpp>
#include <safecu/launch/value.hpp>
#include <variant>

#include "memory/allocation.hpp"
#include "operation/kernel_launch.hpp"
#include "resource/callback.hpp"

namespace safecu::detail {

struct Nested;

using Origin = ResourceAccess::Origin;

struct Memcpy {
  CUdeviceptr target = 0;
  CUdeviceptr source = 0;
  std::size_t size = 0;
};

struct Memset {
  CUdeviceptr target = 0;  ///< 0 if only its shape is known.
  std::size_t width = 0;   ///< In units.
  std::size_t unit_size = 1;
  unsigned value = 0;
  std::size_t rows = 1;
  std::size_t pitch = 0;
};

/// A fill that is a child graph to the driver.
struct WideFill {
  CUdeviceptr target = 0;
  std::size_t count = 0;
  std::shared_ptr<const std::vector<std::byte>> value;
};

struct HostCall {
  HostCallback* callback;
  void* argument;  ///< It tells apart callbacks that have had one address.
};

struct EventRecord {
  EventState* event;
};

struct EventWait {
  EventState* event;
};

struct ValueOperation {
  std::shared_ptr<CUstreamBatchMemOpParams> params;  ///< A node's parameters point to them.
};

struct ChildGraph {
  std::shared_ptr<const Nested> nested;
};

/// What is done, and to which resources. It keeps none of them alive: a `Work` does that on a
/// stream, and `Holdings` in a graph or an executable.
struct Operation {
  /// It is `std::monostate` where only the accesses matter, or are all that is known.
  std::variant<std::monostate, KernelLaunch, Memcpy, Memset, WideFill, HostCall, EventRecord,
               EventWait, ValueOperation, ChildGraph>
      action;
  InlineVector<ResourceAccess, 2> accesses{};  ///< By ascending `offset`.

  /// Null if the action is of another kind.
  template <class Action>
  Action* as() {
    return std::get_if<Action>(&action);
  }
  template <class Action>
  const Action* as() const {
    return std::get_if<Action>(&action);
  }
  /// Null unless it is a launch whose values are known.
  const KernelLaunch* known_launch() const {
    const auto* launch = as<KernelLaunch>();
    return launch != nullptr && launch->kernel != nullptr ? launch : nullptr;
  }
  /// The same for that launch's kernel.
  const KernelState* kernel() const {
    return as<KernelLaunch>() != nullptr ? as<KernelLaunch>()->kernel : nullptr;
  }
  /// Null unless it is a child graph.
  const Nested* nested() const {
    const auto* child = as<ChildGraph>();
    return child != nullptr ? child->nested.get() : nullptr;
  }
};

inline Resource& resource_of(const ResourceAccess& access) {
  return *static_cast<Resource*>(access.resource);
}

/// Whether it must lie between an allocate node and a free node. What is found never fails a call.
inline bool names_graph_memory(const ResourceAccess& access) {
  return resource_of(access).graph() != 0 && access.origin != Origin::found;
}

inline AddressRange range_of(const ResourceAccess& access) { return {access.address, access.size}; }

/// The first of a launch's accesses whose offset is at least `offset`.
template <class Range>
auto* first_access_from(Range& accesses, std::size_t offset) {
  return std::ranges::partition_point(
      accesses, [&](const ResourceAccess& access) { return access.offset < offset; });
}

ResourceAccess range_access(Shared* resource, AddressRange range, bool writes);
/// A write to all of `resource`, which is what an access of unknown reach counts as.
ResourceAccess whole_access(Resource& resource);
/// `bytes` must have an allocation.
ResourceAccess access_to(const Bytes& bytes, bool writes);

/// Adds an access for each slice that the `uses` of `arg`, which lies at `offset`, names.
void add_declared(Operation& operation, const Arg& arg, std::size_t offset, bool in_field);

inline std::size_t count_resources(std::span<const Arg> args) {
  return std::ranges::count_if(args, [](const Arg& arg) { return arg.resource != nullptr; });
}

/// The common sizes are spelled out, so that they take no call.
[[gnu::always_inline]] inline void copy_argument(const Arg& arg, std::byte* to) {
  if (arg.size == 8) {
    std::memcpy(to, arg.data, 8);
  } else if (arg.size == 4) {
    std::memcpy(to, arg.data, 4);
  } else {
    std::memcpy(to, arg.data, arg.size);
  }
}

/// Writes the argument block, and an access for each argument that has a resource.
[[gnu::always_inline]] inline void copy_arguments(std::span<const Arg> args, const Layout& layout,
                                                  std::byte* bytes, ResourceAccess* accesses) {
  if (layout.has_padding) std::memset(bytes, 0, layout.block_size);
  const ParamSpec* param = layout.specs.data();
  for (const Arg& arg : args) {
    const ParamSpec spec = *param++;
    if (arg.resource != nullptr) *accesses++ = ResourceAccess::of(arg, spec, spec.offset);
    copy_argument(arg, bytes + spec.offset);
  }
}

/// Makes `operation` a copy of `call`, in the memory that it has, and returns its action. It needs
/// a `Finder` too.
KernelLaunch& assign_launch(Operation& operation, const Call& call, CodeOwner& owner);
/// Checks a copy by work in `graph`, which is 0 on a stream.
[[nodiscard]] Result<Operation> copy_operation(const Bytes& target, const Bytes& source,
                                               std::size_t element, std::uint64_t graph);
Operation callback_operation(HostCallback& callback);
/// Checks a wait or a write by work in `context` and `graph`. It needs a relaxed scope.
[[nodiscard]] Result<Operation> value_operation(const ValueRequest& request, const Context& context,
                                                std::uint64_t graph);

/// Fails unless the two sides of a copy, given in bytes, are equally long.
[[nodiscard]] Result<void> check_copy_sizes(std::size_t target, std::size_t source,
                                            std::size_t element);

/// Queues a copy, a memset, a value operation or a host call. Launches have `launch`.
[[nodiscard]] CUresult queue_operation(const Operation& operation, CUstream stream);
/// The node for one of those, or for an event. Launches have `with_kernel_params`.
CUgraphNodeParams node_params(const Operation& operation, const Context& context);

}  // namespace safecu::detail
