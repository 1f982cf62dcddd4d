// Steps of 1,000 launches through a Replay. "ns" is the host's time for a step, "done_ns" lasts
// until the GPU has finished it, and "busy_ns" is the time of a step among others with no wait
// between.
#include "job.hpp"
#include "kernels.hpp"
#include "steps.hpp"

namespace bench {
namespace {

constexpr std::size_t step_launches = 1000;

/// What each launch adds to the total: `values[i]`, which is below `Cells::input_count`.
struct Terms {
  void advance() {
    for (std::size_t i = 0; i < values.size(); i += stride) {
      sum -= values[i];
      values[i] = (values[i] + 1) % Cells::input_count;
      sum += values[i];
    }
    expected_total += sum;
  }

  std::size_t stride;
  std::vector<unsigned> values = std::vector<unsigned>(step_launches);
  unsigned sum = 0;
  unsigned expected_total = 0;
};

/// Two buffers and two scalars, of which one changes.
struct FourArguments {
  static constexpr const char* name = "arguments";
  static constexpr const char* kernel = "accumulate_scaled";

  explicit FourArguments(const Cells& all)
      : cells(all), total(all.total.native_handle()), one(all.inputs[1].native_handle()) {}
  template <class Call>
  auto with(unsigned value, Call call) {
    return call(cells.total, cells.inputs[1], value, 0U);
  }
  void launch_raw(RawJob& job, unsigned value) {
    unsigned term = 0;
    std::array<void*, 4> arguments{&total, &one, &value, &term};
    job.launch_with(arguments.data());
  }
  static void set(cu::ExecutableGraph& executable, const cu::GraphNode& node, unsigned value) {
    unwrap(executable.set_arg(node, 2, value));
  }

  const Cells& cells;
  CUdeviceptr total;
  CUdeviceptr one;
};

/// 256 bytes with 8 pointers, of which one changes.
struct OneStruct {
  static constexpr const char* name = "struct";
  static constexpr const char* kernel = "accumulate_layer";

  explicit OneStruct(const Cells& all) : cells(all) {
    params.total = all.total.data();
    for (const auto& input : all.inputs) addresses.push_back(input.data());
    std::copy_n(addresses.begin(), std::size(params.inputs), params.inputs);
  }
  template <class Call>
  auto with(unsigned value, Call call) {
    params.inputs[0] = addresses[value];
    return call(params);
  }
  void launch_raw(RawJob& job, unsigned value) {
    params.inputs[0] = addresses[value];
    void* argument = &params;
    job.launch_with(&argument);
  }
  void set(cu::ExecutableGraph& executable, const cu::GraphNode& node, unsigned value) const {
    unwrap(executable.set_arg_at(node, 0, offsetof(LayerParams, inputs), cells.inputs[value]));
  }

  const Cells& cells;
  std::vector<const unsigned*> addresses;
  LayerParams params{};
};

template <class Form>
cu::Result<void> launch_all(const Job& job, Form& form, const Terms& terms) {
  const auto launch = [&](const auto&... args) {
    return job.kernel.launch(job.stream, Job::one_thread, args...);
  };
  for (const unsigned value : terms.values) SAFECU_TRY(form.with(value, launch));
  return {};
}

/// `step(terms)` queues a step, and `wait()` waits for it.
template <class AnyJob, class QueueStep, class Wait>
Contender timed(const Setting& setting, const char* name, const std::shared_ptr<AnyJob>& job,
                std::size_t stride, QueueStep queue_step, const Wait& wait) {
  const int count = setting.simulated ? 1 : 10;
  return {name, [=, step = std::move(queue_step), terms = Terms{stride}]() mutable {
            terms.expected_total = job->read_total();
            Sample sample = time_steps(count, [&] { terms.advance(); }, [&] { step(terms); }, wait);
            verify_total(job->read_total(), terms.expected_total);
            return sample;
          }};
}

template <class Form>
Contender recapturing(const Setting& setting, const SharedCells& cells, std::size_t stride) {
  const auto job = std::make_shared<RawJob>(setting, Form::kernel, cells);
  const auto step = [job, form = Form(*cells), graph = std::make_shared<Recapture>(job->stream())](
                        const Terms& terms) mutable {
    graph->step([&] {
      for (const unsigned value : terms.values) form.launch_raw(*job, value);
    });
  };
  return timed(setting, "recapture", job, stride, step,
               [job] { must(driver.StreamSynchronize(job->stream())); });
}

template <class Form>
Contender replaying(const Setting& setting, const SharedCells& cells, std::size_t stride) {
  const auto job = std::make_shared<Job>(setting, Form::kernel, cells);
  const auto replay = std::make_shared<cu::Replay>(unwrap(cu::Replay::create(setting.device)));
  const auto step = [job, replay, form = Form(*cells)](const Terms& terms) mutable {
    unwrap(replay->run(job->stream, [&] { return launch_all(*job, form, terms); }));
  };
  return timed(setting, "safecu", job, stride, step, [job] { unwrap(job->stream.sync()); });
}

/// It knows which nodes change, and sets only those.
template <class Form>
Contender setting_arguments(const Setting& setting, const SharedCells& cells, std::size_t stride,
                            bool batched) {
  const auto job = std::make_shared<Job>(setting, Form::kernel, cells);
  Form form(*cells);
  auto capture = unwrap(cu::GraphCapture::begin(job->stream));
  unwrap(launch_all(*job, form, Terms{stride}));
  const cu::Graph graph = unwrap(capture.end());
  const auto executable =
      std::make_shared<cu::ExecutableGraph>(unwrap(graph.instantiate({.batch_updates = batched})));
  const auto step = [job, form, executable, nodes = unwrap(graph.nodes())](const Terms& terms) {
    for (std::size_t i = 0; i < nodes.size(); i += terms.stride) {
      form.set(*executable, nodes[i], terms.values[i]);
    }
    unwrap(executable->launch(job->stream));
  };
  return timed(setting, batched ? "batched" : "host", job, stride, step,
               [job] { unwrap(job->stream.sync()); });
}

template <class Form>
void add_form(Comparisons& all) {
  for (const std::size_t stride : {20, 1}) {
    all.push_back(
        {std::string("replay/") + Form::name + "/changed:" + std::to_string(step_launches / stride),
         [stride](const Setting& setting) {
           const SharedCells cells = Cells::create(setting.device);
           return std::vector{recapturing<Form>(setting, cells, stride),
                              replaying<Form>(setting, cells, stride),
                              setting_arguments<Form>(setting, cells, stride, false),
                              setting_arguments<Form>(setting, cells, stride, true)};
         },
         4});
  }
}

/// The bits of a step's number choose between two kernels, so no two steps have the same sequence.
Contender never_repeating(const Setting& setting, const SharedCells& cells, bool replayed) {
  const auto job = std::make_shared<Job>(setting, FourArguments::kernel, cells);
  const auto replay = std::make_shared<cu::Replay>(unwrap(cu::Replay::create(setting.device)));
  return {replayed ? "safecu" : "direct",
          [=, other = unwrap(job->library.kernel("accumulate_value")), number = 0U]() mutable {
            constexpr unsigned launches = 500;  // They fit in the stream's queue.
            const unsigned before = job->read_total();
            const unsigned first = number;
            const auto body = [&] {
              for (unsigned i = 0; i < launches; ++i) {
                unwrap((number >> i % 32 & 1) != 0
                           ? other.launch(job->stream, Job::one_thread, cells->total, 1U)
                           : job->kernel.launch(job->stream, Job::one_thread, cells->total,
                                                cells->inputs[1], 1U, 0U));
              }
            };
            Sample sample = time_steps(
                4, [&] { ++number; },
                [&] { replayed ? unwrap(replay->run(job->stream, body)) : body(); },
                [&] { unwrap(job->stream.sync()); });
            verify_total(job->read_total(), before + (number - first) * launches);
            return sample;
          }};
}

}  // namespace

void add_replay_steps(Comparisons& all) {
  add_form<FourArguments>(all);
  add_form<OneStruct>(all);
  all.push_back({"replay/never_repeats",
                 [](const Setting& setting) {
                   const SharedCells cells = Cells::create(setting.device);
                   return std::vector{never_repeating(setting, cells, false),
                                      never_repeating(setting, cells, true)};
                 },
                 2});
}

}  // namespace bench
