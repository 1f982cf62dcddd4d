// Solves Ax = b by Jacobi iteration in three ways: by updating a node, by capturing again, and by a
// loop that runs on the device.
//
//     jacobi jacobi_kernels.fatbin
#include <algorithm>
#include <cmath>
#include <iostream>
#include <safecu/safecu.hpp>
#include <utility>
#include <vector>

namespace cu = safecu;

namespace {

using Vector = std::vector<double>;
using Slice = cu::BufferSlice<double>;

constexpr int n = 512;
constexpr double tolerance = 1e-20;  // For the squared length of a sweep's move.
constexpr auto config = cu::LaunchConfig::for_elements(n, 128);

struct Problem {
  cu::Device device;
  cu::Stream stream;
  cu::Library library;
  Slice a, b;
  Slice change;
};

cu::Result<Vector> by_node_update(const Problem& p, Slice x, Slice next) {
  const auto sweep = SAFECU_TRY(p.library.kernel("jacobi_sweep"));
  auto graph = SAFECU_TRY(cu::Graph::create(p.device));
  const auto clear = SAFECU_TRY(graph.add_fill({}, p.change, 0.0));
  const auto node =
      SAFECU_TRY(sweep.add_to_graph(graph, {clear}, config, n, p.a, p.b, x, next, p.change));
  auto executable = SAFECU_TRY(graph.instantiate());

  for (double change = 1; change > tolerance; std::swap(x, next)) {
    SAFECU_TRY(executable.set_arg(node, 3, x));
    SAFECU_TRY(executable.set_arg(node, 4, next));
    SAFECU_TRY(executable.launch(p.stream));
    change = SAFECU_TRY(p.change.to_vector(p.stream)).front();
  }
  return x.to_vector(p.stream);
}

cu::Result<Vector> by_recapture(const Problem& p, Slice x, Slice next) {
  const auto sweep = SAFECU_TRY(p.library.kernel("jacobi_sweep"));
  const auto capture_sweep = [&]() -> cu::Result<cu::Graph> {
    auto capture = SAFECU_TRY(cu::GraphCapture::begin(p.stream));
    SAFECU_TRY(p.change.fill(p.stream, 0.0));
    SAFECU_TRY(sweep.launch(p.stream, config, n, p.a, p.b, x, next, p.change));
    return capture.end();
  };
  auto executable = SAFECU_TRY(SAFECU_TRY(capture_sweep()).instantiate());

  for (double change = 1; change > tolerance; std::swap(x, next)) {
    const auto graph = SAFECU_TRY(capture_sweep());
    SAFECU_TRY(executable.update(graph));
    SAFECU_TRY(executable.launch(p.stream));
    change = SAFECU_TRY(p.change.to_vector(p.stream)).front();
  }
  return x.to_vector(p.stream);
}

cu::Result<Vector> by_device_loop(const Problem& p, const Slice& x, const Slice& next) {
  const auto sweep = SAFECU_TRY(p.library.kernel("jacobi_sweep"));
  const auto decide = SAFECU_TRY(p.library.kernel("jacobi_decide"));
  auto graph = SAFECU_TRY(cu::Graph::create(p.device));
  const auto again = SAFECU_TRY(graph.create_condition(1));
  auto loop = SAFECU_TRY(graph.add_while({}, again));

  auto capture = SAFECU_TRY(cu::GraphCapture::begin(p.stream, loop.bodies[0]));
  SAFECU_TRY(p.change.fill(p.stream, 0.0));
  SAFECU_TRY(sweep.launch(p.stream, config, n, p.a, p.b, x, next, p.change));
  SAFECU_TRY(x.copy_from(p.stream, next));
  SAFECU_TRY(decide.launch(p.stream, {}, again, p.change, tolerance));
  SAFECU_TRY(capture.end());

  auto executable = SAFECU_TRY(graph.instantiate());
  SAFECU_TRY(executable.launch(p.stream));
  return x.to_vector(p.stream);
}

Vector on_the_cpu(const Vector& a, const Vector& b) {
  Vector x(n);
  for (double change = 1; change > tolerance;) {
    const Vector last = x;
    change = 0;
    for (int row = 0; row < n; ++row) {
      double rest = b[row];
      for (int column = 0; column < n; ++column) rest -= a[row * n + column] * last[column];
      const double move = rest / a[row * n + row];
      x[row] += move;
      change += move * move;
    }
  }
  return x;
}

cu::Result<bool> compare(const char* path) {
  Vector host_a;
  Vector host_b;
  for (int row = 0; row < n; ++row) {
    // A heavy diagonal makes the iteration converge.
    for (int column = 0; column < n; ++column) {
      host_a.push_back(row == column ? 50 : 1.0 / (1 + std::abs(row - column)));
    }
    host_b.push_back(10 + row % 7);
  }
  const Vector expected = on_the_cpu(host_a, host_b);

  const auto device = SAFECU_TRY(cu::Device::open(0));
  auto stream = SAFECU_TRY(cu::Stream::create(device));
  auto library = SAFECU_TRY(cu::Library::load_file(device, path));
  const auto a = SAFECU_TRY(cu::Buffer<double>::allocate(stream, host_a.size()));
  const auto b = SAFECU_TRY(cu::Buffer<double>::allocate(stream, n));
  const auto x = SAFECU_TRY(cu::Buffer<double>::allocate(stream, n));
  const auto next = SAFECU_TRY(cu::Buffer<double>::allocate(stream, n));
  const auto change = SAFECU_TRY(cu::Buffer<double>::allocate(stream, 1));
  SAFECU_TRY(a.copy_from(stream, host_a));
  SAFECU_TRY(b.copy_from(stream, host_b));
  const Problem problem{device, std::move(stream), std::move(library), a, b, change};

  const auto agrees = [&](const char* way, auto solve) -> cu::Result<bool> {
    SAFECU_TRY(x.fill(problem.stream, 0.0));
    const Vector found = SAFECU_TRY(solve(problem, x, next));
    const auto near = [](double left, double right) { return std::abs(left - right) < 1e-10; };
    const bool same = std::ranges::equal(found, expected, near);
    std::cout << way << (same ? " agrees with the CPU\n" : " differs from the CPU\n");
    return same;
  };
  return SAFECU_TRY(agrees("node update", by_node_update)) &&
         SAFECU_TRY(agrees("recapture", by_recapture)) &&
         SAFECU_TRY(agrees("device loop", by_device_loop));
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: jacobi jacobi_kernels.fatbin\n";
    return 2;
  }
  const auto right = compare(argv[1]);
  if (!right) std::cerr << right.error().message() << '\n';
  return right.value_or(false) ? 0 : 1;
}
