#include <algorithm>

#include "library/library_state.hpp"
#include "memory/allocation.hpp"

namespace safecu {
namespace detail {

std::string_view LibraryState::symbol_for(std::string_view name) const {
  const auto found = std::ranges::find(mapping_, name, &SymbolMapping::name);
  return found != mapping_.end() ? found->symbol : name;
}

Result<void> LibraryState::list_kernels() {
  SAFECU_TRY(may_call_driver());
  if (listed_.load()) return {};
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(home()->native()));
  unsigned count = 0;
  SAFECU_TRY(check(api().LibraryGetKernelCount(&count, native())));
  std::vector<CUkernel> kernels(count);
  if (count != 0) SAFECU_TRY(check(api().LibraryEnumerateKernels(kernels.data(), count, native())));
  std::vector<Entry> entries;
  for (const CUkernel kernel : kernels) {
    const char* symbol = nullptr;
    SAFECU_TRY(check(api().KernelGetName(&symbol, kernel)));
    entries.push_back({symbol, kernel});
  }
  std::ranges::sort(entries, {}, &Entry::symbol);
  std::vector<std::string> symbols(entries.size());
  std::ranges::transform(entries, symbols.begin(), &Entry::symbol);

  const std::lock_guard lock(mutex);
  if (listed_.load()) return {};
  entries_ = std::move(entries);
  names_.emplace(std::move(symbols));
  listed_.store(true);
  return {};
}

KernelState& LibraryState::state_at(std::size_t index) {
  const std::lock_guard lock(mutex);
  Entry& entry = entries_[index];
  if (entry.state == nullptr) entry.state = &add_kernel(entry.kernel, nullptr, entry.symbol);
  return *entry.state;
}

Result<KernelState*> LibraryState::find_kernel(std::string_view name) {
  SAFECU_TRY(list_kernels());
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): listing has filled it.
  KernelState& kernel = state_at(SAFECU_TRY(names_->find(symbol_for(name))));
  SAFECU_TRY(kernel.bind(*home()));
  return &kernel;
}

Result<std::vector<KernelState*>> LibraryState::all_kernels() {
  SAFECU_TRY(list_kernels());
  std::vector<KernelState*> kernels(entries_.size());
  for (std::size_t i = 0; i < kernels.size(); ++i) kernels[i] = &state_at(i);
  return kernels;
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
  const Ref<Context> context = SAFECU_TRY(context_for(device, library.home()));
  const std::string symbol(library.symbol_for(name));
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context->native()));
  const auto find = kind == MemoryKind::managed ? api().LibraryGetManaged : api().LibraryGetGlobal;
  Allocation::Memory memory{.kind = kind};
  const CUresult result =
      symbol.find('\0') != std::string::npos
          ? CUDA_ERROR_NOT_FOUND
          : find(&memory.address, &memory.size, library.native(), symbol.c_str());
  if (result == CUDA_ERROR_NOT_FOUND) {
    return Failure(Status(Errc::not_found,
                          "the library has none (one in a namespace goes by its mangled name)",
                          result));
  }
  SAFECU_TRY(check(result));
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

Result<std::string> Library::jit_log() const { return SAFECU_TRY(library_of(*this))->jit_log; }

CUlibrary Library::native_handle() const noexcept {
  if (!state_) return nullptr;
  state_->expose();
  return state_->native();
}

Ref<Resource> Library::kept() const { return state_ ? state_->code() : Ref<Resource>(); }

}  // namespace safecu
