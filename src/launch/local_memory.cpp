#include "launch/local_memory.hpp"

namespace safecu::detail {
namespace {

constexpr std::size_t default_stack_bytes = 1024;

}  // namespace

Result<std::size_t> frame_bytes(KernelState& kernel, const Context& context) {
  return SAFECU_TRY(kernel.attribute(FunctionAttribute::local_size_bytes, context.ordinal()));
}

std::uint64_t local_reservation(std::size_t frame_bytes, const Context& context) {
  return frame_bytes * context.limits().resident_threads();
}

std::string local_memory_note(std::size_t frame_bytes, const Context& context) {
  if (frame_bytes <= default_stack_bytes) return {};
  return text("its local memory needs ", local_reservation(frame_bytes, context), " bytes (",
              frame_bytes, " for each of the ", context.limits().resident_threads(),
              " threads that can be resident, whatever the grid)");
}

Result<void> make_room_for_frames(std::size_t frame_bytes, const Context& context) {
  if (frame_bytes <= default_stack_bytes) return {};
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context.native()));
  std::size_t stack_bytes = 0;
  SAFECU_TRY(check(api().CtxGetLimit(&stack_bytes, CU_LIMIT_STACK_SIZE)));
  if (frame_bytes <= stack_bytes) return {};
  return with_room(context, [&]() -> Result<void> {
    if (local_reservation(frame_bytes - stack_bytes, context) <= SAFECU_TRY(free_bytes()))
      return {};
    return fail(Errc::out_of_memory, local_memory_note(frame_bytes, context));
  });
}

}  // namespace safecu::detail
