#include "compile/compilers.hpp"

#include <dlfcn.h>
#include <sys/stat.h>

#include <mutex>

#include "compile/toolkit.hpp"
#include "core/fail.hpp"

namespace safecu::detail {
namespace {

std::string build_of(const void* function) {
  Dl_info library{};
  struct stat file{};
  if (dladdr(function, &library) == 0 || stat(library.dli_fname, &file) != 0) return {};
  return text(library.dli_fname, " ", file.st_size, " ", file.st_mtime);
}

Result<Nvrtc> load_nvrtc() {
  Nvrtc api;
  const std::initializer_list<Import> imports{
      {"nvrtcVersion", &api.version},
      {"nvrtcGetErrorString", &api.error_string},
      {"nvrtcCreateProgram", &api.create},
      {"nvrtcDestroyProgram", &api.destroy},
      {"nvrtcAddNameExpression", &api.add_name_expression},
      {"nvrtcCompileProgram", &api.compile},
      {"nvrtcGetLoweredName", &api.lowered_name},
      {"nvrtcGetProgramLogSize", &api.log.get_size},
      {"nvrtcGetProgramLog", &api.log.get},
      {"nvrtcGetPTXSize", &api.ptx.get_size},
      {"nvrtcGetPTX", &api.ptx.get},
      {"nvrtcGetCUBINSize", &api.cubin.get_size},
      {"nvrtcGetCUBIN", &api.cubin.get},
      {"nvrtcGetLTOIRSize", &api.ltoir.get_size},
      {"nvrtcGetLTOIR", &api.ltoir.get},
  };
  const auto folder = SAFECU_TRY(open_toolkit_library("nvrtc", "SAFECU_NVRTC", imports));
  api.version(&api.major, &api.minor);
  api.build = build_of(reinterpret_cast<const void*>(api.version));
  api.include_folders = toolkit_include_folders(folder);

  // NVRTC opens this by its bare name, and 12.4 does not look in its own folder.
  dlopen((folder / text("libnvrtc-builtins.so.", api.major, ".", api.minor)).c_str(), RTLD_NOW);
  return api;
}

Result<NvJitLink> load_nvjitlink() {
  NvJitLink api;
  const std::initializer_list<Import> imports{
      {"nvJitLinkCreate", &api.create},
      {"nvJitLinkDestroy", &api.destroy},
      {"nvJitLinkAddData", &api.add_data},
      {"nvJitLinkComplete", &api.complete},
      {"nvJitLinkGetErrorLogSize", &api.error_log.get_size},
      {"nvJitLinkGetErrorLog", &api.error_log.get},
      {"nvJitLinkGetInfoLogSize", &api.info_log.get_size},
      {"nvJitLinkGetInfoLog", &api.info_log.get},
      {"nvJitLinkGetLinkedPtxSize", &api.ptx.get_size},
      {"nvJitLinkGetLinkedPtx", &api.ptx.get},
      {"nvJitLinkGetLinkedCubinSize", &api.cubin.get_size},
      {"nvJitLinkGetLinkedCubin", &api.cubin.get},
  };
  api.folder = SAFECU_TRY(open_toolkit_library("nvJitLink", "SAFECU_NVJITLINK", imports));
  return api;
}

template <class Api>
Result<const Api*> open_once(Result<Api> (*load)()) {
  static constinit std::mutex opening;
  // Never destroyed, so that it works from the destructors of statics too.
  static constinit const Api* opened = nullptr;
  const std::lock_guard lock(opening);
  if (opened == nullptr) {
    Api api = SAFECU_TRY(load());
    opened = new Api(std::move(api));
  }
  return opened;
}

}  // namespace

std::string Output::bytes(void* handle) const {
  std::size_t size = 0;
  if (get_size(handle, &size) != 0 || size == 0) return {};
  std::string out(size, '\0');
  if (get(handle, out.data()) != 0) out.clear();
  return out;
}

std::string Output::log(void* handle) const {
  std::string out = bytes(handle);
  out.resize(out.find_last_not_of(std::string_view(" \n\0", 3)) + 1);
  return out;
}

Result<const Nvrtc*> open_nvrtc() { return open_once(load_nvrtc); }
Result<const NvJitLink*> open_nvjitlink() { return open_once(load_nvjitlink); }

}  // namespace safecu::detail
