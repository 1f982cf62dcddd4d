// A step that is ordinary host code, and costs one graph launch.
//
//     replay replay_kernels.fatbin
#include <iostream>
#include <safecu/safecu.hpp>

namespace cu = safecu;

namespace {

constexpr int n = 1024;
constexpr int steps = 20;

cu::Result<bool> run(const char* path) {
  const auto device = SAFECU_TRY(cu::Device::open(0));
  const auto stream = SAFECU_TRY(cu::Stream::create(device));
  const auto library = SAFECU_TRY(cu::Library::load_file(device, path));
  const auto kernel = SAFECU_TRY(library.kernel("scale_and_add"));
  const auto config = cu::LaunchConfig::for_elements(n);
  const auto x = SAFECU_TRY(cu::Buffer<float>::allocate(stream, n));
  SAFECU_TRY(x.fill(stream, 0.0F));

  auto replay = SAFECU_TRY(cu::Replay::create(device));
  for (int step = 0; step < steps; ++step) {
    SAFECU_TRY(replay.run(stream, [&]() -> cu::Result<void> {
      const auto doubled = SAFECU_TRY(cu::Buffer<float>::allocate(stream, n));
      SAFECU_TRY(kernel.launch(stream, config, n, x, 2.0F, 0.0F, doubled));
      return kernel.launch(stream, config, n, doubled, 0.5F, static_cast<float>(step), x);
    }));
  }

  const cu::ReplayStatistics counts = SAFECU_TRY(replay.statistics());
  std::cout << counts.replayed_steps << " of " << counts.steps << " steps were replayed\n";
  if (!counts.reason.empty()) std::cout << "the last was not: " << counts.reason << '\n';
  constexpr int sum = steps * (steps - 1) / 2;
  return SAFECU_TRY(x.to_vector(stream)) == std::vector<float>(n, sum) &&
         counts.replayed_steps == steps - 1;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: replay replay_kernels.fatbin\n";
    return 2;
  }
  const auto right = run(argv[1]);
  if (!right) std::cerr << right.error() << '\n';
  return right.value_or(false) ? 0 : 1;
}
