// About 500 matrix-vector kernels, replayed in a line and with `overlap`, and as a graph whose
// edges are made by hand. All times last until the GPU has finished.
#include <algorithm>
#include <numeric>

#include "job.hpp"

namespace bench {
namespace {

/// Independent lanes, each of stages whose kernels all need the whole stage before.
struct Stages {
  const char* name;
  std::size_t lanes;
  std::vector<std::size_t> widths;
  std::size_t repeats;
};

class Products {
 public:
  Products(const Setting& setting, const Stages& stages)
      : job_(setting, "multiply_vector", nullptr),
        n_(setting.simulated ? 8 : 512),
        steps_(setting.simulated ? 2 : 5) {
    std::vector<float> identity(std::size_t{1} * n_ * n_);
    for (int i = 0; i < n_; ++i) identity[std::size_t{1} * i * n_ + i] = 1;
    std::vector<cu::BufferSlice<const float>> matrices;
    std::generate_n(std::back_inserter(matrices), 8, [&] { return uploaded(identity); });
    const std::size_t widest = std::ranges::max(stages.widths);
    for (std::size_t lane = 0; lane < stages.lanes; ++lane) {
      const std::vector<float> zeros(widest * n_);
      const std::array turns{uploaded(zeros), uploaded(zeros)};
      cu::BufferSlice<float> in = uploaded(zeros);
      std::vector<std::size_t> before;
      depth_ = stages.repeats * stages.widths.size();
      for (std::size_t stage = 0; stage < depth_; ++stage) {
        std::vector<std::size_t> these(stages.widths[stage % stages.widths.size()]);
        std::iota(these.begin(), these.end(), products_.size());
        for (std::size_t i = 0; i < these.size(); ++i) {
          products_.push_back({matrices[products_.size() % matrices.size()], in,
                               unwrap(turns[stage % 2].slice(i * n_, n_)), before});
        }
        in = unwrap(turns[stage % 2].slice(0, these.size() * n_));
        before = these;
      }
    }
  }

  void launch_all() const {
    for (const Product& each : products_) {
      unwrap(job_.kernel.launch(job_.stream, config(), each.matrix, each.in, each.out, n_));
    }
  }

  cu::ExecutableGraph with_edges() const {
    cu::Graph graph = unwrap(cu::Graph::create(job_.device));
    std::vector<cu::GraphNode> nodes;
    for (const Product& each : products_) {
      std::vector<cu::GraphNode> after(each.after.size());
      std::ranges::transform(each.after, after.begin(), [&](std::size_t i) { return nodes[i]; });
      nodes.push_back(unwrap(
          job_.kernel.add_to_graph(graph, after, config(), each.matrix, each.in, each.out, n_)));
    }
    return unwrap(graph.instantiate());
  }

  /// Each stage adds one to its input.
  template <class Step>
  Sample time(Step step) const {
    unwrap(products_.back().out.fill(job_.stream, 0));
    unwrap(job_.stream.sync());
    const double ns = time_each(steps_, [&] {
      step(job_.stream);
      unwrap(job_.stream.sync());
    });
    verify_total(static_cast<unsigned>(unwrap(products_.back().out.to_vector(job_.stream)).back()),
                 static_cast<unsigned>(depth_));
    return {{"ns", ns}};
  }

 private:
  struct Product {
    cu::BufferSlice<const float> matrix;
    cu::BufferSlice<const float> in;
    cu::BufferSlice<float> out;
    std::vector<std::size_t> after;
  };

  cu::LaunchConfig config() const { return {.grid = n_ / 8, .block = {32, 8}}; }
  cu::BufferSlice<float> uploaded(const std::vector<float>& values) const {
    const auto buffer = unwrap(cu::Buffer<float>::allocate(job_.stream, values.size()));
    unwrap(buffer.copy_from(job_.stream, values));
    return unwrap(buffer.slice(0, values.size()));
  }

  Job job_;
  int n_;
  int steps_;
  std::size_t depth_ = 0;
  std::vector<Product> products_;
};

std::vector<Contender> overlap_contenders(const Setting& setting, const Stages& stages) {
  const auto products = std::make_shared<Products>(setting, stages);
  const auto replaying = [&](const char* name, bool overlap) {
    const auto replay = std::make_shared<cu::Replay>(
        unwrap(cu::Replay::create(setting.device, {.overlap = overlap})));
    return Contender{name, [=] {
                       return products->time([&](const cu::Stream& stream) {
                         unwrap(replay->run(stream, [&] { products->launch_all(); }));
                       });
                     }};
  };
  const auto graph = std::make_shared<cu::ExecutableGraph>(products->with_edges());
  const auto by_hand = [=] {
    return products->time([&](const cu::Stream& stream) { unwrap(graph->launch(stream)); });
  };
  return {replaying("in_line", false), replaying("safecu", true), {"edges", by_hand}};
}

}  // namespace

void add_replay_overlap(Comparisons& all) {
  // A layer has its query, key and value, their two rotations, attention, a projection, a norm, its
  // gate and its up projection, the activation, the down projection and a norm.
  for (const Stages& stages :
       {Stages{"layers", 1, {3, 2, 1, 1, 1, 2, 1, 1, 1}, 39}, Stages{"experts", 1, {8, 1}, 56},
        Stages{"chains", 8, {1}, 64}, Stages{"one_chain", 1, {1}, 512},
        Stages{"independent", 1, {512}, 1}}) {
    all.push_back({std::string("overlap/") + stages.name, [stages](const Setting& setting) {
                     return overlap_contenders(setting, stages);
                   }});
  }
}

}  // namespace bench
