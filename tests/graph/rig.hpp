// The fixture of the graph tests.
#pragma once

#include <functional>
#include <optional>
#include <safecu/safecu.hpp>
#include <vector>

#include "support/fixture.hpp"
#include "support/latch.hpp"

namespace graph_test {

using namespace safecu;
using test::drop;
using test::fails_with;
using test::must;
using test::raw;
using test::succeeds;

using Nodes = std::vector<GraphNode>;
using Words = std::vector<unsigned>;

/// One thread.
inline constexpr LaunchConfig one{};

inline constexpr InstantiateOptions batched{.batch_updates = true};

/// What step kernels with these values, in this order, make of a state of zero.
unsigned steps(const Words& values);

/// Collects until `condition` holds, for releases that the driver's own thread sets off.
bool eventually(const std::function<bool()>& condition);

/// Makes the driver give up on the capture of `stream`.
void invalidate(const Stream& stream);

/// Streams, kernels that fold values into `state` in an order that shows, and an empty graph.
struct Rig {
  explicit Rig(int ordinal = 0);

  /// A new buffer that already holds `value`.
  Buffer<unsigned> word(unsigned value) const;

  /// Waits for `stream`, gives `state`, and sets that to zero again.
  unsigned take() const;

  /// One launch on `stream`, then `take()`.
  unsigned run(ExecutableGraph& executable) const;
  unsigned run(const Graph& source) const;

  GraphNode add_step(Graph& target, Dependencies dependencies, unsigned value) const;
  Nodes add_chain(Graph& target, const Words& values) const;

  /// A new graph that is one chain.
  Graph chain(const Words& values) const;

  /// Applies `change` to an executable, a batched one and `graph` in turn. Each must go from
  /// `before` to `after`, and leave the others alone.
  void check_update(const std::function<Result<void>(UpdatableGraph&)>& change, unsigned before,
                    unsigned after);

  /// The device buffers that are left after `collect()`.
  std::size_t buffers() const;

  bool has_clusters() const { return device.compute_capability().major >= 9; }

  Device device;
  Stream stream;
  Stream other;
  Library library;
  LibraryKernel step;
  LibraryKernel step_buffer;
  LibraryKernel step_grid;
  LibraryKernel spin;
  Buffer<unsigned> state;
  Graph graph;
};

/// Holds back a stream's later work: with a latch on the test driver, and on a GPU with a kernel of
/// 300 ms, since the real driver may wait for an executable's earlier launch when given another.
class Busy {
 public:
  Busy(const Rig& rig, const Stream& stream);

  void end() { latch_.reset(); }

 private:
  std::optional<test::Latch> latch_;
};

}  // namespace graph_test
