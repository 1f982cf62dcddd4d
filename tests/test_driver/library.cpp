// Loading libraries, and finding their kernels and variables.
#include <algorithm>
#include <cstring>
#include <fstream>
#include <sstream>

#include "test_driver/capture.hpp"
#include "test_driver/code.hpp"
#include "test_driver/memory.hpp"

namespace test_driver {
namespace {

struct LoadedModule {
  static constexpr const char* noun = "module";
  static constexpr CUresult bad_handle = CUDA_ERROR_INVALID_HANDLE;

  CUmodule handle = nullptr;
  Ref<Library> library;
  Ref<Context> context;
};

CUresult load(CUlibrary& handle, std::string image, const CUjit_option* options, void** values,
              unsigned option_count) {
  check_unsafe_call();
  const Ref<Library> library = publish<Library>();
  library->image = std::move(image);
  char* log = nullptr;
  unsigned log_size = 0;
  for (unsigned i = 0; i < option_count; ++i) {
    const auto number = static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(values[i]));
    if (options[i] == CU_JIT_ERROR_LOG_BUFFER) log = static_cast<char*>(values[i]);
    if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) log_size = number;
    if (options[i] == CU_JIT_MAX_REGISTERS) library->max_registers = static_cast<int>(number);
  }
  if (log != nullptr) library->error_log = {log, log_size};
  count(Object::library, 1);
  handle = library->handle;
  return CUDA_SUCCESS;
}

// For the current context's device, or without one for any that can run the image.
const Module& some_module(Library& library) {
  if (!this_thread().contexts.empty()) return library.module_for(current_context()->device);
  try {
    return library.module_for(0);
  } catch (const Failure&) {
    if (the<Driver>().device_count == 1) throw;
    return library.module_for(1);
  }
}

Ref<Kernel> kernel_named(const Ref<Library>& library, const std::string& name) {
  require(some_module(*library).kernels.contains(name), CUDA_ERROR_NOT_FOUND);
  Ref<Kernel>& kernel = library->kernels[name];
  if (kernel == nullptr) {
    kernel = publish<Kernel>();
    kernel->library = library;
    kernel->name = name;
  }
  return kernel;
}

CUresult find_variable(CUdeviceptr* address, std::size_t* bytes, CUlibrary handle, const char* name,
                       bool only_managed) {
  const Ref<Library> library = get<Library>(handle);
  require(name != nullptr && (address != nullptr || bytes != nullptr));
  const auto& variables = some_module(*library).variables;
  const auto entry = variables.find(name);
  require(entry != variables.end() && (entry->second.managed || !only_managed),
          CUDA_ERROR_NOT_FOUND);
  const Allocation& memory =
      library->variable(only_managed ? nullptr : current_context(), name, entry->second);
  if (address != nullptr) *address = memory.address();
  if (bytes != nullptr) *bytes = memory.size;
  return CUDA_SUCCESS;
}

}  // namespace

const Module& Library::module_for(CUdevice device) {
  check_device(device);
  std::optional<Module>& module = modules[device];
  if (module) return *module;
  try {
    module = read_image(image, architecture(device));
  } catch (const BadImage& bad) {
    if (!error_log.empty()) {
      error_log[bad.log.copy(error_log.data(), error_log.size() - 1)] = '\0';
    }
    throw Failure{bad.code};
  }
  for (auto& [name, kernel] : module->kernels) {
    // Small kernels often come out alike for both, which would hide a mix-up of the devices.
    kernel.registers += 2 * device;
    if (max_registers > 0) kernel.registers = std::min(kernel.registers, max_registers);
  }
  return *module;
}

void Library::load_into(const Ref<Context>& context) {
  module_for(context->device);
  if (loaded_into.insert(context).second) wait_for_all(*context);
}

Allocation& Library::variable(const Ref<Context>& context, const std::string& name,
                              VariableImage about) {
  Ref<Allocation>& memory = variables[{about.managed ? 0 : context->id, name}];
  if (memory != nullptr) return *memory;
  memory = std::make_shared<Allocation>(about.managed ? Memory::managed_variable : Memory::variable,
                                        about.managed ? 0 : context->device, about.size);
  if (!about.managed) memory->context = context;
  memory->outstanding = true;
  memory->begin();
  std::memset(memory->data, 0, about.size);
  if (const auto value = initial_value(name); value.size() == about.size) {
    std::ranges::copy(value, static_cast<std::byte*>(memory->data));
  }
  return *memory;
}

void destroy_functions(const Context& context) {
  std::erase_if(the<Table<Function>>(), [&](const auto& entry) {
    const Function& function = *entry.second;
    return function.context.get() == &context && function.kernel->functions.erase(context.id) > 0;
  });
  std::erase_if(the<Table<LoadedModule>>(),
                [&](const auto& entry) { return entry.second->context.get() == &context; });
}

// NOLINTBEGIN(readability-non-const-parameter): the driver's prototypes.
CUresult api::LibraryLoadData(CUlibrary* handle, const void* data, CUjit_option* options,
                              void** values, unsigned option_count, CUlibraryOption* /*others*/,
                              void** /*other_values*/, unsigned /*other_count*/) {
  const char* bytes = &at(static_cast<const char*>(data));
  return load(at(handle), {bytes, image_size(bytes)}, options, values, option_count);
}

CUresult api::LibraryLoadFromFile(CUlibrary* handle, const char* path, CUjit_option* options,
                                  void** values, unsigned option_count, CUlibraryOption* /*others*/,
                                  void** /*other_values*/, unsigned /*other_count*/) {
  const std::ifstream file(&at(path), std::ios::binary);
  require(file.is_open(), CUDA_ERROR_FILE_NOT_FOUND);
  std::ostringstream contents;
  contents << file.rdbuf();
  return load(at(handle), contents.str(), options, values, option_count);
}
// NOLINTEND(readability-non-const-parameter)

// Like the real driver, this waits for all work. Here the library's own kernels are a violation.
CUresult api::LibraryUnload(CUlibrary handle) {
  const Ref<Library> library = get<Library>(handle);
  check_unsafe_call();
  library->unloaded = true;
  for (const auto& [name, kernel] : library->kernels) {
    for (const auto& [context, function] : kernel->functions) retire(*function);
    kernel->functions.clear();
    retire(*kernel);
  }
  library->kernels.clear();
  for (const auto& [key, memory] : library->variables) {
    memory->outstanding = false;
    memory->end();
  }
  std::erase_if(the<Table<LoadedModule>>(),
                [&](const auto& entry) { return entry.second->library == library; });
  retire(*library);
  count(Object::library, -1);
  for (const Ref<Context>& context : library->loaded_into) wait_for_all(*context);
  return CUDA_SUCCESS;
}

CUresult api::LibraryGetModule(CUmodule* handle, CUlibrary library_handle) {
  const Ref<Library> library = get<Library>(library_handle);
  const Ref<Context> context = current_context();
  library->load_into(context);
  for (const auto& [known, module] : the<Table<LoadedModule>>()) {
    if (module->library != library || module->context != context) continue;
    at(handle) = known;
    return CUDA_SUCCESS;
  }
  at(handle) = publish(std::make_shared<LoadedModule>(LoadedModule{{}, library, context}))->handle;
  return CUDA_SUCCESS;
}

CUresult api::ModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  const Ref<LoadedModule> module = get<LoadedModule>(handle);
  at(function) = function_in(module->context, kernel_named(module->library, &at(name)))->handle;
  return CUDA_SUCCESS;
}

CUresult api::LibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* name) {
  at(kernel) = kernel_named(get<Library>(library), &at(name))->handle;
  return CUDA_SUCCESS;
}

CUresult api::LibraryGetKernelCount(unsigned* count, CUlibrary library) {
  at(count) = static_cast<unsigned>(some_module(*get<Library>(library)).kernels.size());
  return CUDA_SUCCESS;
}

CUresult api::LibraryEnumerateKernels(CUkernel* kernels, unsigned count, CUlibrary handle) {
  const Ref<Library> library = get<Library>(handle);
  const auto& all = some_module(*library).kernels;
  // Backwards, because no order is promised.
  auto entry = all.rbegin();
  for (unsigned i = 0; i < count && entry != all.rend(); ++i, ++entry) {
    (&at(kernels))[i] = kernel_named(library, entry->first)->handle;
  }
  return CUDA_SUCCESS;
}

CUresult api::LibraryGetGlobal(CUdeviceptr* address, std::size_t* bytes, CUlibrary library,
                               const char* name) {
  return find_variable(address, bytes, library, name, false);
}

CUresult api::LibraryGetManaged(CUdeviceptr* address, std::size_t* bytes, CUlibrary library,
                                const char* name) {
  return find_variable(address, bytes, library, name, true);
}

}  // namespace test_driver
