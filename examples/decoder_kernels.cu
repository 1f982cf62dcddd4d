// Each thread computes one number, which keeps these short and their results exact from run to run.
#include "decoder_params.hpp"

using namespace decoder;

namespace {

__device__ int channel() { return static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x); }
__device__ int sequence() { return static_cast<int>(blockIdx.y); }

/// This sequence's key at a position, which its value follows.
__device__ float* cached(const AttentionParams& p, int position) {
  const int slot = (p.layer * most_sequences + sequence()) * page_positions;
  return p.pages[position / page_positions] + (slot + position % page_positions) * 2 * width;
}

}  // namespace

extern "C" __global__ void embed(EmbedParams p) {
  p.out[sequence() * width + channel()] = p.table[p.tokens[sequence()] * width + channel()];
}

extern "C" __global__ void rms_norm(NormParams p) {
  const float* in = p.in + sequence() * width;
  float squares = 0;
  for (int i = 0; i < width; ++i) squares += in[i] * in[i];
  p.out[sequence() * width + channel()] =
      in[channel()] * p.scale[channel()] * rsqrtf(squares / width + 1e-6F);
}

extern "C" __global__ void project(ProjectParams p) {
  const int at = sequence() * p.out_width + channel();
  float sum = p.residual != nullptr ? p.residual[at] : 0;
  for (int i = 0; i < p.in_width; ++i) {
    sum += p.matrix[i * p.out_width + channel()] * p.in[sequence() * p.in_width + i];
  }
  p.out[at] = sum;
}

// Each thread turns one pair of the query and of the key by the position, and stores that key.
extern "C" __global__ void rotate_and_store(AttentionParams p) {
  float* query = p.qkv + sequence() * 3 * width;
  float* key = cached(p, p.position);
  const int i = 2 * channel();
  const float angle = p.position * powf(10000, -static_cast<float>(i % head_width) / head_width);
  const auto turn = [&](const float* from, float* to) {
    const float x = from[i];
    const float y = from[i + 1];
    to[i] = x * cosf(angle) - y * sinf(angle);
    to[i + 1] = x * sinf(angle) + y * cosf(angle);
  };
  turn(query, query);
  turn(query + width, key);
  for (const int each : {i, i + 1}) key[width + each] = query[2 * width + each];
}

// A warp is a head.
extern "C" __global__ void attend(AttentionParams p) {
  const float query = p.qkv[sequence() * 3 * width + channel()] * rsqrtf(head_width);
  float highest = -INFINITY;
  float weights = 0;
  float sum = 0;
  for (int position = 0; position <= p.position; ++position) {
    const float* key = cached(p, position);
    float score = query * key[channel()];
    for (int lanes = head_width / 2; lanes > 0; lanes /= 2)
      score += __shfl_xor_sync(~0U, score, lanes);
    const float next = fmaxf(highest, score);
    weights = weights * expf(highest - next) + expf(score - next);
    sum = sum * expf(highest - next) + expf(score - next) * key[width + channel()];
    highest = next;
  }
  p.out[sequence() * width + channel()] = sum / weights;
}

extern "C" __global__ void gated_silu(GateParams p) {
  const int at = sequence() * hidden_width + channel();
  p.out[at] = p.gate[at] / (1 + expf(-p.gate[at])) * p.up[at];
}

extern "C" __global__ void pick_token(PickParams p) {
  const float* logits = p.logits + sequence() * vocabulary;
  int best = 0;
  for (int token = 1; token < vocabulary; ++token)
    best = logits[token] > logits[best] ? token : best;
  p.tokens[sequence()] = best;
}
