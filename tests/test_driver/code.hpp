// Libraries, their kernels, and the function that a kernel is in one context.
#pragma once

#include <optional>

#include "test_driver/image.hpp"
#include "test_driver/task.hpp"

namespace test_driver {

struct Green;
struct Kernel;

/// The attributes that were set, by CUfunction_attribute.
using Settings = std::array<std::optional<int>, 16>;

struct Library {
  static constexpr const char* noun = "library";
  static constexpr CUresult bad_handle = CUDA_ERROR_INVALID_HANDLE;

  CUlibrary handle = nullptr;
  std::string image;
  std::span<char> error_log;  ///< The caller's buffer, written when the image is first needed.
  int max_registers = 0;
  bool unloaded = false;
  std::array<std::optional<Module>, 2> modules;  ///< By device.
  std::map<std::string, Ref<Kernel>> kernels;    ///< Those that were asked for.

  /// By context id, which is 0 for managed ones, and name.
  std::map<std::pair<std::uint64_t, std::string>, Ref<Allocation>> variables;

  std::set<Ref<Context>> loaded_into;

  const Module& module_for(CUdevice device);

  /// The first time, this waits for all of the context's work.
  void load_into(const Ref<Context>& context);
  Allocation& variable(const Ref<Context>& context, const std::string& name, VariableImage about);
};

struct Kernel {
  static constexpr const char* noun = "kernel";
  static constexpr CUresult bad_handle = CUDA_ERROR_INVALID_HANDLE;

  CUkernel handle = nullptr;
  Ref<Library> library;
  std::string name;
  std::array<Settings, 2> settings;                  ///< By device.
  std::map<std::uint64_t, Ref<Function>> functions;  ///< By context id.

  const KernelImage& image(CUdevice device) const;
};

struct Function {
  static constexpr const char* noun = "function";
  static constexpr CUresult bad_handle = CUDA_ERROR_INVALID_HANDLE;

  CUfunction handle = nullptr;
  Ref<Kernel> kernel;
  Ref<Context> context;
  const KernelImage* image = nullptr;
  const Twin* twin = nullptr;  ///< Found at the first launch.
  Settings settings;           ///< They override the kernel's.

  int attribute(CUfunction_attribute which) const;

  /// The cluster size that was compiled in or set, else zeros.
  Dim required_cluster() const;
  int largest_cluster() const;
  int blocks_per_multiprocessor(std::size_t threads, std::size_t dynamic_shared_bytes) const;
};

Ref<Function> function_in(const Ref<Context>& context, const Ref<Kernel>& kernel);

/// For calls that also take a CUkernel cast to a CUfunction, which then runs in `context`.
Ref<Function> function_or_kernel(CUfunction handle, const Ref<Context>& context);

void destroy_functions(const Context& context);

inline std::size_t volume(const Dim& size) { return std::size_t{size[0]} * size[1] * size[2]; }

/// The cluster size that the call runs with.
Dim cluster_of(const KernelCall& call);

/// How many of the call's blocks `green`, or else the whole device, holds at once.
int resident_blocks(const KernelCall& call, const Green* green = nullptr);

/// Fails as the real driver does if the kernel cannot be launched like this. A node under
/// construction may still lack the cluster size that its kernel needs.
void check_shape(const KernelCall& call, bool complete = true);

/// Copies the arguments into a call of `function`. The shape is the caller's to fill and check.
KernelCall make_call(Ref<Function> function, void** arguments, void** extra);

/// Takes the local memory that the call needs.
void reserve_local_memory(const KernelCall& call);

/// Applies a launch attribute, or ignores it if it has no effect here.
void set_launch_attribute(KernelCall& call, CUlaunchAttributeID id,
                          const CUlaunchAttributeValue& value);

/// Finds the function's twin, and refuses the call if there is none that fits.
void bind_twin(Function& function);
void run_kernel(const KernelCall& call);

/// What a variable holds when its library is loaded: its twin's value, or nothing without one.
std::span<const std::byte> initial_value(const std::string& name);

/// The twin of the kernels with which safecu patches graphs.
inline constexpr std::string_view patch_kernel_prefix = "safecu_patch_";
void run_patch_kernel(const KernelCall& call);

}  // namespace test_driver
