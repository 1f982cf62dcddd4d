// A step gives some nodes of a chain a new argument and launches it. "ns" is the host's time for
// that, and "done_ns" lasts until the GPU has finished.
#include <algorithm>
#include <optional>

#include "job.hpp"

namespace bench {
namespace {

struct Shape {
  std::size_t nodes;
  std::size_t changed;  ///< With none, a step is the launch alone.
};

/// What the application wants each node to add.
struct Inputs {
  explicit Inputs(Shape shape) : values(shape.nodes) {
    for (std::size_t i = 0; i < shape.changed; ++i) {
      changed.push_back(i * shape.nodes / shape.changed);
    }
  }

  void advance() {
    for (const std::size_t i : changed) {
      sum -= values[i];
      // An odd stride always gives another value.
      values[i] = (values[i] + static_cast<unsigned>(i | 1U)) % Cells::input_count;
      sum += values[i];
    }
    expected_total += sum;
  }

  std::vector<unsigned> values;
  std::vector<std::size_t> changed;
  unsigned sum = 0;
  unsigned expected_total = 0;
};

/// A value reaches its node as itself.
struct Scalar {
  static constexpr const char* name = "scalar";
  static constexpr const char* kernel = "accumulate_value";
  static unsigned argument(const RawJob& /*job*/, unsigned value) { return value; }
  static unsigned argument(const Job& /*job*/, unsigned value) { return value; }
};

/// A value reaches its node as the buffer that holds it.
struct InBuffer {
  static constexpr const char* name = "buffer";
  static constexpr const char* kernel = "accumulate_from";
  static CUdeviceptr argument(const RawJob& job, unsigned value) { return job.input(value); }
  static const auto& argument(const Job& job, unsigned value) { return job.cells->inputs[value]; }
};

enum class RawWay { every_node, changed_nodes, recapture };

template <class Form, RawWay Way>
class RawSteps {
 public:
  RawSteps(const Setting& setting, const SharedCells& cells, Shape shape)
      : job_(setting, Form::kernel, cells),
        nodes_(shape.nodes),
        graph_(Way == RawWay::recapture ? capture(Inputs(shape)) : build()),
        executable_(instantiate(graph_.get())) {}

  void update(const Inputs& inputs) {
    if constexpr (Way == RawWay::every_node) {
      for (std::size_t i = 0; i < nodes_.size(); ++i) set(i, inputs.values[i]);
    } else if constexpr (Way == RawWay::changed_nodes) {
      for (const std::size_t i : inputs.changed) set(i, inputs.values[i]);
    } else {
      CUgraphExecUpdateResultInfo result{};
      must(driver.GraphExecUpdate(executable_.get(), capture(inputs).get(), &result));
    }
  }
  void launch() { must(driver.GraphLaunch(executable_.get(), job_.stream())); }
  void wait() const { must(driver.StreamSynchronize(job_.stream())); }
  unsigned read_total() const { return job_.read_total(); }

 private:
  void set(std::size_t node, unsigned value) {
    auto argument = Form::argument(job_, value);
    job_.update(executable_.get(), nodes_[node], &argument);
  }

  Owned<CUgraph> build() {
    auto argument = Form::argument(job_, 0);
    return job_.build_chain(nodes_, &argument);
  }

  Owned<CUgraph> capture(const Inputs& inputs) {
    must(driver.StreamBeginCapture(job_.stream(), CU_STREAM_CAPTURE_MODE_RELAXED));
    for (const unsigned value : inputs.values) {
      auto argument = Form::argument(job_, value);
      job_.launch(&argument);
    }
    CUgraph graph = nullptr;
    must(driver.StreamEndCapture(job_.stream(), &graph));
    return {graph, driver.GraphDestroy};
  }

  RawJob job_;
  std::vector<CUgraphNode> nodes_;
  Owned<CUgraph> graph_;
  Owned<CUgraphExec> executable_;
};

template <class Form, bool Batched>
class SafeSteps {
 public:
  SafeSteps(const Setting& setting, const SharedCells& cells, Shape shape)
      : job_(setting, Form::kernel, cells),
        nodes_(shape.nodes),
        executable_(must(job_.build_chain(nodes_, Form::argument(job_, 0))
                             .instantiate({.batch_updates = Batched}))) {}

  void update(const Inputs& inputs) {
    const unsigned* value = inputs.values.data();
    for (const cu::GraphNode& node : nodes_) {
      must(executable_.set_arg(node, 1, Form::argument(job_, *value++)));
    }
  }
  void launch() { must(executable_.launch(job_.stream)); }
  void wait() const { must(job_.stream.sync()); }
  unsigned read_total() const { return job_.read_total(); }

  double patches() const
    requires Batched
  {
    return static_cast<double>(must(executable_.batching()).patch_launches);
  }

 private:
  Job job_;
  std::vector<cu::GraphNode> nodes_;
  cu::ExecutableGraph executable_;
};

/// Captures the whole step again, and updates the executable from that graph.
template <class Form>
class RecapturedSteps {
 public:
  RecapturedSteps(const Setting& setting, const SharedCells& cells, Shape shape)
      : job_(setting, Form::kernel, cells),
        executable_(must(capture(Inputs(shape)).instantiate())) {}

  void update(const Inputs& inputs) { must(executable_.update(graph_.emplace(capture(inputs)))); }
  void launch() {
    must(executable_.launch(job_.stream));
    graph_.reset();
  }
  void wait() const { must(job_.stream.sync()); }
  unsigned read_total() const { return job_.read_total(); }

 private:
  cu::Graph capture(const Inputs& inputs) const {
    auto capture = must(cu::GraphCapture::begin(job_.stream));
    for (const unsigned value : inputs.values) {
      must(job_.kernel.launch(job_.stream, Job::one_thread, job_.cells->total,
                              Form::argument(job_, value)));
    }
    return must(capture.end());
  }

  Job job_;
  cu::ExecutableGraph executable_;
  std::optional<cu::Graph> graph_;
};

template <class Steps>
Sample run_steps(Steps& steps, Inputs& inputs, std::size_t count) {
  double submit_ns = 0;
  double done_ns = 0;
  for (std::size_t step = 0; step <= count; ++step) {
    inputs.advance();
    const Stopwatch watch;
    if (!inputs.changed.empty()) steps.update(inputs);
    steps.launch();
    const double submitted = watch.ns();
    steps.wait();
    if (step == 0) continue;  // It found the caches as another contender left them.
    done_ns += watch.ns();
    submit_ns += submitted;
  }
  const auto timed = static_cast<double>(count);
  return {{"ns", submit_ns / timed}, {"done_ns", done_ns / timed}};
}

template <class Steps>
Contender contender(const char* name, const Setting& setting, const SharedCells& cells,
                    Shape shape) {
  const auto steps = std::make_shared<Steps>(setting, cells, shape);
  const auto inputs = std::make_shared<Inputs>(shape);
  const std::size_t count = std::clamp<std::size_t>(3000 / shape.nodes, 2, 30);
  const auto run_batch = [=] {
    inputs->expected_total = steps->read_total();
    Sample sample;
    if constexpr (requires { steps->patches(); }) {
      const double before = steps->patches();
      sample = run_steps(*steps, *inputs, count);
      sample["patches"] = (steps->patches() - before) / static_cast<double>(count + 1);
    } else {
      sample = run_steps(*steps, *inputs, count);
    }
    verify_total(steps->read_total(), inputs->expected_total);
    return sample;
  };
  return {name, run_batch};
}

/// Takes turns among several like it. Where the driver has put one executable and its stream moves
/// the time of a launch by a few percent, which is all that a launch alone may cost.
template <class Steps>
Contender several(const char* name, const Setting& setting, const SharedCells& cells, Shape shape) {
  std::vector<Contender> all(7);
  for (Contender& one : all) one = contender<Steps>(name, setting, cells, shape);
  return {name,
          [all, turn = std::size_t{0}]() mutable { return all[turn++ % all.size()].run_batch(); }};
}

std::vector<Contender> launches(const Setting& setting, Shape shape) {
  const SharedCells cells = Cells::create(setting.device);
  return {several<RawSteps<Scalar, RawWay::every_node>>("raw", setting, cells, shape),
          several<SafeSteps<Scalar, false>>("host", setting, cells, shape),
          several<SafeSteps<Scalar, true>>("batched", setting, cells, shape)};
}

template <class Form>
std::vector<Contender> updates(const Setting& setting, Shape shape) {
  const SharedCells cells = Cells::create(setting.device);
  return {contender<RawSteps<Form, RawWay::every_node>>("raw", setting, cells, shape),
          contender<SafeSteps<Form, false>>("host", setting, cells, shape),
          contender<SafeSteps<Form, true>>("batched", setting, cells, shape),
          contender<RawSteps<Form, RawWay::changed_nodes>>("tuned", setting, cells, shape),
          contender<RawSteps<Form, RawWay::recapture>>("recapture", setting, cells, shape)};
}

std::vector<Contender> recaptures(const Setting& setting, Shape shape) {
  const SharedCells cells = Cells::create(setting.device);
  return {contender<RawSteps<InBuffer, RawWay::recapture>>("raw", setting, cells, shape),
          contender<RecapturedSteps<InBuffer>>("safecu", setting, cells, shape)};
}

// Against host updates, to show from how many changes on the patch kernel pays.
std::vector<Contender> few_updates(const Setting& setting, Shape shape) {
  const SharedCells cells = Cells::create(setting.device);
  return {contender<SafeSteps<Scalar, false>>("host", setting, cells, shape),
          contender<SafeSteps<Scalar, true>>("batched", setting, cells, shape),
          contender<RawSteps<Scalar, RawWay::changed_nodes>>("tuned", setting, cells, shape)};
}

}  // namespace

void add_graph_steps(Comparisons& all) {
  const auto add = [&](const std::string& kind, auto prepare, Shape shape, double time_share) {
    all.push_back({kind + "/nodes:" + std::to_string(shape.nodes) +
                       "/changed:" + std::to_string(shape.changed),
                   [=](const Setting& setting) { return prepare(setting, shape); }, time_share});
  };
  for (const std::size_t nodes : {10, 100, 1'000, 10'000}) {
    const double time_share = nodes >= 1'000 ? 2 : 1;
    for (const std::size_t changed : {nodes, (nodes + 19) / 20}) {
      add(std::string("step/") + Scalar::name, updates<Scalar>, {nodes, changed}, time_share);
      add(std::string("step/") + InBuffer::name, updates<InBuffer>, {nodes, changed}, 1);
    }
    add("graph_launch", launches, {nodes, 0}, 2 * time_share);
    // The time of one large launch varies severalfold, and the limit on the ratio is tight.
    all.back().least_rounds = 140;
  }
  add("recapture", recaptures, {125, 125}, 3);
  for (const std::size_t changed : {1, 2, 4, 8, 12, 16, 20, 24, 32, 48, 64}) {
    add("sweep", few_updates, {1'000, changed}, 1);
  }
}

}  // namespace bench
