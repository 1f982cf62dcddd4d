// What passes between the test driver and the twins of kernels.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <typeinfo>

namespace test_driver {

using Dim = std::array<unsigned, 3>;

struct Shape {
  Dim grid{1, 1, 1};  ///< In blocks.
  Dim block{1, 1, 1};
  Dim cluster{0, 0, 0};  ///< Zeros without clusters.
  unsigned shared_bytes = 0;
  bool cooperative = false;
};

struct TwinParameter {
  std::size_t size;
  bool dereferenced;  ///< A pointer to anything but void.
  bool has_no_addresses;
};

struct Twin {
  const char* name;
  const std::type_info* signature;
  std::span<const TwinParameter> parameters;
  void (*run)(const Shape& shape, const std::byte* const* arguments);
};

bool add_twin(const Twin& twin);
bool add_twin_variable(const char* name, void* address, std::size_t size);

// What the running kernel may ask of its device. The setters return a cudaError_t.
const Shape& running_shape();
unsigned char* running_shared_memory();
void pass_time(unsigned milliseconds);
void raise_fault();
void set_conditional(std::uint64_t handle, unsigned value);
int set_node_parameter(std::uint64_t node, std::size_t offset, const void* value, std::size_t size);
int set_node_grid(std::uint64_t node, Dim grid);
int set_node_enabled(std::uint64_t node, bool enabled);

}  // namespace test_driver
