// Finds the edge that a graph lacks, and prints where a failure has been.
//
//     debugging debugging_kernels.fatbin
#include <iostream>
#include <safecu/safecu.hpp>

namespace cu = safecu;

namespace {

constexpr int n = 32;

cu::Result<void> clear_tail(const cu::Stream& stream, const cu::Buffer<float>& values) {
  const auto tail = SAFECU_TRY(values.slice(n - 8, 16));
  return tail.fill(stream, 0.0F);
}

cu::Result<bool> run(const char* path) {
  cu::set_race_hook([](const cu::Race& race) { std::clog << to_string(race) << '\n'; });
  const auto device = SAFECU_TRY(cu::Device::open(0));
  const auto stream = SAFECU_TRY(cu::Stream::create(device));
  const auto library = SAFECU_TRY(cu::Library::load_file(device, path, {.strict_types = true}));
  const auto add_to = SAFECU_TRY(library.kernel("add_to"));  // (float*, const float*)
  const auto sums = SAFECU_TRY(cu::Buffer<float>::allocate(stream, n));
  const auto values = SAFECU_TRY(cu::Buffer<float>::allocate(stream, n));
  SAFECU_TRY(sums.fill(stream, 1.0F));

  const cu::NvtxRange range("building the graph");
  SAFECU_TRY(stream.set_name("main"));
  SAFECU_TRY(values.set_name("values"));

  auto graph = SAFECU_TRY(cu::Graph::create(device));
  const auto fill = SAFECU_TRY(graph.add_fill({}, values, 2.0F));
  const auto add = SAFECU_TRY(add_to.add_to_graph(graph, {}, {.block = n}, sums, values));
  const std::vector<cu::Race> races = SAFECU_TRY(graph.races());
  for (const cu::Race& race : races) std::cout << to_string(race) << '\n';
  SAFECU_TRY(graph.add_edge(fill, add));
  const bool is_mended = races.size() == 1 && SAFECU_TRY(graph.races()).empty();
  SAFECU_TRY(SAFECU_TRY(graph.instantiate()).launch(stream));

  const cu::Result<void> cleared = clear_tail(stream, values);
  if (!cleared) std::cout << cleared.error() << '\n';
  return is_mended && !cleared && SAFECU_TRY(sums.to_vector(stream)) == std::vector(n, 3.0F);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: debugging debugging_kernels.fatbin\n";
    return 2;
  }
  const auto right = run(argv[1]);
  if (!right) std::cerr << right.error() << '\n';
  return right.value_or(false) ? 0 : 1;
}
