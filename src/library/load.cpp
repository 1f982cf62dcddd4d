#include <cstring>
#include <safecu/library/unsafe.hpp>
#include <unordered_set>

#include "device/states.hpp"
#include "image/parts.hpp"
#include "library/compiler_log.hpp"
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

/// Gives the values of the options, which the driver wants a copy of for each image.
Result<std::vector<void*>> set_jit_options(Code& code, const LibraryOptions& options) {
  std::vector<void*> values;
  const auto add = [&](CUjit_option option, std::uintptr_t value) {
    code.jit_options.push_back(option);
    values.push_back(reinterpret_cast<void*>(value));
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
  return values;
}

/// What a relocatable cubin lacks, for messages. Empty for other code.
std::string unlinked_remark(const std::optional<ImageInfo>& code) {
  if (!code || !code->relocatable) return {};
  const std::string names = symbol_listing(code->symbols, [](const ImageSymbol& symbol) {
    return symbol.linkage == ImageSymbol::Linkage::undefined;
  });
  return text("the cubin is relocatable",
              names.empty() ? "" : " and has unresolved symbols: ", names,
              "; link it first, with Linker or nvcc -dlink");
}

/// The driver crashes on an initial value that holds the address of an undefined function.
Result<void> check_resolved(const Image& image, const std::optional<ImageInfo>& code) {
  if (!code || !code->relocatable) return {};
  const std::string names = symbol_listing(code->symbols, [](const ImageSymbol& symbol) {
    return symbol.linkage == ImageSymbol::Linkage::undefined && symbol.in_data &&
           !symbol.is_variable;
  });
  if (names.empty()) return {};
  return fail(Errc::invalid_image, "it is ", image.description,
              ", and its data points to unresolved functions: ", names,
              "; link it first, with Linker or nvcc -dlink");
}

/// Hands the images of one input to the driver, each as a `CUlibrary` of its own.
class Loader {
 public:
  Loader(Code& code, std::vector<void*> jit_values)
      : code_(code), jit_values_(std::move(jit_values)) {}

  /// Leaves out the parts that cannot be loaded. If none can, it fails with the first one's cause.
  Result<LibraryContents> run(const std::vector<ImagePart>& parts) {
    // Reserved first, so that storing a handle cannot throw and leak it.
    code_.natives.reserve(parts.size());
    std::vector<Status> failures;
    for (const ImagePart& part : parts) {
      const Result<void> loaded = load_part(part, parts.size() > 1);
      if (loaded) continue;
      const Status& cause = loaded.error();
      const bool is_the_images_fault =
          cause.code() == Errc::invalid_image || cause.code() == Errc::not_found;
      const bool is_fatal_to_all = contents_.parts.empty() || cause.code() == Errc::out_of_memory;
      if (!is_the_images_fault && is_fatal_to_all) return Failure(cause);
      log(text(part.label(), " was left out: ", cause.message()));
      failures.push_back(cause);
    }
    if (contents_.parts.empty()) {
      if (parts.size() == 1) return Failure(failures[0]);
      return fail_in(failures[0], "none of its ", parts.size(), " parts can be loaded; the first");
    }
    if (!failures.empty()) {
      contents_.left_out = text(failures.size(), " of the input's ", parts.size(),
                                " parts could not be loaded, and jit_log() says why");
    }
    return std::move(contents_);
  }

 private:
  Result<void> load_part(const ImagePart& part, bool one_of_several) {
    if (!part.image) return Failure(part.image.error());
    const Image& image = *part.image;
    SAFECU_TRY(check_loadable(image));
    const auto& limits = code_.context()->limits();
    const std::optional<ImageInfo> chosen = code_for(image, limits.major * 10 + limits.minor);
    SAFECU_TRY(check_resolved(image, chosen));

    std::string unlinked = unlinked_remark(chosen);
    const CUresult result = send(image);
    if (result != CUDA_SUCCESS) return rejected(result, image, unlinked);
    log(log_text(code_.info_log));
    contents_.parts.push_back({code_.natives.back().handle, std::move(unlinked)});
    if (!chosen) return {};

    if (one_of_several) log_repeats(part, chosen->symbols);
    for (const ImageSymbol& symbol : chosen->symbols) {
      if (symbol.is_named_variable()) contents_.variables.push_back(symbol.name);
      if (symbol.param_count)
        contents_.parts.back().param_counts[symbol.name] = *symbol.param_count;
    }
    if (contents_.parts.size() == 1) contents_.variables_of_first = contents_.variables.size();
    return {};
  }

  CUresult send(const Image& image) {
    code_.info_log[0] = code_.error_log[0] = '\0';
    Code::Native native{nullptr, jit_values_};
    const CUresult result = api().LibraryLoadData(
        &native.handle, image.bytes.data(), code_.jit_options.data(), native.jit_values.data(),
        static_cast<unsigned>(code_.jit_options.size()), nullptr, nullptr, 0);
    if (result != CUDA_SUCCESS) return result;
    code_.natives.push_back(std::move(native));
    // The driver looks at the image only when a context first needs it.
    CUmodule module = nullptr;
    return api().LibraryGetModule(&module, code_.natives.back().handle);
  }

  Failure rejected(CUresult result, const Image& image, std::string_view unlinked) const {
    const Context& context = *code_.context();
    const Status cause =
        driver_failure(result, {"it is ", image.description, ", and device ", context.ordinal(),
                                " is sm_", context.limits().major, context.limits().minor,
                                " with a driver for CUDA ", version_text(api().version)})
            .value();
    const std::string errors = with_advice(log_text(code_.error_log));
    return Failure(Status(cause.code(),
                          text(cause.message(), unlinked.empty() ? "" : "; ", unlinked,
                               errors.empty() ? "" : "\n", errors),
                          result));
  }

  void log_repeats(const ImagePart& part, const std::vector<ImageSymbol>& symbols) {
    const auto can_clash = [](const ImageSymbol& symbol) {
      return symbol.linkage == ImageSymbol::Linkage::unique || symbol.is_named_variable();
    };
    const std::string names = symbol_listing(symbols, [&](const ImageSymbol& symbol) {
      return can_clash(symbol) && defined_.contains(symbol.name);
    });
    if (!names.empty()) {
      log(text(part.label(), " defines again, and lookups find the earlier one: ", names));
    }
    for (const ImageSymbol& symbol : symbols) {
      if (can_clash(symbol)) defined_.insert(symbol.name);
    }
  }

  void log(std::string_view lines) {
    if (!lines.empty()) contents_.jit_log += text(contents_.jit_log.empty() ? "" : "\n", lines);
  }

  Code& code_;
  const std::vector<void*> jit_values_;
  LibraryContents contents_;
  std::unordered_set<std::string> defined_;
};

// Files go through memory too: the driver must see the very bytes that were checked.
Result<Library> load(const Device& device, std::span<const std::byte> bytes,
                     const LibraryOptions& options) {
  SAFECU_TRY(may_call_driver());
  const std::vector<ImagePart> parts = SAFECU_TRY(check_image_parts(bytes));
  serve_drops({.blocking = WaitPolicy::when_idle});
  return with_room(*context_of(device), [&]() -> Result<Library> {
    auto code = make_ref<Code>(context_of(device));
    Loader loader(*code, SAFECU_TRY(set_jit_options(*code, options)));
    Scope scope;
    SAFECU_TRY(scope.enter_relaxed(device.native_handle()));
    LibraryContents contents = SAFECU_TRY(loader.run(parts));
    return Access::make<Library>(
        make_ref<LibraryState>(std::move(code), options, std::move(contents)));
  });
}

Result<Library> wrap(const Device& device, CUlibrary library, bool owned, KeepAlive keep) {
  SAFECU_TRY(may_call_driver());
  if (library == nullptr) return fail(Errc::invalid_argument, "wrapping a library: it is null");
  auto code = make_ref<Code>(context_of(device));
  code->natives.push_back({library, {}});
  code->owned = owned;
  code->keep = std::move(keep);
  LibraryContents contents;
  contents.parts.push_back({library, ""});
  auto state = make_ref<LibraryState>(std::move(code), LibraryOptions(), std::move(contents));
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
