// Operations whose cost could grow faster than their job. Each runs at two sizes, ten times apart.
#include <algorithm>
#include <stdexcept>

#include "job.hpp"
#include "kernels.hpp"

namespace bench {
namespace {

constexpr int most_growth_rounds = 25;

/// Each batch calls `remove(i)` for a few new edges, from node `i` to the next, all over the chain.
template <class Remove>
Contender edge_remover(const char* name, std::size_t nodes, Remove remove) {
  constexpr int batch = 3;
  const auto run_batch = [=, round = std::size_t{0}]() mutable {
    std::size_t part = 0;
    ++round;
    return Sample{{"ns", time_each(batch, [&] { remove(part++ * nodes / batch + 2 * round); })}};
  };
  return {name, run_batch};
}

std::vector<Contender> edge_removals(const Setting& setting, std::size_t count) {
  const char* const name = "accumulate_value";
  const SharedCells cells = Cells::create(setting.device);
  unsigned value = 1;

  const auto raw_job = std::make_shared<RawJob>(setting, name, cells);
  std::vector<CUgraphNode> raw_nodes(count);
  const auto raw_graph = std::make_shared<Owned<CUgraph>>(raw_job->build_chain(raw_nodes, &value));
  const auto raw = [raw_job, raw_graph, raw_nodes](std::size_t i) {
    must(driver.GraphRemoveDependencies(raw_graph->get(), &raw_nodes[i], &raw_nodes[i + 1], nullptr,
                                        1));
  };

  const auto job = std::make_shared<Job>(setting, name, cells);
  std::vector<cu::GraphNode> nodes(count);
  const auto graph = std::make_shared<cu::Graph>(job->build_chain(nodes, value));
  const auto safecu = [job, graph, nodes](std::size_t i) {
    unwrap(graph->remove_edge(nodes[i], nodes[i + 1]));
  };
  return {edge_remover("raw", count, raw), edge_remover("safecu", count, safecu)};
}

/// As in a training step, each layer allocates on the way forward and frees on the way back. A
/// graph with memory nodes can have only one executable, so each batch captures its own.
std::vector<Contender> graph_allocations(const Setting& setting, std::size_t count) {
  constexpr std::size_t elements = 64;
  const char* const name = "accumulate_from";
  const SharedCells cells = Cells::create(setting.device);
  const auto raw = [count, job = std::make_shared<RawJob>(setting, name, cells)] {
    std::vector<CUdeviceptr> layers(count);
    must(driver.StreamBeginCapture(job->stream(), CU_STREAM_CAPTURE_MODE_RELAXED));
    for (CUdeviceptr& memory : layers) {
      must(driver.MemAllocAsync(&memory, elements * sizeof(unsigned), job->stream()));
      job->launch(&memory);
    }
    for (; !layers.empty(); layers.pop_back()) {
      job->launch(&layers.back());
      must(driver.MemFreeAsync(layers.back(), job->stream()));
    }
    CUgraph captured = nullptr;
    must(driver.StreamEndCapture(job->stream(), &captured));
    const Owned<CUgraph> graph(captured, driver.GraphDestroy);
    const Stopwatch watch;
    const Owned<CUgraphExec> executable = instantiate(graph.get());
    return Sample{{"ns", watch.ns()}};
  };
  const auto safecu = [count, job = std::make_shared<Job>(setting, name, cells)] {
    unwrap(cu::collect());  // Or `instantiate` would release the last batch's executable.
    const auto launch = [&](const cu::BufferSlice<unsigned>& memory) {
      unwrap(job->kernel.launch(job->stream, Job::one_thread, job->cells->total, memory));
    };
    std::vector<cu::BufferSlice<unsigned>> layers;
    auto capture = unwrap(cu::GraphCapture::begin(job->stream));
    while (layers.size() < count) {
      layers.push_back(unwrap(capture.allocate_graph_memory<unsigned>(job->stream, elements)));
      launch(layers.back());
    }
    for (; !layers.empty(); layers.pop_back()) {
      launch(layers.back());
      unwrap(capture.free_graph_memory(job->stream, layers.back()));
    }
    const cu::Graph graph = unwrap(capture.end());
    const Stopwatch watch;
    const cu::ExecutableGraph executable = unwrap(graph.instantiate());
    return Sample{{"ns", watch.ns()}};
  };
  return {{"raw", raw}, {"safecu", safecu}};
}

/// Times `step(buffers)`, which points every field of a table at one of `buffers` and launches.
/// The steps alternate between a set of buffers that hold 1 and a set that hold 2.
template <class AnyJob, class Buffers, class Step>
Contender table_setter(const char* name, const std::shared_ptr<AnyJob>& job,
                       const std::shared_ptr<Buffers>& sets, const Step& step) {
  const auto run_batch = [=, set = 0U]() mutable {
    set = 1 - set;
    const auto& buffers = sets->at(set);
    const unsigned before = job->read_total();
    const Stopwatch watch;
    step(buffers);
    const double ns = watch.ns();
    verify_total(job->read_total() - before, static_cast<unsigned>(buffers.size()) * (set + 1));
    return Sample{{"ns", ns}};
  };
  return {name, run_batch};
}

/// The baseline fills in the whole table and makes one driver call.
template <int Count>
std::vector<Contender> pointer_fields(const Setting& setting) {
  const std::string name = "accumulate_table_" + std::to_string(Count);
  const SharedCells cells = Cells::create(setting.device);
  const auto job = std::make_shared<Job>(setting, name.c_str(), cells);
  const auto sets = std::make_shared<std::array<std::vector<cu::Buffer<unsigned>>, 2>>();
  const auto raw_sets = std::make_shared<std::array<std::vector<CUdeviceptr>, 2>>();
  for (unsigned set = 0; set < 2; ++set) {
    for (int i = 0; i < Count; ++i) {
      const auto& buffer =
          sets->at(set).emplace_back(unwrap(cu::Buffer<unsigned>::allocate(job->stream, 1)));
      unwrap(buffer.fill(job->stream, set + 1));
      raw_sets->at(set).push_back(buffer.native_handle());
    }
  }
  unwrap(job->stream.sync());

  const auto raw_job = std::make_shared<RawJob>(setting, name.c_str(), cells);
  const auto table = std::make_shared<std::array<CUdeviceptr, Count>>();
  std::vector<CUgraphNode> raw_nodes(1);
  const auto raw_graph =
      std::make_shared<Owned<CUgraph>>(raw_job->build_chain(raw_nodes, table.get()));
  const auto raw_executable = std::make_shared<Owned<CUgraphExec>>(instantiate(raw_graph->get()));
  const auto raw = [raw_job, raw_graph, raw_executable, table,
                    node = raw_nodes.front()](const std::vector<CUdeviceptr>& addresses) {
    std::ranges::copy(addresses, table->begin());
    raw_job->update(raw_executable->get(), node, table.get());
    must(driver.GraphLaunch(raw_executable->get(), raw_job->stream()));
  };

  std::vector<cu::GraphNode> nodes(1);
  const auto executable = std::make_shared<cu::ExecutableGraph>(
      unwrap(job->build_chain(nodes, PointerTable<Count>{}).instantiate()));
  const auto safecu = [job, executable,
                       node = nodes.front()](const std::vector<cu::Buffer<unsigned>>& buffers) {
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      unwrap(executable->set_arg_at(node, 1, i * sizeof(CUdeviceptr), buffers[i]));
    }
    unwrap(executable->launch(job->stream));
  };
  return {table_setter("raw", raw_job, raw_sets, raw), table_setter("safecu", job, sets, safecu)};
}

/// Streams that can be kept busy, each with a keep-alive that waits for it.
class BusyStreams {
 public:
  BusyStreams(const Setting& setting, const SharedCells& cells, std::size_t count)
      : job_(setting, "await_flag", cells),
        flag_(unwrap(cu::PinnedBuffer<int>::allocate(setting.device, 1))),
        simulated_(setting.simulated) {
    while (streams_.size() < count) streams_.push_back(unwrap(cu::Stream::create(setting.device)));
    // A kernel's first launch may wait for the device, so it must not be one that spins.
    launch(0);
    unwrap(job_.stream.sync());
  }

  /// The time of `operation` while all are busy.
  template <class Operation>
  Sample time_beside(const Operation& operation) {
    constexpr long long about_a_second = 2'000'000'000;
    set_flag(0);
    launch(about_a_second);
    const cu::Event gate = unwrap(job_.stream.record());
    for (const cu::Stream& stream : streams_) {
      unwrap(stream.wait(gate));
      unwrap(stream.keep_alive(std::make_shared<int>()));
    }
    time_each(10, operation);
    const double ns = time_each(100, operation);
    const bool ended_early = !simulated_ && unwrap(gate.is_done());
    set_flag(1);
    unwrap(job_.device.sync());
    if (ended_early) throw std::runtime_error("the streams did not stay busy for the whole batch");
    return {{"ns", ns}};
  }

 private:
  void launch(long long most_cycles) {
    unwrap(job_.kernel.launch(job_.stream, Job::one_thread, flag_, most_cycles));
  }
  void set_flag(int value) { *static_cast<volatile int*>(flag_.span().data()) = value; }

  Job job_;
  cu::PinnedBuffer<int> flag_;
  std::vector<cu::Stream> streams_;
  bool simulated_;
};

std::vector<Contender> allocations_beside_streams(const Setting& setting, std::size_t count) {
  constexpr std::size_t bytes = 256;
  const auto raw_stream = std::make_shared<Owned<CUstream>>(create_stream());
  const auto stream = std::make_shared<cu::Stream>(unwrap(cu::Stream::create(setting.device)));
  // The cells keep memory in the pool, so that no allocation has to map any.
  const auto busy = std::make_shared<BusyStreams>(setting, Cells::create(setting.device), count);
  const auto raw = [busy, raw_stream] {
    return busy->time_beside([&] {
      CUdeviceptr address = 0;
      must(driver.MemAllocAsync(&address, bytes, raw_stream->get()));
      must(driver.MemFreeAsync(address, raw_stream->get()));
    });
  };
  const auto safecu = [busy, stream] {
    return busy->time_beside([&] { unwrap(cu::Buffer<char>::allocate(*stream, bytes)); });
  };
  return {{"raw", raw}, {"safecu", safecu}};
}

std::vector<Contender> pointer_fields_of(const Setting& setting, std::size_t count) {
  return count == 400 ? pointer_fields<400>(setting) : pointer_fields<4000>(setting);
}

}  // namespace

void add_growth(Comparisons& all) {
  const auto add = [&](const std::string& name, auto prepare, std::size_t size, int least_rounds) {
    all.push_back({.name = "growth/" + name + "/size:" + std::to_string(size),
                   .prepare = [=](const Setting& setting) { return prepare(setting, size); },
                   .time_share = 2,
                   .least_rounds = least_rounds,
                   .warm_up_rounds = least_rounds > 1 ? 1 : 0,
                   .most_rounds = most_growth_rounds});
  };
  for (const std::size_t size : {3'000, 30'000}) add("remove_edge", edge_removals, size, 3);
  // One round of the large one can take seconds.
  add("graph_allocations", graph_allocations, 200, 3);
  add("graph_allocations", graph_allocations, 2'000, 1);
  for (const std::size_t size : {400, 4'000}) add("pointer_fields", pointer_fields_of, size, 3);
  for (const std::size_t size : {100, 1'000})
    add("busy_streams", allocations_beside_streams, size, 3);
}

}  // namespace bench
