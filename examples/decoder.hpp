// A small transformer decoder with random weights. Its step is ordinary host code, with structs of
// pointers, temporaries, a paged cache that grows in place, and a cuBLAS call.
#pragma once

#include <cublas_v2.h>

#include <cmath>
#include <memory>
#include <random>
#include <safecu/safecu.hpp>
#include <vector>

#include "decoder_params.hpp"

namespace decoder {

namespace cu = safecu;
using Floats = cu::Buffer<float>;
using Matrix = cu::BufferSlice<const float>;

inline constexpr std::size_t most_pages = 256 / page_positions;

struct Layer {
  Matrix attention_scale, qkv, output, feed_forward_scale, gate, up, down;
};

struct Weights {
  std::vector<Layer> layers;
  Matrix embedding, final_scale, unembedding;
};

struct Model {
  /// The device must be current, here and when the model goes, as cuBLAS asks.
  static cu::Result<Model> create(const cu::Stream& stream, const std::string& kernels,
                                  const Matrix& all_weights);

  /// Gives the cache room for `position`.
  cu::Result<void> reserve(const cu::Stream& stream, int position);
  /// Replaces the first `batch` of `tokens` by the ones that follow them.
  cu::Result<void> step(const cu::Stream& stream, int batch, int position) const;
  /// The cuBLAS call, from `last_hidden` to `logits`.
  cu::Result<void> score(CUstream on, int batch) const;

  cu::Kernel<void(EmbedParams)> embed;
  cu::Kernel<void(NormParams)> rms_norm;
  cu::Kernel<void(ProjectParams)> project;
  cu::Kernel<void(AttentionParams)> rotate_and_store, attend;
  cu::Kernel<void(GateParams)> gated_silu;
  cu::Kernel<void(PickParams)> pick_token;
  std::shared_ptr<cublasContext> blas;

  Weights weights;
  Floats last_hidden, logits, workspace;
  cu::Buffer<int> tokens;
  cu::Buffer<float*> page_table;
  cu::VirtualBuffer<float> pages;  ///< It grows in place, so the table stays right.
};

/// Calls `take(rows, columns)` for each matrix, in the order in which they lie in memory.
template <class Take>
cu::Result<Weights> lay_out(Take take) {
  std::vector<Layer> all;
  all.reserve(layers);
  for (int layer = 0; layer < layers; ++layer) {
    all.push_back({SAFECU_TRY(take(width, 1)), SAFECU_TRY(take(3 * width, width)),
                   SAFECU_TRY(take(width, width)), SAFECU_TRY(take(width, 1)),
                   SAFECU_TRY(take(hidden_width, width)), SAFECU_TRY(take(hidden_width, width)),
                   SAFECU_TRY(take(width, hidden_width))});
  }
  return Weights{std::move(all), SAFECU_TRY(take(vocabulary * width, 1)),
                 SAFECU_TRY(take(width, 1)), SAFECU_TRY(take(vocabulary, width))};
}

/// All weights in one buffer, which can be shared with other processes.
inline cu::Result<Matrix> random_weights(const cu::Stream& stream) {
  auto memory = SAFECU_TRY(cu::VirtualBuffer<float>::reserve(SAFECU_TRY(stream.device()), 1 << 30,
                                                             {.ipc_enabled = true}));
  std::mt19937 engine(1);
  SAFECU_TRY(lay_out([&](int rows, int columns) -> cu::Result<Matrix> {
    std::normal_distribution<float> normal(0, 1 / std::sqrt(static_cast<float>(columns)));
    std::vector<float> values(static_cast<std::size_t>(rows) * columns);
    for (float& value : values) value = normal(engine);
    SAFECU_TRY(memory.resize(memory.size() + values.size()));
    auto matrix = SAFECU_TRY(memory.slice(memory.size() - values.size(), values.size()));
    SAFECU_TRY(matrix.copy_from(stream, values));
    return matrix;
  }));
  SAFECU_TRY(stream.sync());
  return memory.as_const();
}

inline cu::Result<Model> Model::create(const cu::Stream& stream, const std::string& kernels,
                                       const Matrix& all_weights) {
  std::size_t taken = 0;
  const auto take = [&](int rows, int columns) {
    const std::size_t count = static_cast<std::size_t>(rows) * columns;
    return all_weights.slice(std::exchange(taken, taken + count), count);
  };
  const auto device = SAFECU_TRY(stream.device());
  cublasHandle_t handle = nullptr;
  SAFECU_TRY(cu::check(cublasCreate(&handle), "cublasCreate"));
  const std::shared_ptr<cublasContext> blas(handle, cublasDestroy);
  const auto library = SAFECU_TRY(cu::Library::load_file(device, kernels));
  return Model{SAFECU_TRY(library.kernel<void(EmbedParams)>("embed")),
               SAFECU_TRY(library.kernel<void(NormParams)>("rms_norm")),
               SAFECU_TRY(library.kernel<void(ProjectParams)>("project")),
               SAFECU_TRY(library.kernel<void(AttentionParams)>("rotate_and_store")),
               SAFECU_TRY(library.kernel<void(AttentionParams)>("attend")),
               SAFECU_TRY(library.kernel<void(GateParams)>("gated_silu")),
               SAFECU_TRY(library.kernel<void(PickParams)>("pick_token")),
               blas,
               SAFECU_TRY(lay_out(take)),
               SAFECU_TRY(Floats::allocate(stream, std::size_t{most_sequences} * width)),
               SAFECU_TRY(Floats::allocate(stream, std::size_t{most_sequences} * vocabulary)),
               SAFECU_TRY(Floats::allocate(stream, 1 << 20)),
               SAFECU_TRY(cu::Buffer<int>::allocate(stream, most_sequences)),
               SAFECU_TRY(cu::Buffer<float*>::allocate(stream, most_pages)),
               SAFECU_TRY(cu::VirtualBuffer<float>::reserve(device, most_pages * page_floats))};
}

inline cu::Result<void> Model::reserve(const cu::Stream& stream, int position) {
  for (std::size_t page = pages.size() / page_floats;
       std::cmp_less_equal(page, position / page_positions); ++page) {
    SAFECU_TRY(pages.resize((page + 1) * page_floats));
    const auto entry = SAFECU_TRY(page_table.slice(page, 1));
    SAFECU_TRY(entry.fill(stream, pages.data() + page * page_floats));
  }
  return {};
}

inline cu::Result<void> Model::score(CUstream on, int batch) const {
  const float one = 1;
  const float zero = 0;
  SAFECU_TRY(cu::check(cublasSetStream(blas.get(), on), "cublasSetStream"));
  SAFECU_TRY(cu::check(cublasSetWorkspace(blas.get(), workspace.data(), workspace.size_bytes()),
                       "cublasSetWorkspace"));
  return cu::check(cublasSgemm(blas.get(), CUBLAS_OP_N, CUBLAS_OP_N, vocabulary, batch, width, &one,
                               weights.unembedding.data(), vocabulary, last_hidden.data(), width,
                               &zero, logits.data(), vocabulary),
                   "cublasSgemm");
}

inline cu::Result<void> Model::step(const cu::Stream& stream, int batch, int position) const {
  const auto rows = [&](int count) {
    return Floats::allocate(stream, std::size_t{1} * batch * count);
  };
  const auto threads = [&](int count) { return cu::LaunchConfig{{count / 64, batch}, 64}; };
  const auto normed = [&](const Floats& in, const Matrix& scale) -> cu::Result<Floats> {
    auto out = SAFECU_TRY(rows(width));
    SAFECU_TRY(
        rms_norm.launch(stream, threads(width), NormParams{in.data(), scale.data(), out.data()}));
    return out;
  };
  const auto projected = [&](const Matrix& matrix, const Floats& in, int out_width,
                             const float* residual = nullptr) -> cu::Result<Floats> {
    auto out = SAFECU_TRY(rows(out_width));
    const int in_width = static_cast<int>(matrix.size()) / out_width;
    const ProjectParams params{matrix.data(), in.data(), residual, out.data(), in_width, out_width};
    SAFECU_TRY(project.launch(stream, threads(out_width), params));
    return out;
  };

  auto x = SAFECU_TRY(rows(width));
  SAFECU_TRY(embed.launch(stream, threads(width),
                          EmbedParams{tokens.data(), weights.embedding.data(), x.data()}));
  for (const Layer& layer : weights.layers) {
    const auto qkv =
        SAFECU_TRY(projected(layer.qkv, SAFECU_TRY(normed(x, layer.attention_scale)), 3 * width));
    const auto attended = SAFECU_TRY(rows(width));
    const int index = static_cast<int>(&layer - weights.layers.data());
    const auto attention = cu::uses(
        AttentionParams{page_table.data(), qkv.data(), attended.data(), index, position}, pages);
    SAFECU_TRY(rotate_and_store.launch(stream, threads(width / 2), attention));
    SAFECU_TRY(attend.launch(stream, threads(width), attention));
    x = SAFECU_TRY(projected(layer.output, attended, width, x.data()));

    const auto in = SAFECU_TRY(normed(x, layer.feed_forward_scale));
    const auto gate = SAFECU_TRY(projected(layer.gate, in, hidden_width));
    const auto up = SAFECU_TRY(projected(layer.up, in, hidden_width));
    const auto hidden = SAFECU_TRY(rows(hidden_width));
    SAFECU_TRY(gated_silu.launch(stream, threads(hidden_width),
                                 GateParams{gate.data(), up.data(), hidden.data()}));
    x = SAFECU_TRY(projected(layer.down, hidden, width, x.data()));
  }
  SAFECU_TRY(rms_norm.launch(stream, threads(width),
                             NormParams{x.data(), weights.final_scale.data(), last_hidden.data()}));
  const auto multiply = [&](CUstream on, const auto&... /*buffers*/) { return score(on, batch); };
  SAFECU_TRY(
      stream.enqueue(multiply, weights.unembedding, last_hidden.as_const(), logits, workspace));
  return pick_token.launch(stream, {{1, batch}}, PickParams{logits.data(), tokens.data()});
}

}  // namespace decoder
