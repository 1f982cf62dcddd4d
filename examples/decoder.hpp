// A small transformer decoder with random weights. Its step is ordinary host code, with structs of
// pointers, temporaries, a paged cache and a cuBLAS call.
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

inline constexpr int most_positions = 256;

struct Layer {
  Floats attention_scale, qkv, output, feed_forward_scale, gate, up, down;
};

struct Model {
  /// The device must be current, here and when the model goes, as cuBLAS asks.
  static cu::Result<Model> create(const cu::Stream& stream, const std::string& kernels);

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

  std::vector<Layer> weights;
  Floats embedding, final_scale, unembedding, last_hidden, logits, workspace;
  cu::Buffer<int> tokens;
  cu::Buffer<float*> page_table;
  std::vector<Floats> pages;
};

inline cu::Result<Model> Model::create(const cu::Stream& stream, const std::string& kernels) {
  std::mt19937 engine(1);
  const auto random = [&](int rows, int columns) -> cu::Result<Floats> {
    std::normal_distribution<float> normal(0, 1 / std::sqrt(static_cast<float>(columns)));
    std::vector<float> values(static_cast<std::size_t>(rows) * columns);
    for (float& value : values) value = normal(engine);
    auto buffer = SAFECU_TRY(Floats::allocate(stream, values.size()));
    SAFECU_TRY(buffer.copy_from(stream, values));
    return buffer;
  };
  std::vector<Layer> weights;
  weights.reserve(layers);
  for (int layer = 0; layer < layers; ++layer) {
    weights.push_back({SAFECU_TRY(random(width, 1)), SAFECU_TRY(random(3 * width, width)),
                       SAFECU_TRY(random(width, width)), SAFECU_TRY(random(width, 1)),
                       SAFECU_TRY(random(hidden_width, width)),
                       SAFECU_TRY(random(hidden_width, width)),
                       SAFECU_TRY(random(width, hidden_width))});
  }
  cublasHandle_t handle = nullptr;
  SAFECU_TRY(cu::check(cublasCreate(&handle), "cublasCreate"));
  const std::shared_ptr<cublasContext> blas(handle, cublasDestroy);
  const auto library = SAFECU_TRY(cu::Library::load_file(SAFECU_TRY(stream.device()), kernels));
  return Model{SAFECU_TRY(library.kernel<void(EmbedParams)>("embed")),
               SAFECU_TRY(library.kernel<void(NormParams)>("rms_norm")),
               SAFECU_TRY(library.kernel<void(ProjectParams)>("project")),
               SAFECU_TRY(library.kernel<void(AttentionParams)>("rotate_and_store")),
               SAFECU_TRY(library.kernel<void(AttentionParams)>("attend")),
               SAFECU_TRY(library.kernel<void(GateParams)>("gated_silu")),
               SAFECU_TRY(library.kernel<void(PickParams)>("pick_token")),
               blas,
               std::move(weights),
               SAFECU_TRY(random(vocabulary * width, 1)),
               SAFECU_TRY(random(width, 1)),
               SAFECU_TRY(random(vocabulary, width)),
               SAFECU_TRY(Floats::allocate(stream, std::size_t{most_sequences} * width)),
               SAFECU_TRY(Floats::allocate(stream, std::size_t{most_sequences} * vocabulary)),
               SAFECU_TRY(Floats::allocate(stream, 1 << 20)),
               SAFECU_TRY(cu::Buffer<int>::allocate(stream, most_sequences)),
               SAFECU_TRY(cu::Buffer<float*>::allocate(stream, most_positions / page_positions)),
               {}};
}

inline cu::Result<void> Model::reserve(const cu::Stream& stream, int position) {
  while (std::cmp_less_equal(pages.size(), position / page_positions)) {
    const auto entry = SAFECU_TRY(page_table.slice(pages.size(), 1));
    pages.push_back(SAFECU_TRY(Floats::allocate(stream, page_floats)));
    SAFECU_TRY(entry.fill(stream, pages.back().data()));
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
                               unembedding.data(), vocabulary, last_hidden.data(), width, &zero,
                               logits.data(), vocabulary),
                   "cublasSgemm");
}

inline cu::Result<void> Model::step(const cu::Stream& stream, int batch, int position) const {
  const auto rows = [&](int count) {
    return Floats::allocate(stream, std::size_t{1} * batch * count);
  };
  const auto threads = [&](int count) { return cu::LaunchConfig{{count / 64, batch}, 64}; };
  const auto normed = [&](const Floats& in, const Floats& scale) -> cu::Result<Floats> {
    auto out = SAFECU_TRY(rows(width));
    SAFECU_TRY(
        rms_norm.launch(stream, threads(width), NormParams{in.data(), scale.data(), out.data()}));
    return out;
  };
  const auto projected = [&](const Floats& matrix, const Floats& in, int out_width,
                             const float* residual = nullptr) -> cu::Result<Floats> {
    auto out = SAFECU_TRY(rows(out_width));
    const int in_width = static_cast<int>(matrix.size()) / out_width;
    const ProjectParams params{matrix.data(), in.data(), residual, out.data(), in_width, out_width};
    SAFECU_TRY(project.launch(stream, threads(out_width), params));
    return out;
  };

  auto x = SAFECU_TRY(rows(width));
  SAFECU_TRY(
      embed.launch(stream, threads(width), EmbedParams{tokens.data(), embedding.data(), x.data()}));
  for (const Layer& layer : weights) {
    const auto qkv =
        SAFECU_TRY(projected(layer.qkv, SAFECU_TRY(normed(x, layer.attention_scale)), 3 * width));
    const auto attended = SAFECU_TRY(rows(width));
    const int index = static_cast<int>(&layer - weights.data());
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
                             NormParams{x.data(), final_scale.data(), last_hidden.data()}));
  const auto multiply = [&](CUstream on, const auto&... /*buffers*/) { return score(on, batch); };
  SAFECU_TRY(
      stream.enqueue(multiply, unembedding.as_const(), last_hidden.as_const(), logits, workspace));
  return pick_token.launch(stream, {{1, batch}}, PickParams{logits.data(), tokens.data()});
}

}  // namespace decoder
