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

enum class Set { every_node, changed_nodes };

template <class Form, bool Batched, Set Which = Set::every_node>
class SafeSteps {
 public:
  SafeSteps(const Setting& setting, const SharedCells& cells, Shape shape)
      : job_(setting, Form::kernel, cells),
        nodes_(shape.nodes),
        executable_(unwrap(job_.build_chain(nodes_, Form::argument(job_, 0))
                               .instantiate({.batch_updates = Batched}))) {}

  void update(const Inputs& inputs) { unwrap(set_arguments(inputs)); }
  void launch() { unwrap(executable_.launch(job_.stream)); }
  void wait() const { unwrap(job_.stream.sync()); }
  unsigned read_total() const { return job_.read_total(); }

  double patches() const
    requires Batched
  {
    return static_cast<double>(unwrap(executable_.batching()).patch_launches);
  }

 private:
  cu::Result<void> set_arguments(const Inputs& inputs) {
    if constexpr (Which == Set::every_node) {
      for (std::size_t i = 0; i < nodes_.size(); ++i) {
        SAFECU_TRY(executable_.set_arg(nodes_[i], 1, Form::argument(job_, inputs.values[i])));
      }
    } else {
      for (const std::size_t i : inputs.changed) {
        SAFECU_TRY(executable_.set_arg(nodes_[i], 1, Form::argument(job_, inputs.values[i])));
      }
    }
    return {};
  }

  Job job_;
  std::vector<cu::GraphNode> nodes_;
  cu::ExecutableGraph executable_;
};

template <class Form>
cu::Result<void> launch_chain(const Job& job, const Inputs& inputs) {
  for (const unsigned value : inputs.values) {
    SAFECU_TRY(job.kernel.launch(job.stream, Job::one_thread, job.cells->total,
                                 Form::argument(job, value)));
  }
  return {};
}

/// Runs the step's launch code each time, directly or as the body of a Replay.
template <class Form, bool Replayed>
class LaunchedSteps {
 public:
  LaunchedSteps(const Setting& setting, const SharedCells& cells, Shape /*shape*/)
      : job_(setting, Form::kernel, cells), replay_(unwrap(cu::Replay::create(setting.device))) {}

  void update(const Inputs& inputs) { inputs_ = &inputs; }
  void launch() {
    const auto body = [&] { return launch_chain<Form>(job_, *inputs_); };
    unwrap(Replayed ? replay_.run(job_.stream, body) : body());
  }
  void wait() const { unwrap(job_.stream.sync()); }
  unsigned read_total() const { return job_.read_total(); }

 private:
  Job job_;
  cu::Replay replay_;
  const Inputs* inputs_ = nullptr;
};

/// Captures the whole step again, and updates the executable from that graph.
template <class Form>
class RecapturedSteps {
 public:
  RecapturedSteps(const Setting& setting, const SharedCells& cells, Shape shape)
      : job_(setting, Form::kernel, cells),
        executable_(unwrap(capture(Inputs(shape)).instantiate())) {}

  void update(const Inputs& inputs) { unwrap(executable_.update(graph_.emplace(capture(inputs)))); }
  void launch() {
    unwrap(executable_.launch(job_.stream));
    graph_.reset();
  }
  void wait() const { unwrap(job_.stream.sync()); }
  unsigned read_total() const { return job_.read_total(); }

 private:
  cu::Graph capture(const Inputs& inputs) const {
    auto capture = unwrap(cu::GraphCapture::begin(job_.stream));
    unwrap(launch_chain<Form>(job_, inputs));
    return unwrap(capture.end());
  }

  Job job_;
  cu::ExecutableGraph executable_;
  std::optional<cu::Graph> graph_;
};

// These find the caches as another contender has left them. A program that uses one way alone never
// pays for that.
constexpr std::size_t untimed_steps = 3;

template <class Steps>
Sample run_steps(Steps& steps, Inputs& inputs, std::size_t count) {
  double submit_ns = 0;
  double done_ns = 0;
  for (std::size_t step = 0; step < untimed_steps + count; ++step) {
    inputs.advance();
    const Stopwatch watch;
    if (!inputs.changed.empty()) steps.update(inputs);
    steps.launch();
    const double submitted = watch.ns();
    steps.wait();
    if (step < untimed_steps) continue;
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
  const std::size_t count = std::clamp<std::size_t>(10'000 / shape.nodes, 3, 30);
  const auto run_batch = [=] {
    inputs->expected_total = steps->read_total();
    Sample sample;
    if constexpr (requires { steps->patches(); }) {
      const double before = steps->patches();
      sample = run_steps(*steps, *inputs, count);
      sample["patches"] = (steps->patches() - before) / static_cast<double>(untimed_steps + count);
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
  std::vector<Contender> all(shape.nodes < 10'000 ? 7 : 3);
  for (Contender& one : all) one = contender<Steps>(name, setting, cells, shape);
  return {name,
          [all, turn = std::size_t{0}]() mutable { return all[turn++ % all.size()].run_batch(); }};
}

std::vector<Contender> launches(const Setting& setting, const SharedCells& cells, Shape shape) {
  return {several<RawSteps<Scalar, RawWay::every_node>>("raw", setting, cells, shape),
          several<SafeSteps<Scalar, false>>("host", setting, cells, shape),
          several<SafeSteps<Scalar, true>>("batched", setting, cells, shape)};
}

template <class Form>
std::vector<Contender> updates(const Setting& setting, const SharedCells& cells, Shape shape) {
  return {contender<RawSteps<Form, RawWay::every_node>>("raw", setting, cells, shape),
          contender<SafeSteps<Form, false>>("host", setting, cells, shape),
          contender<SafeSteps<Form, true>>("batched", setting, cells, shape),
          contender<RawSteps<Form, RawWay::changed_nodes>>("tuned", setting, cells, shape),
          contender<RawSteps<Form, RawWay::recapture>>("recapture", setting, cells, shape)};
}

/// Adds the other ways to run a step through safecu.
std::vector<Contender> all_ways(const Setting& setting, const SharedCells& cells, Shape shape) {
  std::vector<Contender> all = updates<Scalar>(setting, cells, shape);
  all.insert(all.end(),
             {contender<SafeSteps<Scalar, false, Set::changed_nodes>>("host_tracked", setting,
                                                                      cells, shape),
              contender<SafeSteps<Scalar, true, Set::changed_nodes>>("batched_tracked", setting,
                                                                     cells, shape),
              contender<LaunchedSteps<Scalar, false>>("direct", setting, cells, shape),
              contender<LaunchedSteps<Scalar, true>>("replay", setting, cells, shape),
              contender<RecapturedSteps<Scalar>>("safecu_recapture", setting, cells, shape)});
  return all;
}

std::vector<Contender> recaptures(const Setting& setting, const SharedCells& cells, Shape shape) {
  return {contender<RawSteps<InBuffer, RawWay::recapture>>("raw", setting, cells, shape),
          contender<RecapturedSteps<InBuffer>>("safecu", setting, cells, shape)};
}

// Against host updates, to show from how many changes on the patch kernel pays.
std::vector<Contender> few_updates(const Setting& setting, const SharedCells& cells, Shape shape) {
  return {contender<SafeSteps<Scalar, false>>("host", setting, cells, shape),
          contender<SafeSteps<Scalar, true>>("batched", setting, cells, shape),
          contender<RawSteps<Scalar, RawWay::changed_nodes>>("tuned", setting, cells, shape)};
}

}  // namespace

void add_graph_steps(Comparisons& all) {
  const auto add = [&](const std::string& kind, auto prepare, Shape shape, double time_share) {
    all.push_back({kind + "/nodes:" + std::to_string(shape.nodes) +
                       "/changed:" + std::to_string(shape.changed),
                   [=](const Setting& setting) {
                     return prepare(setting, Cells::create(setting.device), shape);
                   },
                   time_share});
    if (shape.nodes == 10'000) all.back().least_rounds = 3;  // A round takes half a second.
  };
  constexpr std::array<std::size_t, 4> sizes{10, 100, 1'000, 10'000};
  const auto add_steps = [&](const std::string& form, auto prepare, std::size_t nodes) {
    for (const std::size_t changed : {nodes, (nodes + 19) / 20}) {
      add("step/" + form, prepare, {nodes, changed}, 1);
    }
  };
  for (const std::size_t nodes : sizes) {
    add_steps(Scalar::name, nodes == 1'000 ? all_ways : updates<Scalar>, nodes);
  }
  for (const std::size_t nodes : sizes) add_steps(InBuffer::name, updates<InBuffer>, nodes);
  for (const std::size_t nodes : sizes) {
    add("graph_launch", launches, {nodes, 0}, 3);
    // The limit on the ratio is tight, so each executable has several turns.
    all.back().least_rounds = nodes < 10'000 ? 28 : 9;
  }
  add("recapture", recaptures, {125, 125}, 3);
  for (const std::size_t changed : {1, 16, 20, 64}) {
    add("sweep", few_updates, {1'000, changed}, 1);
  }
}

}  // namespace bench
