// What a native graph keeps alive by itself, once other code can reach it.
#pragma once

#include "graph/native_graph.hpp"

namespace safecu::detail {

/// Other code may clone or instantiate a graph whose handle it has, and use the result after the
/// `Graph` is gone. The driver passes a graph's user objects on to those, so each node's resources
/// are lent to the graph in one. All that calls the driver needs a scope.
class Loans final : public Resource {
 public:
  explicit Loans(Ref<NativeGraph> graph) : Resource(graph->context()), graph_(std::move(graph)) {}

  /// Null if there are no `resources`. Unless it is taken back, it lasts as long as the `Graph`, or
  /// as long as the native graph if that is borrowed.
  [[nodiscard]] Result<CUuserObject> lend(std::vector<Ref<Resource>> resources);
  void take_back(CUuserObject loan);

  bool has(NodeIndex node) const { return by_node_.contains(node); }
  /// Takes back the node's earlier loan.
  void assign(NodeIndex node, CUuserObject loan);

  /// Takes the loans off an owned graph for a while. safecu's own clones and executables hold their
  /// resources themselves, and must be able to release those that an update replaces.
  class Pause {
   public:
    Pause() = default;
    explicit Pause(Ref<Loans> loans);
    Pause(Pause&&) noexcept = default;
    Pause& operator=(Pause&&) noexcept = default;
    ~Pause();

   private:
    Ref<Loans> loans_;
  };

 private:
  CUresult release() noexcept override;
  CUresult end(CUuserObject loan, bool& on_graph);

  const Ref<NativeGraph> graph_;
  std::unordered_map<NodeIndex, CUuserObject> by_node_;
  /// For an owned graph: the loans that this has a reference to, and whether the graph has one too.
  std::unordered_map<CUuserObject, bool> own_;
};

}  // namespace safecu::detail
