// Memory on loan from a user's MemoryResource.
#pragma once

#include <exception>
#include <new>
#include <safecu/memory/unsafe.hpp>

#include "memory/usage.hpp"
#include "resource/drop.hpp"

namespace safecu::detail {

/// Gives the memory back when it is released. It is the keeper of the `Allocation` over it.
class ResourceLoan final : public Resource {
 public:
  /// It needs a relaxed scope, and no lock may be held.
  [[nodiscard]] static Result<Ref<ResourceLoan>> take(
      const Ref<Context>& context, const std::shared_ptr<unsafe::MemoryResource>& from,
      CUstream stream, std::size_t size) {
    void* address = SAFECU_TRY(ask(*from, stream, size));
    if (address == nullptr) return fail(Errc::out_of_memory, "the resource gave null");
    return Ref<ResourceLoan>::adopt(new ResourceLoan(context, from, address, size));
  }

  /// A stream of that context on which safecu queues nothing.
  static CUstream idle_stream(const Context& context) {
    return context.pool_stream() != nullptr ? context.pool_stream() : CU_STREAM_PER_THREAD;
  }

  CUdeviceptr address() const { return reinterpret_cast<CUdeviceptr>(address_); }

 private:
  ResourceLoan(const Ref<Context>& context, const std::shared_ptr<unsafe::MemoryResource>& from,
               void* address, std::size_t size)
      : Resource(context),
        from_(*from),
        keep_(from),
        address_(address),
        size_(size),
        counted_(*context, CountedAs::resource, size) {}

  static Result<void*> ask(unsafe::MemoryResource& from, CUstream stream, std::size_t size) {
    try {
      return from.allocate(stream, size);
    } catch (const std::bad_alloc& error) {
      return fail(Errc::out_of_memory, "the resource threw: ", error.what());
    } catch (const std::exception& error) {
      return fail(Errc::callback_failed, "the resource threw: ", error.what());
    } catch (...) {
      return fail(Errc::callback_failed, "the resource threw");
    }
  }

  CUresult release() noexcept override {
    const InUserCode in_user_code;
    from_.deallocate(idle_stream(*context()), address_, size_);
    return CUDA_SUCCESS;
  }

  unsafe::MemoryResource& from_;
  const UserObject keep_;
  void* const address_;
  const std::size_t size_;
  const CountedBytes counted_;
};

}  // namespace safecu::detail
