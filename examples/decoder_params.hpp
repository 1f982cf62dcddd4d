// What the decoder shares with its kernels. Each kernel's grid has a row for each sequence.
#pragma once

namespace decoder {

inline constexpr int width = 128;
inline constexpr int head_width = 32;
inline constexpr int hidden_width = 256;
inline constexpr int vocabulary = 512;
inline constexpr int layers = 12;
inline constexpr int most_sequences = 4;
inline constexpr int page_positions = 16;
/// A page holds a key and a value for each layer, sequence and position.
inline constexpr int page_floats = layers * most_sequences * page_positions * 2 * width;

struct EmbedParams {
  const int* tokens;
  const float* table;
  float* out;
};

struct NormParams {
  const float* in;
  const float* scale;
  float* out;
};

/// out = matrix * in, plus `residual` unless that is null. The matrix is stored by columns.
struct ProjectParams {
  const float* matrix;
  const float* in;
  const float* residual;
  float* out;
  int in_width;
  int out_width;
};

/// `qkv` has each sequence's query, key and value.
struct AttentionParams {
  float* const* pages;
  float* qkv;
  float* out;
  int layer;
  int position;
};

struct GateParams {
  const float* gate;
  const float* up;
  float* out;
};

struct PickParams {
  const float* logits;
  int* tokens;
};

}  // namespace decoder
