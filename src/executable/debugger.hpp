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
    std::vector<Operation> operations;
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

  /// For a launch that has just been queued.
  Queued describe_launch(const NodeTable& table, const NativeGraph& graph) const;

 private:
  bool has_node(NodeIndex index) const {
    return index < site_of_.size() && site_of_[index] != AccessGraph::no_site;
  }
  const Operation& operation_of(const NodeTable& table, NodeIndex index) const;
  std::string describe(const NodeTable& table, NodeIndex index) const;
  std::string running_node(const NodeTable& table) const;
  std::vector<OperationPart> parts_of_launch(const NodeTable& table,
                                             const std::string& where) const;

  Bytes progress_;
  AccessGraph flat_;  // Of the last graph, for its order and its nodes' kinds and positions.
  std::vector<Operation> unpaired_;  // That graph's, unless the table has taken them.
  std::vector<Vertex> site_of_;      // By index.
  std::vector<Race> unreported_;
};

}  // namespace safecu::detail
