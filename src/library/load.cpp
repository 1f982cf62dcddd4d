#include <cstring>
#include <safecu/library/unsafe.hpp>

#include "device/states.hpp"
#include "library/image.hpp"
#include "library/library_state.hpp"

namespace safecu {

using namespace detail;

namespace {

constexpr std::size_t log_bytes = 16 << 10;

std::string log_text(const std::vector<char>& log) {
  std::string out(log.data(), strnlen(log.data(), log.size()));
  out.erase(out.find_last_not_of(" \n") + 1);
  return out;
}

Result<void> set_jit_options(Code& code, const LibraryOptions& options) {
  const auto add = [&](CUjit_option option, std::uintptr_t value) {
    code.jit_options.push_back(option);
    code.jit_values.push_back(reinterpret_cast<void*>(value));
  };
  const auto add_within = [&](CUjit_option option, const char* name, std::optional<int> value,
                              int least, int most) -> Result<void> {
    if (!value) return {};
    if (*value < least || *value > most) {
      return fail(Errc::out_of_range, name, " is ", *value, ", and takes ", least, " to ", most);
    }
    add(option, *value);
    return {};
  };
  code.info_log.resize(options.verbose ? 64 * log_bytes : log_bytes);
  code.error_log.resize(log_bytes);
  add(CU_JIT_INFO_LOG_BUFFER, reinterpret_cast<std::uintptr_t>(code.info_log.data()));
  add(CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, code.info_log.size());
  add(CU_JIT_ERROR_LOG_BUFFER, reinterpret_cast<std::uintptr_t>(code.error_log.data()));
  add(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, code.error_log.size());
  SAFECU_TRY(
      add_within(CU_JIT_MAX_REGISTERS, "max_register_count", options.max_register_count, 1, 255));
  SAFECU_TRY(add_within(CU_JIT_OPTIMIZATION_LEVEL, "optimization_level", options.optimization_level,
                        0, 4));
  if (options.lineinfo) add(CU_JIT_GENERATE_LINE_INFO, 1);
  if (options.debug) add(CU_JIT_GENERATE_DEBUG_INFO, 1);
  if (options.verbose) add(CU_JIT_LOG_VERBOSE, 1);
  return {};
}

Failure rejected(CUresult result, const Image& image, const Code& code) {
  const Context& context = *code.context();
  const Status cause =
      driver_failure(result, {"it is ", image.description, ", and device ", context.ordinal(),
                              " is sm_", context.limits().major, context.limits().minor,
                              " with a driver for CUDA ", version_text(api().version)})
          .value();
  const std::string log = log_text(code.error_log);
  return Failure(Status(cause.code(), text(cause.message(), log.empty() ? "" : "\n", log), result));
}

// Files go through memory too: the driver must see the very bytes that were checked.
Result<Library> load(const Device& device, std::span<const std::byte> bytes,
                     const LibraryOptions& options) {
  SAFECU_TRY(may_call_driver());
  const Image image = SAFECU_TRY(check_image(bytes));
  auto code = make_ref<Code>(context_of(device));
  SAFECU_TRY(set_jit_options(*code, options));
  serve_drops({.blocking = WaitPolicy::when_idle});

  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(device.native_handle()));
  CUlibrary native = nullptr;
  CUresult result = api().LibraryLoadData(
      &native, image.bytes.data(), code->jit_options.data(), code->jit_values.data(),
      static_cast<unsigned>(code->jit_options.size()), nullptr, nullptr, 0);
  if (result == CUDA_SUCCESS) {
    code->native = native;
    // The driver looks at the image only when a context first needs it.
    CUmodule module = nullptr;
    result = api().LibraryGetModule(&module, native);
  }
  if (result != CUDA_SUCCESS) return rejected(result, image, *code);
  std::string log = log_text(code->info_log);
  return Access::make<Library>(
      make_ref<LibraryState>(std::move(code), options.symbol_mapping, std::move(log)));
}

Result<Library> wrap(const Device& device, CUlibrary library, bool owned, KeepAlive keep) {
  SAFECU_TRY(may_call_driver());
  if (library == nullptr) return fail(Errc::invalid_argument, "wrapping a library: it is null");
  auto code = make_ref<Code>(context_of(device));
  code->native = library;
  code->owned = owned;
  code->keep = std::move(keep);
  auto state = make_ref<LibraryState>(std::move(code), std::vector<SymbolMapping>(), std::string());
  state->expose();
  return Access::make<Library>(std::move(state));
}

Result<Kernel<>> kernel_of(Result<Ref<CodeOwner>> borrowed) {
  Ref<CodeOwner> owner = SAFECU_TRY(during(std::move(borrowed), "borrowing a kernel"));
  auto kernel = Ref<KernelState>::share(&owner->only_kernel());
  return Access::make<Kernel<>>(std::move(kernel), std::move(owner).as<Shared>());
}

}  // namespace

Result<Library> Library::load_file(const Device& device, const std::filesystem::path& path,
                                   const LibraryOptions& options) {
  const auto bytes = SAFECU_TRY(during(read_image_file(path), "loading ", path.native()));
  return during(load(device, bytes, options), "loading ", path.native());
}

Result<Library> Library::load_data(const Device& device, std::span<const std::byte> image,
                                   const LibraryOptions& options) {
  return during(load(device, image, options), "loading an image of ", image.size(), " bytes");
}

Result<Library> unsafe::borrow_library(const Device& device, CUlibrary library, KeepAlive keep) {
  return wrap(device, library, false, std::move(keep));
}

Result<Library> unsafe::adopt_library(const Device& device, CUlibrary library, KeepAlive keep) {
  return wrap(device, library, true, std::move(keep));
}

Result<Kernel<>> unsafe::borrow_kernel(const Device& device, CUkernel kernel, KeepAlive keep) {
  return kernel_of(CodeOwner::borrow(context_of(device), kernel, nullptr, std::move(keep)));
}

Result<Kernel<>> unsafe::borrow_function(const Device& device, CUfunction function,
                                         KeepAlive keep) {
  return kernel_of(CodeOwner::borrow(context_of(device), nullptr, function, std::move(keep)));
}

}  // namespace safecu
