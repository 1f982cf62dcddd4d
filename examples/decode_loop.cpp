// An inference engine's decode loop. One step of 512 kernels is captured once. Each step then sets
// 160 arguments, of which 64 change, and the result must equal that of direct launches.
//
//     decode_loop decode_loop_kernels.fatbin [STEPS]
#include <cstdlib>
#include <iostream>
#include <safecu/safecu.hpp>
#include <vector>

namespace cu = safecu;

namespace {

using Op = cu::Kernel<void(unsigned*, unsigned)>;
using Hidden = cu::Buffer<unsigned>;

constexpr unsigned ops_in_layer = 16;
constexpr unsigned op_count = 32 * ops_in_layer;
constexpr int width = 4;
constexpr cu::LaunchConfig config{.block = width};

/// What the engine knows at the start of a step.
struct Step {
  unsigned position = 0;
  unsigned batch_size = 8;
};

// In each layer two kernels take the position, three the batch size, and the others a constant.
bool depends_on_step(unsigned op) { return op % ops_in_layer < 5; }

unsigned argument(unsigned op, const Step& step) {
  if (!depends_on_step(op)) return op;
  return op % ops_in_layer < 2 ? step.position : step.batch_size;
}

cu::Result<void> decode_directly(const cu::Stream& stream, const Op& kernel, const Hidden& hidden,
                                 unsigned steps) {
  for (Step step; step.position < steps; ++step.position) {
    for (unsigned op = 0; op < op_count; ++op) {
      SAFECU_TRY(kernel.launch(stream, config, hidden, argument(op, step)));
    }
  }
  return {};
}

cu::Result<void> decode_by_graph(const cu::Stream& stream, const Op& kernel, const Hidden& hidden,
                                 unsigned steps) {
  std::vector<std::pair<unsigned, cu::GraphNode>> varying;
  auto capture = SAFECU_TRY(cu::GraphCapture::begin(stream));
  for (unsigned op = 0; op < op_count; ++op) {
    SAFECU_TRY(kernel.launch(stream, config, hidden, argument(op, Step{})));
    if (depends_on_step(op)) varying.emplace_back(op, SAFECU_TRY(capture.last_node()));
  }
  const auto graph = SAFECU_TRY(capture.end());

  auto executable = SAFECU_TRY(graph.instantiate({.batch_updates = true}));
  for (Step step; step.position < steps; ++step.position) {
    for (const auto& [op, node] : varying) {
      SAFECU_TRY(executable.set_arg(node, 1, argument(op, step)));  // Skipped if unchanged.
    }
    SAFECU_TRY(executable.launch(stream));  // No sync between steps.
  }

  const cu::BatchingInfo batching = SAFECU_TRY(executable.batching());
  std::cout << batching.patch_launches << " patch kernels and " << batching.host_updates
            << " host updates: " << batching.reason << '\n';
  return {};
}

cu::Result<bool> compare(const char* path, unsigned steps) {
  const auto device = SAFECU_TRY(cu::Device::open(0));
  const auto stream = SAFECU_TRY(cu::Stream::create(device));
  const auto library = SAFECU_TRY(cu::Library::load_file(device, path));
  const Op kernel = SAFECU_TRY(library.kernel<void(unsigned*, unsigned)>("decode_op"));
  const auto hidden = SAFECU_TRY(Hidden::allocate(stream, width));

  SAFECU_TRY(hidden.fill(stream, 1));
  SAFECU_TRY(decode_directly(stream, kernel, hidden, steps));
  const auto expected = SAFECU_TRY(hidden.to_vector(stream));

  SAFECU_TRY(hidden.fill(stream, 1));
  SAFECU_TRY(decode_by_graph(stream, kernel, hidden, steps));
  const bool same = SAFECU_TRY(hidden.to_vector(stream)) == expected;
  std::cout << "after " << steps << " steps the graph " << (same ? "equals" : "differs from")
            << " direct launches\n";
  return same;
}

}  // namespace

int main(int argc, char** argv) {
  const auto steps = static_cast<unsigned>(argc == 3 ? std::strtoul(argv[2], nullptr, 10) : 2048);
  if (argc < 2 || argc > 3 || steps == 0) {
    std::cerr << "usage: decode_loop decode_loop_kernels.fatbin [STEPS]\n";
    return 2;
  }
  const auto right = compare(argv[1], steps);
  if (!right) std::cerr << right.error().message() << '\n';
  return right.value_or(false) ? 0 : 1;
}
