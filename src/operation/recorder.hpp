// Where the operations of one of our own captures go.
#pragma once

#include <mutex>
#include <optional>

#include "operation/holdings.hpp"

namespace safecu::detail {

/// Whoever opens it must keep it alive until it is closed, so its lock is all that a call needs.
class Recorder : public Shared {
 public:
  /// The capture, and what it builds.
  struct Target {
    CUgraph graph;
    std::uint64_t graph_id;
    bool is_body;          ///< Of a conditional node.
    Ref<Timeline> origin;  ///< The stream that it began on.
    int origin_priority;
    Ref<Timeline> outermost;   ///< That of the capture that it lies in, or `origin`.
    const Holdings* holdings;  ///< What the graph's nodes keep alive.
  };

  /// Null unless one is open for that graph.
  static Ref<Recorder> of(CUgraph graph);

  const Target target;

  /// Held from before the driver's call until its operation is recorded, so that each gets its own
  /// node. All that follows needs it. Captures within one another share a graph, and so this.
  [[nodiscard]] std::unique_lock<std::mutex> lock() const {
    return std::unique_lock(target.outermost->recorder_slot().mutex);
  }

  /// `node` is null if it is not known, and then the whole graph keeps what it names.
  virtual void record(CUgraphNode node, Operation&& operation, GreenState* green) = 0;
  /// The same for the fast path of its first stream.
  virtual void record_launch(CUgraphNode node, const PlainCall& call) = 0;
  /// Where a stream stood before some raw work.
  struct RawStart {
    std::vector<CUgraphNode> last_nodes;
    std::uint32_t generation = 0;  ///< That of the graph's newest node.
  };
  virtual RawStart before_raw(std::span<const CUgraphNode> last_nodes) = 0;
  /// Gives the accesses of `work` to each node that other code has captured on `stream` since.
  /// Without such a node, or after a failure, the whole graph keeps them.
  virtual Result<void> record_raw(CUstream stream, const RawStart& start,
                                  const Operation& work) = 0;
  /// Has the whole graph keep `resource`.
  virtual void keep(Resource& resource) = 0;
  /// An event has been recorded, through which other streams can join the capture.
  virtual void allow_forks() = 0;

  /// A buffer of the capture's that the user has dropped, if the options allow that.
  virtual std::optional<Bytes> reuse(std::size_t size) = 0;
  /// Tells it of a new buffer on its first stream.
  virtual void allocated(Allocation& buffer) = 0;

  bool is_open() const { return is_open_; }
  void open();
  void close();

 protected:
  explicit Recorder(Target capture) : target(std::move(capture)) {}

 private:
  bool is_open_ = false;
};

}  // namespace safecu::detail
