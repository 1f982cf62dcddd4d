// Usage: host PLUGIN
// Checks that dlclose unloads the plugin after unsafe::runtime_kernel, and not after kernel_for.
#include <dlfcn.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  for (const bool safely : {false, true}) {
    void* const plugin = dlopen(argv[1], RTLD_NOW);
    if (plugin == nullptr) {
      std::cerr << dlerror() << '\n';  // NOLINT(concurrency-mt-unsafe): there is one thread.
      return 1;
    }
    if (!reinterpret_cast<bool (*)(bool)>(dlsym(plugin, "make_kernels"))(safely)) return 1;
    dlclose(plugin);
    const bool stayed = dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD) != nullptr;
    std::cout << "the plugin " << (stayed ? "stayed" : "went") << '\n';
    if (stayed != safely) return 1;
  }
  return 0;
}
