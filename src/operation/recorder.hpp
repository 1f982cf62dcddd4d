// Where the operations of one of our own captures go.
#pragma once

#include <mutex>

#include "operation/operation.hpp"

namespace safecu::detail {

class Recorder : public Shared {
 public:
  /// The capture, and what it builds.
  struct Target {
    CUgraph graph;
    std::uint64_t graph_id;
    bool is_body;            ///< Of a conditional node.
    const Timeline* origin;  ///< The stream that it began on.
    int origin_priority;
  };

  /// Null unless one is open for that graph.
  static Ref<Recorder> of(CUgraph graph);
  /// Null unless one is open for a capture that began on that stream.
  static Ref<Recorder> begun_on(const Timeline& origin);

  const Target target;
  /// Held from before the driver's call until its operation is recorded, so that each gets its own
  /// node. All that follows needs it.
  std::mutex mutex;

  /// `node` is null if it is not known, and then the whole graph keeps what it names.
  virtual void record(CUgraphNode node, Operation&& operation) = 0;
  /// Has the whole graph keep `resource`.
  virtual void keep(Resource& resource) = 0;
  /// An event has been recorded, through which other streams can join the capture.
  virtual void allow_forks() = 0;

  bool is_open() const { return open_; }
  void open();
  void close();

 protected:
  explicit Recorder(const Target& capture) : target(capture) {}

 private:
  bool open_ = false;
};

}  // namespace safecu::detail
