#include "compile/toolkit.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/fail.hpp"

namespace safecu::detail {
namespace {

namespace fs = std::filesystem;

std::string environment(const char* variable) {
  const char* value = secure_getenv(variable);
  return value != nullptr ? value : "";
}

/// The major versions to try, best first. A driver cannot run what a later major version makes.
std::array<int, 2> major_versions() {
  int version = CUDA_VERSION;
  // This loads the driver but does not start it, so the process can still fork.
  if (void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL)) {
    const auto get = reinterpret_cast<CUresult (*)(int*)>(dlsym(driver, "cuDriverGetVersion"));
    if (get == nullptr || get(&version) != CUDA_SUCCESS) version = CUDA_VERSION;
  }
  return version >= 13000 ? std::array{13, 12} : std::array{12, 13};
}

std::vector<fs::path> toolkit_roots() {
  std::vector<fs::path> roots;
  const auto add = [&](const fs::path& root) {
    if (!root.empty() && std::ranges::find(roots, root) == roots.end()) roots.push_back(root);
  };
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"})
    add(environment(variable));
  for (const char* version : {"", "-13", "-12"}) add(text("/usr/local/cuda", version));
  add("/opt/cuda");
  return roots;
}

/// The library's folder, or why it cannot be used.
tl::expected<fs::path, std::string> try_open(const fs::path& file,
                                             std::initializer_list<Import> imports) {
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the text per thread.
  if (library == nullptr) return tl::unexpected<std::string>(dlerror());
  Dl_info info{.dli_fname = "", .dli_fbase = nullptr, .dli_sname = "", .dli_saddr = nullptr};
  for (const Import& import : imports) {
    void* address = dlsym(library, import.name);
    if (address == nullptr) {
      dlclose(library);
      return tl::unexpected(text(file.native(), " lacks ", import.name, " (older than 12.4?)"));
    }
    *static_cast<void**>(import.slot) = address;
    dladdr(address, &info);
  }
  std::error_code ignored;
  return fs::canonical(info.dli_fname, ignored).parent_path();
}

}  // namespace

Result<fs::path> open_toolkit_library(std::string_view stem, const char* variable,
                                      std::initializer_list<Import> imports) {
  if (const std::string file = environment(variable); !file.empty()) {
    auto folder = try_open(file, imports);
    if (folder) return std::move(*folder);
    return fail(Errc::no_compiler, "cannot use the library that ", variable,
                " names: ", folder.error());
  }

  const std::vector<fs::path> roots = toolkit_roots();
  std::string unusable;
  for (const int major : major_versions()) {
    const std::string name = text("lib", stem, ".so.", major);
    std::vector<fs::path> files{name};
    for (const fs::path& root : roots) {
      files.insert(files.end(), {root / "lib64" / name, root / "lib" / name});
    }
    for (const fs::path& file : files) {
      auto folder = try_open(file, imports);
      if (folder) return std::move(*folder);
      // Only a library that is there and does not work is worth a remark.
      if (!folder.error().starts_with(file.native() + ": cannot open shared object file")) {
        unusable += text("; ", folder.error());
      }
    }
  }
  std::string places;
  for (const fs::path& root : roots) places += text(places.empty() ? "" : ", ", root.native());
  return fail(Errc::no_compiler, "found no usable lib", stem, ".so.13 or .so.12 on the loader's ",
              "path, or in lib64 or lib under ", places, unusable,
              "; set CUDA_HOME to a CUDA toolkit, or ", variable, " to the library's path");
}

std::vector<fs::path> toolkit_include_folders(const fs::path& library_folder) {
  // The second is the layout of NVIDIA's Python packages for CUDA 12.
  const fs::path prefix = library_folder.parent_path();
  std::vector<fs::path> candidates{prefix / "include",
                                   prefix.parent_path() / "cuda_runtime/include"};
  for (const fs::path& root : toolkit_roots()) candidates.push_back(root / "include");
  candidates.emplace_back("/usr/include");

  std::error_code ignored;
  for (const fs::path& folder : candidates) {
    if (!fs::exists(folder / "cuda_fp16.h", ignored)) continue;
    // CUDA 13 moved CUB, Thrust and libcu++ into a folder of their own.
    if (fs::exists(folder / "cccl", ignored)) return {folder, folder / "cccl"};
    return {folder};
  }
  return {};
}

Result<fs::path> toolkit_archive(std::string_view name, const fs::path& library_folder) {
  // The second is the layout of NVIDIA's Python packages for CUDA 12.
  std::vector<fs::path> folders{library_folder,
                                library_folder.parent_path().parent_path() / "cuda_runtime/lib"};
  for (const fs::path& root : toolkit_roots()) {
    folders.insert(folders.end(), {root / "lib64", root / "lib"});
  }
  std::string places;
  std::error_code ignored;
  for (const fs::path& folder : folders) {
    if (fs::exists(folder / name, ignored)) return folder / name;
    places += text(places.empty() ? "" : ", ", folder.native());
  }
  return fail(Errc::no_compiler, "found no ", name, " in ", places,
              "; set CUDA_HOME to a CUDA toolkit, or give the file to the Linker");
}

}  // namespace safecu::detail
