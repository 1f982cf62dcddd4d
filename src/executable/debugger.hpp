// What the debug modes do for an executable.
#pragma once

#include "executable/node_table.hpp"
#include "graph/access_graph.hpp"
#include "graph/progress_marks.hpp"
#include "operation/watched.hpp"

namespace safecu::detail {

/// An executable has one only under `SAFECU_DEBUG=races` or `sync`.
class Debugger {
 public:
  /// A graph on its way to the driver, to be instantiated or to update the executable.
  struct Source {
    std::optional<ProgressMarks> marks;
    AccessGraph flat;
    std::vector<Race> races;
  };

  /// For an executable of `graph`. It needs a relaxed scope.
  [[nodiscard]] static Result<std::unique_ptr<Debugger>> create(const NativeGraph& graph);

  Debugger() = default;
  Debugger(const Debugger&) = delete;
  Debugger& operator=(const Debugger&) = delete;
  ~Debugger();

  /// The memory that its launches write their progress to, or null.
  Resource* progress() const { return progress_.allocation.get(); }

  /// It needs `read_all` first, and a scope.
  [[nodiscard]] Result<void> prepare(GraphState& graph, Source& source) const;
  /// The driver has taken that graph. Unless `paired`, the table does not know its nodes.
  void took(Source& source, bool paired);
  /// Tells the user of that graph's races. No lock may be held.
  void report_races();

  /// For a launch that has just been queued on `stream`.
  Queued describe_launch(const NodeTable& table, const NativeGraph& graph, const StreamKey& stream);
  /// Comes after the race check has heard of that launch.
  void note_launched(const NodeTable& table, const StreamKey& stream);

 private:
  /// That of a node of the last graph.
  std::string describe(const NodeTable& table, NodeIndex index) const;
  std::string running_node(const NodeTable& table) const;

  Bytes progress_;
  bool paired_ = true;
  // While `paired_`, the table has the values, and only the sites' kinds and positions hold.
  AccessGraph flat_;
  std::vector<Vertex> site_of_;  // By index.
  std::vector<Race> unreported_;
};

}  // namespace safecu::detail
