// Finding a kernel's twin and running it.
#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "test_driver/code.hpp"
#include "test_driver/memory.hpp"

namespace test_driver {
namespace {

struct TwinVariable {
  void* address;
  std::vector<std::byte> initial;
};

struct Twins {
  std::map<std::string, Twin> by_name;  // Both "f" and "f(int*, int)", without the spaces.
  std::map<std::string, TwinVariable> variables;
};

struct RunningKernel {
  Shape shape;
  Context* context = nullptr;
  std::vector<unsigned char> shared_memory;
};

std::string demangled(const char* name) {
  const std::unique_ptr<char, decltype(&std::free)> text(
      abi::__cxa_demangle(name, nullptr, nullptr, nullptr), &std::free);
  return text != nullptr ? text.get() : name;
}

std::string key_of(std::string text) {
  if (text.starts_with("void ")) text.erase(0, 5);
  std::erase(text, ' ');
  return text;
}

// A pointer argument must be good. Other words count only if they point into an allocation.
bool may_use_argument(const Function& function, const std::byte* bytes, TwinParameter parameter) {
  if (parameter.has_no_addresses) return true;
  for (std::size_t offset = 0; offset + 8 <= parameter.size; offset += 8) {
    CUdeviceptr word = 0;
    std::memcpy(&word, bytes + offset, 8);
    if (word == 0 || (!parameter.dereferenced && allocation_at(word) == nullptr)) continue;
    if (!may_touch("kernel " + function.kernel->name, function.context.get(), word, 0))
      return false;
  }
  return true;
}

// Twins share one copy of each variable, so the library's values go in before and out after.
void copy_variables(const Function& function, bool in) {
  Library& library = *function.kernel->library;
  for (const auto& [name, about] : library.module_for(function.context->device).variables) {
    const auto twin = the<Twins>().variables.find(name);
    if (twin == the<Twins>().variables.end() || twin->second.initial.size() != about.size) continue;
    void* own = library.variable(function.context, name, about).data;
    std::memcpy(in ? twin->second.address : own, in ? own : twin->second.address, about.size);
  }
}

}  // namespace

bool add_twin(const Twin& twin) {
  the<Twins>().by_name.emplace(twin.name, twin);
  the<Twins>().by_name.emplace(key_of(twin.name) + key_of(demangled(twin.signature->name())), twin);
  return true;
}

bool add_twin_variable(const char* name, void* address, std::size_t size) {
  const auto* bytes = static_cast<const std::byte*>(address);
  the<Twins>().variables[name] = {address, {bytes, bytes + size}};
  return true;
}

std::span<const std::byte> initial_value(const std::string& name) {
  const auto twin = the<Twins>().variables.find(name);
  return twin == the<Twins>().variables.end() ? std::span<const std::byte>() : twin->second.initial;
}

void bind_twin(Function& function) {
  const std::string& name = function.kernel->name;
  if (function.twin != nullptr || name.starts_with(patch_kernel_prefix)) return;
  const std::string readable = name.starts_with("_Z") ? demangled(name.c_str()) : name;
  const auto twin = the<Twins>().by_name.find(key_of(readable));
  if (twin == the<Twins>().by_name.end()) {
    refuse("kernel " + readable + " has no twin; see tests/test_driver/twin.hpp",
           CUDA_ERROR_NOT_SUPPORTED);
  }
  if (!std::ranges::equal(twin->second.parameters, function.image->parameters, {},
                          &TwinParameter::size, &Parameter::size)) {
    refuse("kernel " + readable + " and its twin have unlike parameters", CUDA_ERROR_NOT_SUPPORTED);
  }
  function.twin = &twin->second;
}

void run_kernel(const KernelCall& call) {
  const Function& function = *call.function;
  if (function.kernel->library->unloaded) {
    violation("kernel " + function.kernel->name + " runs after its library was unloaded");
    return;
  }
  if (function.twin == nullptr) {
    run_patch_kernel(call);
    return;
  }

  std::vector<const std::byte*> arguments;
  for (const TwinParameter& parameter : function.twin->parameters) {
    arguments.push_back(&call.parameters[function.image->parameters[arguments.size()].offset]);
    if (!may_use_argument(function, arguments.back(), parameter)) return;
  }
  auto& running = the<RunningKernel>();
  running = {call.shape, function.context.get(),
             std::vector<unsigned char>(call.shape.shared_bytes)};
  running.shape.cluster = cluster_of(call);
  copy_variables(function, true);
  function.twin->run(running.shape, arguments.data());
  copy_variables(function, false);
}

const Shape& running_shape() { return the<RunningKernel>().shape; }

unsigned char* running_shared_memory() { return the<RunningKernel>().shared_memory.data(); }

void pass_time(unsigned milliseconds) { the<Running>().milliseconds += milliseconds; }

void raise_fault() { the<RunningKernel>().context->fault = CUDA_ERROR_ILLEGAL_ADDRESS; }

}  // namespace test_driver
