#include <algorithm>
#include <numeric>
#include <tuple>

#include "library/library_state.hpp"
#include "symbol/name_index_guess.hpp"

namespace safecu {
namespace detail {
namespace {

Result<std::vector<CUkernel>> kernels_of(CUlibrary library) {
  unsigned count = 0;
  SAFECU_TRY(check(api().LibraryGetKernelCount(&count, library)));
  std::vector<CUkernel> kernels(count);
  if (count != 0) SAFECU_TRY(check(api().LibraryEnumerateKernels(kernels.data(), count, library)));
  return kernels;
}

}  // namespace

CUresult Code::release() noexcept {
  for (; owned && !natives.empty(); natives.pop_back()) {
    ++CodeWatcher::unloads;
    const CUresult result = api().LibraryUnload(natives.back().handle);
    if (result != CUDA_SUCCESS && (!is_fatal(result) || natives.size() == 1)) return result;
  }
  return CUDA_SUCCESS;
}

std::string_view LibraryState::symbol_for(std::string_view name) const {
  const auto found = std::ranges::find(mapping_, name, &SymbolMapping::name);
  return found != mapping_.end() ? found->symbol : name;
}

Result<void> LibraryState::list_kernels() {
  SAFECU_TRY(may_call_driver());
  if (listed_.load()) return {};
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(home()->native()));
  std::vector<Entry> entries;
  for (std::size_t part = 0; part < contents_.parts.size(); ++part) {
    const auto kernels = SAFECU_TRY(kernels_of(contents_.parts[part].native));
    for (const CUkernel kernel : kernels) {
      const char* symbol = nullptr;
      SAFECU_TRY(check(api().KernelGetName(&symbol, kernel)));
      entries.push_back({symbol, kernel, part});
    }
  }
  std::ranges::sort(entries, {},
                    [](const Entry& entry) { return std::tie(entry.part, entry.symbol); });
  std::vector<std::string> symbols(entries.size());
  std::ranges::transform(entries, symbols.begin(), &Entry::symbol);

  const std::lock_guard lock(mutex);
  if (listed_.load()) return {};
  entries_ = std::move(entries);
  const auto of_first = static_cast<std::size_t>(std::ranges::count(entries_, 0U, &Entry::part));
  names_.emplace(std::move(symbols), "kernel", of_first);
  listed_.store(true);
  return {};
}

KernelState& LibraryState::state_at(std::size_t index) {
  const std::lock_guard lock(mutex);
  Entry& entry = entries_[index];
  if (entry.state != nullptr) return *entry.state;
  const LibraryContents::Part& part = contents_.parts[entry.part];
  KernelSource source{
      .symbol = entry.symbol, .strict_types = strict_types_, .unlinked = part.unlinked};
  const auto& counts = part.param_counts;
  if (const auto count = counts.find(entry.symbol); count != counts.end())
    source.param_count = count->second;
  entry.state = &add_kernel(entry.kernel, nullptr, std::move(source));
  return *entry.state;
}

Result<KernelState*> LibraryState::find_kernel(std::string_view name) {
  SAFECU_TRY(list_kernels());
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): listing has filled it.
  const auto index = SAFECU_TRY(with_remark(names_->find(symbol_for(name)), contents_.left_out));
  KernelState& kernel = state_at(index);
  SAFECU_TRY(kernel.load(*home()));
  return &kernel;
}

Result<std::vector<KernelState*>> LibraryState::all_kernels() {
  SAFECU_TRY(list_kernels());
  std::vector<std::size_t> order(entries_.size());
  std::iota(order.begin(), order.end(), 0);
  if (contents_.parts.size() > 1) {
    std::ranges::sort(order, {},
                      [&](const std::size_t& i) { return std::tie(entries_[i].symbol, i); });
  }
  std::vector<KernelState*> kernels(order.size());
  for (std::size_t i = 0; i < kernels.size(); ++i) kernels[i] = &state_at(order[i]);
  return kernels;
}

Result<std::optional<Allocation::Memory>> LibraryState::variable_at(const std::string& symbol,
                                                                    MemoryKind kind) const {
  if (symbol.find('\0') != std::string::npos) return std::nullopt;
  const auto find = kind == MemoryKind::managed ? api().LibraryGetManaged : api().LibraryGetGlobal;
  CUresult failure = CUDA_SUCCESS;
  for (const LibraryContents::Part& part : contents_.parts) {
    Allocation::Memory memory{.kind = kind};
    const CUresult result = find(&memory.address, &memory.size, part.native, symbol.c_str());
    if (result == CUDA_SUCCESS) return memory;
    if (result == CUDA_ERROR_NOT_FOUND) continue;
    failure = result;
    // On another device than the library's own, some parts may have code and others none.
    if (result != CUDA_ERROR_NO_BINARY_FOR_GPU) break;
  }
  SAFECU_TRY(check(failure));
  return std::nullopt;
}

Result<Allocation::Memory> LibraryState::find_variable(std::string_view name,
                                                       MemoryKind kind) const {
  const std::string asked(symbol_for(name));
  const Result<std::size_t> index = variable_names_.find(asked);
  // Asking for a symbol that is not there is an error to compute-sanitizer. With several
  // images, though, some may be unread, and a symbol comes before another image's C++ name.
  if (!index || (contents_.parts.size() > 1 && asked.find(':') == std::string::npos)) {
    if (const auto memory = SAFECU_TRY(variable_at(asked, kind))) return *memory;
  }
  const auto missing = [](std::string message) {
    return Failure(Status(Errc::not_found, std::move(message), CUDA_ERROR_NOT_FOUND));
  };

  if (index) {
    const std::string& symbol = variable_names_.symbols()[*index];
    if (const auto memory = SAFECU_TRY(variable_at(symbol, kind))) return *memory;
    for (const LibraryContents::Part& part : contents_.parts) {
      if (!part.unlinked.empty()) return missing(text("the driver has none; ", part.unlinked));
    }
    return missing(kind == MemoryKind::managed ? "it is not __managed__" : "the driver has none");
  }
  if (index.error().code() != Errc::not_found) return Failure(index.error());

  // The driver cannot list variables, and the image may be one that could not be read.
  if (const auto guess = guess_variable_symbol(asked); guess && *guess != asked) {
    if (const auto memory = SAFECU_TRY(variable_at(*guess, kind))) return *memory;
  }
  const std::string_view cause =
      variable_names_.symbols().empty()
          ? std::string_view("the library has none (a static one may need its mangled name)")
          : index.error().message();
  return with_remark<Allocation::Memory>(missing(std::string(cause)), contents_.left_out);
}

Result<Ref<Context>> context_for(DeviceChoice choice, const Ref<Context>& home) {
  SAFECU_TRY(may_call_driver());
  if (choice.device() != nullptr) return context_of(*choice.device());
  const int ordinal =
      choice.is_default() ? SAFECU_TRY(default_ordinal(home->ordinal())) : choice.ordinal();
  return ordinal == home->ordinal() ? home : Context::primary(ordinal);
}

}  // namespace detail

using namespace detail;

namespace {

Result<LibraryState*> library_of(const Library& library) {
  return live(Access::state(library), "Library");
}

LibraryKernel view_of(KernelState* kernel) {
  return Access::make<LibraryKernel>(Ref<KernelState>::share(kernel));
}

Result<BufferSlice<std::byte>> find_variable(const Library& handle, std::string_view name,
                                             DeviceChoice device, MemoryKind kind) {
  const LibraryState& library = *SAFECU_TRY(library_of(handle));
  const Ref<LibraryState> kept = Access::state(handle);  // For while room is made.
  const Ref<Context> context = SAFECU_TRY(context_for(device, library.home()));
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context->native()));
  const Allocation::Memory memory =
      SAFECU_TRY(with_room(*context, [&] { return library.find_variable(name, kind); }));
  return Access::make<BufferSlice<std::byte>>(
      bytes_of(Allocation::borrowing(context, memory, library.code())));
}

}  // namespace

Result<LibraryKernel> Library::kernel(std::string_view name) const& {
  const auto find = [&]() -> Result<LibraryKernel> {
    return view_of(SAFECU_TRY(SAFECU_TRY(library_of(*this))->find_kernel(name)));
  };
  return during(find(), "finding kernel ", name);
}

Result<std::vector<LibraryKernel>> Library::kernels() const& {
  const auto states = SAFECU_TRY(
      during(SAFECU_TRY(library_of(*this))->all_kernels(), "listing a library's kernels"));
  std::vector<LibraryKernel> views;
  views.reserve(states.size());
  for (KernelState* kernel : states) views.push_back(view_of(kernel));
  return views;
}

Result<BufferSlice<std::byte>> Library::global_bytes(std::string_view name,
                                                     DeviceChoice device) const {
  return during(find_variable(*this, name, device, MemoryKind::plain), "finding global ", name);
}

Result<BufferSlice<std::byte>> Library::managed_bytes(std::string_view name) const {
  const auto home = Access::make<Device>(SAFECU_TRY(library_of(*this))->home());
  return during(find_variable(*this, name, home, MemoryKind::managed), "finding managed variable ",
                name);
}

Result<std::string> Library::jit_log() const { return SAFECU_TRY(library_of(*this))->jit_log(); }

CUlibrary Library::native_handle() const noexcept {
  if (!state_) return nullptr;
  state_->expose();
  return state_->native();
}

Ref<Resource> Library::kept() const { return state_ ? state_->code() : Ref<Resource>(); }

}  // namespace safecu
