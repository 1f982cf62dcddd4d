// Instantiates the public templates, since a template that nobody uses gives few warnings. It is
// only compiled, by the script `matrix`.
#include <cstdint>
#include <memory>
#include <safecu/safecu.hpp>
#include <safecu/view/dlpack.hpp>
#include <type_traits>
#include <vector>
#ifdef __CUDACC__
#include <cuda_fp16.h>

#include <safecu/library/runtime.hpp>
#endif

static_assert(SAFECU_VERSION >= 100 && sizeof(SAFECU_VERSION_STRING) > 5);

namespace usage {

namespace cu = safecu;

struct Params {
  int step;
  float* values;
};

cu::Result<void> memory(const cu::Device& device, const cu::Stream& stream, float* foreign) {
  auto buffer = SAFECU_TRY(cu::Buffer<float>::allocate(stream, 8));
  buffer = SAFECU_TRY(cu::Buffer<float>::allocate_plain(device, 8));
  const auto pinned = SAFECU_TRY(cu::PinnedBuffer<float>::allocate(device, 8));
  const auto managed = SAFECU_TRY(cu::ManagedBuffer<bool>::allocate(device, 8));
  const cu::BufferSlice<const float> half = SAFECU_TRY(buffer.slice(0, 4));
  SAFECU_TRY(buffer.fill(stream, pinned.span()[0]));
  SAFECU_TRY(buffer.copy_to(stream, pinned));
  SAFECU_TRY(buffer.copy_from(stream, SAFECU_TRY(half.to_vector(stream))));
  SAFECU_TRY(half.as<const std::uint32_t>());
  SAFECU_TRY(managed.prefetch(stream));
  SAFECU_TRY(managed.to_vector(stream));
  SAFECU_TRY(cu::unsafe::borrow_memory(device, foreign, 8));
  SAFECU_TRY(cu::unsafe::adopt_memory(device, foreign, 8));
  SAFECU_TRY(stream.launch_host_callback([owned = std::make_unique<int>()] { ++*owned; }));
  cu::set_drop_error_hook([](const cu::Status& /*status*/) {});
  return stream.keep_alive(buffer, half, std::vector<int>(3));
}

cu::Result<void> launches(const cu::Library& library, const cu::Stream& stream,
                          const cu::Buffer<float>& values, std::size_t n, float* foreign) {
  const cu::LibraryKernel view = SAFECU_TRY(library.kernel("a"));
  const auto typed = SAFECU_TRY(library.kernel<void(long, const float*, Params)>("a"));
  const auto owner = SAFECU_TRY(library.kernel<>("a"));
  SAFECU_TRY(view.attributes().num_regs(n));
  SAFECU_TRY(view.attributes().cache_mode_ca());
  SAFECU_TRY(view.param_info(0));
  SAFECU_TRY(view.occupancy().max_potential_block_size([](int block) { return block * 4; }));
  SAFECU_TRY(library.global<int>("a"));
  SAFECU_TRY(library.managed("a"));

  SAFECU_TRY(view.launch(stream, {.grid = n, .block = 256}, 1, values, nullptr));
  SAFECU_TRY(view.launch(stream, {.grid = {n, 2}, .cluster = {2, 2}}));
  SAFECU_TRY(typed.launch(stream, cu::LaunchConfig::for_elements(n), 1, values, Params{}));
  cu::ArgumentPack pack;
  pack.add(1).add(values).add(cu::unsafe::pointer(foreign));
  return owner.launch(stream, {}, pack);
}

cu::Result<void> graphs(const cu::Device& device, const cu::Stream& stream,
                        const cu::Kernel<void(Params)>& kernel, const cu::Buffer<float>& values) {
  auto capture = SAFECU_TRY(cu::GraphCapture::begin(stream));
  SAFECU_TRY(
      capture.free_graph_memory(stream, SAFECU_TRY(capture.allocate_graph_memory<int>(stream, 1))));
  auto graph = SAFECU_TRY(capture.end());
  graph = SAFECU_TRY(cu::Graph::create(device));

  const auto scratch = SAFECU_TRY(graph.add_allocate<float>({}, 8));
  const auto fill = SAFECU_TRY(graph.add_fill({scratch.node}, scratch.memory, 0.0F));
  const auto copy = SAFECU_TRY(graph.add_copy({fill}, values, scratch.memory));
  const auto host = SAFECU_TRY(graph.add_host_callback(std::vector{copy}, [] {}));
  const auto node = SAFECU_TRY(kernel.add_to_graph(graph, {copy, host}, {}, Params{}));
  SAFECU_TRY(graph.add_free({node}, scratch.memory));
  SAFECU_TRY(SAFECU_TRY(graph.kernel_node(node)).argument<Params>(0));

  auto executable = SAFECU_TRY(graph.instantiate({.batch_updates = true}));
  SAFECU_TRY(kernel.set_graph_node_params(executable, node, {}, Params{}));
  SAFECU_TRY(executable.set_arg(node, 0, Params{}));
  SAFECU_TRY(executable.set_arg(node, 0, &Params::values, values));
  SAFECU_TRY(executable.set_arg_at(node, 0, 0, 1));
  SAFECU_TRY(executable.set_copy(copy, values, scratch.memory));
  SAFECU_TRY(executable.set_fill(fill, values, 1.0F));
  SAFECU_TRY(executable.set_host_callback(host, [&] { return stream.sync(); }));
  return executable.keep_alive(kernel, values);
}

cu::Result<void> textures(const cu::Device& device, const cu::Stream& stream,
                          const cu::Kernel<void(CUtexObject, Params)>& kernel,
                          const cu::Buffer<float>& values) {
  const auto array = SAFECU_TRY(cu::OpaqueArray::create(device, {.shape = {values.size(), 1}}));
  std::vector<float> host(values.size());
  SAFECU_TRY(array.copy_from(stream, values));
  SAFECU_TRY(array.copy_to(stream, host));
  const auto surface = SAFECU_TRY(cu::SurfaceObject::from_opaque_array(array));
  const std::vector all{SAFECU_TRY(cu::TextureObject::from_linear(values, array.format(), 1))};
  SAFECU_TRY(stream.enqueue([](CUstream, CUarray, CUsurfObject) {}, array, surface));
  SAFECU_TRY(kernel.launch(stream, {}, all[0], cu::uses(Params{}, surface, values)));
  return kernel.launch(stream, {}, all[0], cu::uses(Params{}, all, array));
}

#ifdef __cpp_exceptions
cu::Device open() { return cu::unwrap(cu::Device::open(0)); }
#endif

#ifdef __CUDACC__
__global__ void compiled_in(__half2 /*value*/) {}

cu::Result<void> views(const cu::Device& device, const cu::Stream& stream, cu::Graph& graph,
                       const cu::Kernel<void(CUtensorMap, float*)>& kernel) {
  auto memory = SAFECU_TRY(cu::VirtualBuffer<float>::reserve(device, 1024));
  SAFECU_TRY(memory.resize(64));
  const auto view = SAFECU_TRY(cu::StridedView<float>::create(memory, {memory.size() / 8, 8}));
  SAFECU_TRY(view.copy_from(stream, SAFECU_TRY(view.slice(0, 0, 8)).as_const()));
  SAFECU_TRY(graph.set_fill(SAFECU_TRY(graph.add_copy({}, view, view)), view, 1));
  auto map = SAFECU_TRY(cu::TensorMap::create(view, {.box_dim = {8, 8}}));
  SAFECU_TRY(map.replace_address(memory));
  SAFECU_TRY(kernel.launch(stream, {}, map, memory));
  auto tensor = SAFECU_TRY(cu::to_dlpack<DLManagedTensor>(stream, view, stream));
  SAFECU_TRY(cu::unsafe::from_dlpack<const float>(device, tensor.release()));
  const auto word = SAFECU_TRY(
      cu::BufferSlice<int>::from_ipc_descriptor(device, SAFECU_TRY(memory.ipc_descriptor())));
  SAFECU_TRY(cu::write_value(stream, word, 1));
  return cu::wait_value(stream, word.as_const(), 1);
}

cu::Result<void> runtime(const cu::Device& device, const cu::Stream& stream) {
  SAFECU_TRY(cu::unsafe::runtime_kernel(device, compiled_in));
  const auto kernel = SAFECU_TRY(cu::kernel_for(device, compiled_in));
  return kernel.launch(stream, {.grid = dim3(2, 2)}, __half2());
}
#endif

}  // namespace usage

// Programs pass these by name, as in `and_then(Graph::create)`, which an overload would break.
static_assert(std::is_function_v<decltype(safecu::Graph::create)>);
static_assert(std::is_function_v<decltype(safecu::Stream::create)>);
static_assert(std::is_member_function_pointer_v<decltype(&safecu::Program::compile)>);
static_assert(
    std::is_member_function_pointer_v<decltype(&safecu::KernelOccupancy::max_active_clusters)>);
static_assert(std::is_member_function_pointer_v<
              decltype(&safecu::KernelOccupancy::max_potential_cluster_size)>);
