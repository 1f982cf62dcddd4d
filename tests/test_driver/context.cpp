#include "test_driver/context.hpp"

#include "test_driver/capture.hpp"
#include "test_driver/code.hpp"
#include "test_driver/memory.hpp"

namespace test_driver {
namespace {

constexpr std::size_t base_footprint = 266 * mebibyte;
constexpr std::size_t largest_stack = std::size_t{512} * 1024;

struct Primaries : std::array<Ref<Context>, 2> {};

Ref<Context>& primary_of(CUdevice device) {
  check_device(device);
  return the<Primaries>()[device];
}

std::size_t resident_threads(CUdevice device) {
  return static_cast<std::size_t>(attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)) *
         attribute(device, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
}

Ref<Context> make_context(CUdevice device) {
  auto context = std::make_shared<Context>();
  context->device = device;
  take_memory(device, context->footprint());
  return context;
}

// The real driver frees what is left without a word. Only a fault excuses that here.
void destroy(Context& context) {
  context.destroyed = true;
  const std::size_t left = destroy_streams_and_events(context) + destroy_memory(context);
  destroy_functions(context);
  give_memory(context.device, context.footprint());
  if (left > 0 && context.fault == CUDA_SUCCESS) {
    violation("a context was destroyed with " + std::to_string(left) +
              " of its streams, events and allocations still alive");
  }
}

}  // namespace

std::size_t Context::footprint() const {
  return base_footprint +
         round_up(limits[CU_LIMIT_STACK_SIZE] * resident_threads(device), 2 * mebibyte);
}

void Context::reserve_stack(std::size_t bytes) {
  std::size_t& limit = limits[CU_LIMIT_STACK_SIZE];
  if (bytes <= limit) return;
  require(bytes <= largest_stack);
  const std::size_t threads = resident_threads(device);
  take_memory(device, round_up(round_up(bytes, 16) * threads, 2 * mebibyte) -
                          round_up(limit * threads, 2 * mebibyte));
  limit = round_up(bytes, 16);
}

Ref<Context> live_context(CUcontext handle) {
  if (const Ref<Green> green = green_of(handle)) return green->primary;
  Ref<Context> context = get<Context>(handle);
  if (context->destroyed) refuse("a context that is destroyed", CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return context;
}

Ref<Context> current_context() {
  require(!this_thread().contexts.empty(), CUDA_ERROR_INVALID_CONTEXT);
  return live_context(this_thread().contexts.back());
}

Ref<Context> context_or_current(CUcontext handle) {
  return handle == nullptr ? current_context() : live_context(handle);
}

CUresult api::DevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  require(handle != nullptr);
  Ref<Context>& primary = primary_of(device);
  if (primary == nullptr || primary->destroyed) {
    const Ref<Context> next = make_context(device);
    next->primary = true;
    next->handle = primary == nullptr ? new_handle<CUcontext>() : primary->handle;
    primary = the<Table<Context>>()[next->handle] = next;
  }
  ++primary->retains;
  count(Object::context, 1);
  *handle = primary->handle;
  return CUDA_SUCCESS;
}

CUresult api::DevicePrimaryCtxRelease(CUdevice device) {
  const Ref<Context> primary = primary_of(device);
  if (primary == nullptr || primary->retains == 0) {
    refuse("more releases than retains", CUDA_ERROR_INVALID_CONTEXT);
  }
  if (primary->retains == 1) {
    check_unsafe_call();
    wait_for_all(*primary);
  }
  count(Object::context, -1);
  if (--primary->retains == 0) destroy(*primary);
  return CUDA_SUCCESS;
}

CUresult api::DevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  const Ref<Context>& primary = primary_of(device);
  at(flags) = 0;
  at(active) = primary != nullptr && !primary->destroyed;
  return CUDA_SUCCESS;
}

CUresult api::CtxCreate(CUcontext* handle, unsigned /*flags*/, CUdevice device) {
  require(handle != nullptr);
  *handle = publish(make_context(device))->handle;
  count(Object::context, 1);
  return CtxPushCurrent(*handle);
}

CUresult api::CtxDestroy(CUcontext handle) {
  const Ref<Context> context = live_context(handle);
  if (context->primary) refuse("a primary context", CUDA_ERROR_INVALID_CONTEXT);
  check_unsafe_call();
  wait_for_all(*context);
  count(Object::context, -1);
  destroy(*context);
  auto& stack = this_thread().contexts;
  if (!stack.empty() && stack.back() == handle) stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult api::CtxGetCurrent(CUcontext* handle) {
  const auto& stack = this_thread().contexts;
  at(handle) = stack.empty() ? nullptr : stack.back();
  return CUDA_SUCCESS;
}

CUresult api::CtxSetCurrent(CUcontext handle) {
  auto& stack = this_thread().contexts;
  if (handle != nullptr) CtxPushCurrent(handle);
  const std::ptrdiff_t depth = handle != nullptr ? 2 : 1;
  if (std::ssize(stack) >= depth) stack.erase(stack.end() - depth);
  return CUDA_SUCCESS;
}

CUresult api::CtxPushCurrent(CUcontext handle) {
  require(handle != nullptr);
  if (!get<Context>(handle)->primary) live_context(handle);
  this_thread().contexts.push_back(handle);
  return CUDA_SUCCESS;
}

CUresult api::CtxPopCurrent(CUcontext* handle) {
  auto& stack = this_thread().contexts;
  require(!stack.empty(), CUDA_ERROR_INVALID_CONTEXT);
  if (handle != nullptr) *handle = stack.back();
  stack.pop_back();
  return CUDA_SUCCESS;
}

// These two are how a caller finds out that a context is gone, so asking is no violation.
CUresult api::CtxGetId(CUcontext handle, unsigned long long* id) {
  if (handle == nullptr) CtxGetCurrent(&handle);
  const Ref<Context> context = get<Context>(handle);
  require(!context->destroyed, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  at(id) = context->id;
  return CUDA_SUCCESS;
}

CUresult api::CtxGetDevice(CUdevice* device) {
  unsigned long long id = 0;
  CtxGetId(nullptr, &id);
  at(device) = current_context()->device;
  return CUDA_SUCCESS;
}

CUresult api::CtxSynchronize() {
  const Ref<Context> context = current_context();
  check_no_capture_in(*context);
  check_unsafe_call();
  wait_for_own_streams(*context);  // The real driver does not wait for a graph on the others.
  synchronize_pools(nullptr);
  return context->fault;
}

CUresult api::CtxGetLimit(std::size_t* value, CUlimit limit) {
  const Ref<Context> context = current_context();
  require(limit < context->limits.size(), CUDA_ERROR_UNSUPPORTED_LIMIT);
  at(value) = context->limits[limit];
  return CUDA_SUCCESS;
}

CUresult api::CtxSetLimit(CUlimit limit, std::size_t value) {
  const Ref<Context> context = current_context();
  require(limit < context->limits.size(), CUDA_ERROR_UNSUPPORTED_LIMIT);
  check_unsafe_call();
  wait_for_all(*context);
  if (limit == CU_LIMIT_STACK_SIZE && value > context->limits[limit]) {
    context->reserve_stack(value);
    return CUDA_SUCCESS;
  }
  const std::size_t before = context->footprint();
  context->limits[limit] = limit == CU_LIMIT_STACK_SIZE ? round_up(value, 16) : value;
  give_memory(context->device, before - context->footprint());
  return CUDA_SUCCESS;
}

CUresult api::CtxGetCacheConfig(CUfunc_cache* config) {
  at(config) = current_context()->cache_config;
  return CUDA_SUCCESS;
}

CUresult api::CtxSetCacheConfig(CUfunc_cache config) {
  current_context()->cache_config = config;
  return CUDA_SUCCESS;
}

CUresult api::CtxGetStreamPriorityRange(int* least, int* greatest) {
  if (least != nullptr) *least = 0;
  if (greatest != nullptr) *greatest = greatest_priority;
  return CUDA_SUCCESS;
}

CUresult api::CtxEnablePeerAccess(CUcontext peer_handle, unsigned flags) {
  const Ref<Context> context = current_context();
  const Ref<Context> peer = live_context(peer_handle);
  require(flags == 0);
  require(peer != context, CUDA_ERROR_INVALID_CONTEXT);
  require(peer->device != context->device, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
  check_unsafe_call();
  require(context->peers.insert(peer->id).second, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  return CUDA_SUCCESS;
}

}  // namespace test_driver
