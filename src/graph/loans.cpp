#include "graph/loans.hpp"

#include "resource/callback.hpp"
#include "resource/drop.hpp"

namespace safecu::detail {

Result<CUuserObject> Loans::lend(std::vector<Ref<Resource>> resources) {
  if (resources.empty()) return nullptr;
  if (!graph_->owned()) return give_to_graph(graph_->handle(), std::move(resources));
  const CUuserObject loan = SAFECU_TRY(make_user_object(std::move(resources)));
  const CUresult result = api().GraphRetainUserObject(graph_->handle(), loan, 1, 0);
  own_[loan] = result == CUDA_SUCCESS;
  if (result != CUDA_SUCCESS) take_back(loan);
  SAFECU_TRY(check(result, "having a graph keep its resources"));
  return loan;
}

CUresult Loans::end(CUuserObject loan, bool& on_graph) {
  if (on_graph && graph_->state() != NativeGraph::State::destroyed) {
    const CUresult result = api().GraphReleaseUserObject(graph_->handle(), loan, 1);
    if (result != CUDA_SUCCESS) return result;
  }
  on_graph = false;
  return graph_->owned() ? api().UserObjectRelease(loan, 1) : CUDA_SUCCESS;
}

void Loans::take_back(CUuserObject loan) {
  if (loan == nullptr) return;
  const auto own = own_.extract(loan);
  bool on_graph = !own || own.mapped();
  undo([&] { return end(loan, on_graph); }, "releasing a graph's resources");
}

void Loans::assign(NodeIndex node, CUuserObject loan) {
  if (const auto earlier = by_node_.extract(node)) take_back(earlier.mapped());
  if (loan != nullptr) by_node_[node] = loan;
}

CUresult Loans::release() noexcept {
  for (; !own_.empty(); own_.erase(own_.begin())) {
    const CUresult result = end(own_.begin()->first, own_.begin()->second);
    if (result != CUDA_SUCCESS) return result;
  }
  return CUDA_SUCCESS;
}

// A loan that stays on the graph only lasts longer than it has to.
Loans::Pause::Pause(Ref<Loans> loans) : loans_(std::move(loans)) {
  if (!loans_) return;
  for (auto& [loan, on_graph] : loans_->own_) {
    on_graph =
        on_graph && api().GraphReleaseUserObject(loans_->graph_->handle(), loan, 1) != CUDA_SUCCESS;
  }
}

Loans::Pause::~Pause() {
  if (!loans_) return;
  for (auto& own : loans_->own_) {
    const auto retain = [&] {
      Scope scope;
      const Result<void> entered = scope.enter(loans_->context()->native());
      return entered ? api().GraphRetainUserObject(loans_->graph_->handle(), own.first, 1, 0)
                     : entered.error().driver_code();
    };
    own.second = own.second || undo(retain, "having a graph keep its resources");
  }
}

}  // namespace safecu::detail
