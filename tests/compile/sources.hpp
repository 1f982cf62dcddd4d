// What the tests of Program and Linker share.
#pragma once

#include <safecu/compile/linker.hpp>
#include <safecu/compile/program.hpp>

#include "library/image_samples.hpp"

// A toolkit that has a library's header has the library, so not finding it there is a failure.
#if __has_include(<nvrtc.h>) && __has_include(<nvJitLink.h>)
#define NEEDS_COMPILERS() static_cast<void>(0)
#else
#define NEEDS_COMPILERS() SKIP("needs NVRTC and nvJitLink")
#endif

namespace test {

/// The kernel of kernels/names.cu, so that the test driver has a twin for it.
inline constexpr const char* scale_source = R"(
  namespace ns {
  template <class T>
  __global__ void scale(T* values, T factor, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) values[i] *= factor;
  }
  })";
inline constexpr const char* scale_float_symbol = "_ZN2ns5scaleIfEEvPT_S1_i";

/// The same kernel in two units.
inline constexpr const char* caller_source = R"(
  __device__ float multiply(float left, float right);
  namespace ns {
  template <class T>
  __global__ void scale(T* values, T factor, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) values[i] = multiply(values[i], factor);
  }
  })";
inline constexpr const char* callee_source =
    "__device__ float multiply(float left, float right) { return left * right; }";

/// Compiles for sm_90 unless `options` has an architecture.
inline safecu::Result<safecu::ObjectCode> compile(std::string_view source, safecu::CodeType target,
                                                  safecu::ProgramOptions options = {},
                                                  const std::vector<std::string>& names = {}) {
  if (options.arch.name().empty()) options.arch = "sm_90";
  return SAFECU_TRY(safecu::Program::create(source, options)).compile(target, names);
}

inline safecu::ObjectCode caller(safecu::CodeType type, const safecu::Architecture& arch = {}) {
  return must(compile(caller_source, type,
                      {.name = "caller.cu", .arch = arch, .relocatable_device_code = true},
                      {"ns::scale<float>"}));
}

inline safecu::ObjectCode callee(safecu::CodeType type, const safecu::Architecture& arch = {}) {
  return must(compile(callee_source, type,
                      {.name = "callee.cu", .arch = arch, .relocatable_device_code = true}));
}

inline safecu::ObjectCode relocatable(std::string_view source) {
  return must(compile(source, safecu::CodeType::cubin, {.relocatable_device_code = true}));
}

inline safecu::ObjectCode object_of(const std::string& bytes) {
  return must(safecu::ObjectCode::from_data(bytes_of(bytes)));
}

/// Links for sm_90 unless `options` has an architecture.
inline safecu::Result<safecu::ObjectCode> link_all(
    std::vector<safecu::ObjectCode> inputs, safecu::LinkerOptions options = {},
    safecu::CodeType target = safecu::CodeType::cubin) {
  if (options.arch.name().empty()) options.arch = "sm_90";
  return SAFECU_TRY(safecu::Linker::create(std::move(inputs), options)).link(target);
}

inline bool has(const safecu::ObjectCode& object, std::string_view text) {
  return text_of(object.code()).find(text) != std::string::npos;
}

}  // namespace test
