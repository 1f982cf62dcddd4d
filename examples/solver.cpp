// A solver that adds its loop to its caller's capture, and a caller who times that part.
//
//     solver solver_kernels.fatbin
#include <algorithm>
#include <cmath>
#include <iostream>
#include <safecu/safecu.hpp>

namespace cu = safecu;

namespace {

constexpr int n = 256;
constexpr auto config = cu::LaunchConfig::for_elements(n);

/// Finds square roots of numbers of at least 1. It knows nothing of its caller but the stream.
struct Solver {
  cu::LibraryKernel newton_step;
  cu::LibraryKernel go_on_while;

  cu::Result<void> solve(const cu::Stream& stream, const cu::BufferSlice<const float>& squares,
                         const cu::BufferSlice<float>& roots) const {
    const auto moving = SAFECU_TRY(cu::Buffer<unsigned>::allocate(stream, 1));
    const auto iterate = [&](const cu::Stream& on) -> cu::Result<void> {
      SAFECU_TRY(moving.fill(on, 0));
      return newton_step.launch(on, config, n, squares, roots, moving);
    };
    SAFECU_TRY(roots.copy_from(stream, squares));

    if (SAFECU_TRY(stream.is_capturing())) {
      const auto again = SAFECU_TRY(cu::GraphCapture::create_condition(stream, 1));
      return cu::GraphCapture::add_while(stream, again,
                                         [&](const cu::Stream& loop) -> cu::Result<void> {
                                           SAFECU_TRY(iterate(loop));
                                           return go_on_while.launch(loop, {}, again, moving);
                                         });
    }
    for (unsigned left = 1; left != 0; left = SAFECU_TRY(moving.to_vector(stream))[0]) {
      SAFECU_TRY(iterate(stream));
    }
    return {};
  }
};

cu::Result<bool> run(const char* path) {
  const auto device = SAFECU_TRY(cu::Device::open(0));
  const auto stream = SAFECU_TRY(cu::Stream::create(device));
  const auto library = SAFECU_TRY(cu::Library::load_file(device, path));
  const auto add = SAFECU_TRY(library.kernel("add_to_each"));
  const Solver solver{SAFECU_TRY(library.kernel("newton_step")),
                      SAFECU_TRY(library.kernel("go_on_while"))};
  const auto squares = SAFECU_TRY(cu::Buffer<float>::allocate(stream, n));
  const auto roots = SAFECU_TRY(cu::Buffer<float>::allocate(stream, n));
  const auto all_near = [&](float value) {
    return roots.to_vector(stream).map([&](const std::vector<float>& all) {
      return std::ranges::all_of(all, [&](float each) { return std::abs(each - value) < 1e-3F; });
    });
  };
  SAFECU_TRY(squares.fill(stream, 9));
  SAFECU_TRY(solver.solve(stream, squares, roots));
  if (!SAFECU_TRY(all_near(3))) return false;

  const auto start = SAFECU_TRY(cu::Event::create(device, {.enable_timing = true}));
  const auto end = SAFECU_TRY(cu::Event::create(device, {.enable_timing = true}));
  auto capture = SAFECU_TRY(cu::GraphCapture::begin(stream));
  SAFECU_TRY(add.launch(stream, config, n, 20.0F, squares));
  SAFECU_TRY(stream.record_external(start));
  SAFECU_TRY(solver.solve(stream, squares, roots));
  SAFECU_TRY(stream.record_external(end));
  SAFECU_TRY(add.launch(stream, config, n, 100.0F, roots));
  auto executable = SAFECU_TRY(SAFECU_TRY(capture.end()).instantiate());

  SAFECU_TRY(executable.launch(stream));
  SAFECU_TRY(executable.launch(stream));
  SAFECU_TRY(end.sync());
  std::cout << "the solver took " << SAFECU_TRY(end.elapsed_ms_since(start)) << " ms\n";
  return all_near(107);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: solver solver_kernels.fatbin\n";
    return 2;
  }
  const auto right = run(argv[1]);
  if (!right) std::cerr << right.error() << '\n';
  return right.value_or(false) ? 0 : 1;
}
