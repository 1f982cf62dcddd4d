// The step of examples/decoder.hpp for one sequence, over its first 16 positions. The baselines run
// the nodes of one capture of it, whose temporaries stay where they are.
#include <cstring>

#include "../examples/decoder.hpp"
#include "steps.hpp"

namespace bench {
namespace {

using decoder::AttentionParams;

struct Decoding {
  Decoding(const Setting& setting, const std::string& kernels)
      : stream(unwrap(cu::Stream::create(setting.device))),
        model(unwrap(
            decoder::Model::create(stream, kernels, unwrap(decoder::random_weights(stream))))),
        graph(capture_step()) {}

  cu::Graph capture_step() {
    unwrap(model.reserve(stream, 0));
    unwrap(model.tokens.fill(stream, 1));
    unwrap(model.step(stream, 1, 0));  // For what cuBLAS sets up.
    auto capture = unwrap(cu::GraphCapture::begin(stream));
    unwrap(model.step(stream, 1, 0));
    return unwrap(capture.end());
  }

  /// The token that the last step picks must be the same for all contenders.
  template <class Step, class Wait>
  Sample time(const Step& step, const Wait& wait) {
    unwrap(model.tokens.fill(stream, 1));
    unwrap(stream.sync());
    int count = 0;
    Sample sample = time_steps(
        decoder::page_positions, [&] { ++count; },
        [&] { step((count - 1) % decoder::page_positions); }, wait);
    const int token = unwrap(model.tokens.to_vector(stream)).front();
    verify_total(token, last_token.value_or(token));
    last_token = token;
    return sample;
  }

  cu::Stream stream;
  decoder::Model model;
  cu::Graph graph;
  std::optional<int> last_token;
};

bool takes_position(const std::string& kernel) {
  return kernel == "attend" || kernel == "rotate_and_store";
}

class RawDecoder {
 public:
  RawDecoder(const Decoding& decoding, const std::string& kernels)
      : model_(decoding.model), library_(load_library(kernels)) {
    for (const cu::GraphNode& node : unwrap(decoding.graph.nodes())) {
      const auto info = decoding.graph.kernel_node(node);
      CUkernel kernel = nullptr;
      if (!info ||
          driver.LibraryGetKernel(&kernel, library_.get(), info->name.c_str()) != CUDA_SUCCESS)
        continue;  // It is cuBLAS's.
      launches_.push_back(
          {resolve(kernel), info->config, info->arguments[0], takes_position(info->name)});
    }
  }

  void step(int position) {
    recapture_.step([&] {
      for (Launch& each : launches_) {
        if (&each == &launches_.back()) unwrap(model_.score(stream_.get(), 1));
        if (each.takes_position) {
          std::memcpy(&each.params[offsetof(AttentionParams, position)], &position,
                      sizeof position);
        }
        void* argument = each.params.data();
        must(driver.LaunchKernel(each.function, static_cast<unsigned>(each.config.grid.x), 1, 1,
                                 static_cast<unsigned>(each.config.block.x), 1, 1, 0, stream_.get(),
                                 &argument, nullptr));
      }
    });
  }
  void wait() const { must(driver.StreamSynchronize(stream_.get())); }

 private:
  struct Launch {
    CUfunction function;
    cu::LaunchConfig config;
    std::vector<std::byte> params;
    bool takes_position;
  };

  const decoder::Model& model_;
  Owned<CUlibrary> library_;
  Owned<CUstream> stream_ = create_stream();
  Recapture recapture_{stream_.get()};
  std::vector<Launch> launches_;
};

std::vector<Contender> decoder_contenders(const Setting& setting) {
  const std::string kernels = SAFECU_DECODER_KERNELS;
  const auto all = std::make_shared<Decoding>(setting, kernels);
  const auto wait = [all] { unwrap(all->stream.sync()); };

  const auto raw = std::make_shared<RawDecoder>(*all, kernels);
  const auto recapturing = [=] {
    return all->time([&](int position) { raw->step(position); }, [&] { raw->wait(); });
  };
  const auto replay = std::make_shared<cu::Replay>(unwrap(cu::Replay::create(setting.device)));
  const auto replaying = [=] {
    const auto step = [&](int position) {
      unwrap(replay->run(all->stream, [&] { return all->model.step(all->stream, 1, position); }));
    };
    return all->time(step, wait);
  };
  const auto setting_arguments = [&](bool batched) {
    const auto executable = std::make_shared<cu::ExecutableGraph>(
        unwrap(all->graph.instantiate({.batch_updates = batched})));
    std::vector<cu::GraphNode> nodes = unwrap(all->graph.nodes());
    std::erase_if(nodes, [&](const cu::GraphNode& node) {
      const auto info = all->graph.kernel_node(node);
      return !info || !takes_position(info->name);
    });
    return [=] {
      const auto step = [&](int position) {
        for (const cu::GraphNode& node : nodes) {
          unwrap(executable->set_arg(node, 0, &AttentionParams::position, position));
        }
        unwrap(executable->launch(all->stream));
      };
      return all->time(step, wait);
    };
  };
  return {{"recapture", recapturing},
          {"safecu", replaying},
          {"host", setting_arguments(false)},
          {"batched", setting_arguments(true)}};
}

}  // namespace

void add_replay_decoder(Comparisons& all) {
  all.push_back({.name = "replay/decoder",
                 .prepare = decoder_contenders,
                 .time_share = 4,
                 .needs_gpu = true});
}

}  // namespace bench
