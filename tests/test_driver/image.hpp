// What the test driver reads from cubins, PTX and uncompressed fatbins. It runs none of their code.
#pragma once

#include <map>
#include <string_view>

#include "test_driver/core.hpp"
#include "test_driver/twin_abi.hpp"

namespace test_driver {

struct Parameter {
  std::size_t offset;
  std::size_t size;
};

struct KernelImage {
  std::vector<Parameter> parameters;
  int registers = 0;
  int shared_bytes = 0;
  int local_bytes = 0;
  int max_threads = 0;  ///< 0 without launch bounds.
  Dim cluster{0, 0, 0};
  bool needs_cluster = false;

  std::size_t parameter_bytes() const {
    return parameters.empty() ? 0 : parameters.back().offset + parameters.back().size;
  }
};

struct VariableImage {
  std::size_t size;
  bool managed;
};

/// An image as one device sees it.
struct Module {
  std::map<std::string, KernelImage> kernels;
  std::map<std::string, VariableImage> variables;
  int constant_bytes = 0;
  int ptx_version = 0;
  int binary_version = 0;
};

struct BadImage {
  CUresult code;
  std::string log;
};

/// The size of the image at `data`, by its own headers. Like the real driver, it believes them.
std::size_t image_size(const char* data);

/// These throw `BadImage`.
Module read_image(std::string_view image, int architecture);
Module read_ptx(std::string_view text, int architecture);

}  // namespace test_driver
