// NVRTC and nvJitLink, opened at run time. What safecu uses of them is declared here, since a
// toolkit can be installed without their headers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <safecu/core/result.hpp>
#include <string>
#include <vector>

namespace safecu::detail {

/// A pair of functions that give the size of an output, and then copy it.
struct Output {
  int (*get_size)(void* handle, std::size_t* size) = nullptr;
  int (*get)(void* handle, char* out) = nullptr;

  /// Empty if there is none.
  std::string bytes(void* handle) const;
  /// Without the NUL and the blanks at its end.
  std::string log(void* handle) const;
};

/// A program or a link, which both libraries destroy through its address.
class CompilerHandle {
 public:
  explicit CompilerHandle(int (*destroy)(void**)) : destroy_(destroy) {}
  CompilerHandle(const CompilerHandle&) = delete;
  CompilerHandle& operator=(const CompilerHandle&) = delete;
  ~CompilerHandle() {
    if (handle_ != nullptr) destroy_(&handle_);
  }

  void* get() const { return handle_; }
  void** out() { return &handle_; }

 private:
  int (*destroy_)(void**);
  void* handle_ = nullptr;
};

/// All but `error_string` return zero for success.
struct Nvrtc {
  static constexpr int invalid_option = 5;

  int (*version)(int* major, int* minor) = nullptr;
  const char* (*error_string)(int result) = nullptr;
  int (*create)(void** program, const char* source, const char* name, int header_count,
                const char* const* header_sources, const char* const* header_names) = nullptr;
  int (*destroy)(void** program) = nullptr;
  int (*add_name_expression)(void* program, const char* expression) = nullptr;
  int (*compile)(void* program, int flag_count, const char* const* flags) = nullptr;
  int (*lowered_name)(void* program, const char* expression, const char** symbol) = nullptr;
  Output log, ptx, cubin, ltoir;

  int major = 0;
  int minor = 0;
  /// Tells it from other builds of that version: its file's name, size and time.
  std::string build;
  std::vector<std::filesystem::path> include_folders;
};

/// All return zero for success.
struct NvJitLink {
  static constexpr int invalid_input = 3;
  enum class Input { cubin = 1, ptx, ltoir, fatbin };

  int (*create)(void** link, std::uint32_t flag_count, const char* const* flags) = nullptr;
  int (*destroy)(void** link) = nullptr;
  int (*add_data)(void* link, Input type, const void* data, std::size_t size,
                  const char* name) = nullptr;
  int (*complete)(void* link) = nullptr;
  Output error_log, info_log, ptx, cubin;

  std::filesystem::path folder;
};

/// Each opens its library on first use, and tries again after a failure. The result lives forever.
[[nodiscard]] Result<const Nvrtc*> open_nvrtc();
[[nodiscard]] Result<const NvJitLink*> open_nvjitlink();

}  // namespace safecu::detail
