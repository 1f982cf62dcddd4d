// The argument types of the test kernels, shared by the kernels and the tests.
#pragma once

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array is not usable in device code.
namespace kernels {

/// What every step kernel does to its state. The order of the steps shows in the result.
#ifdef __CUDACC__
__host__ __device__
#endif
    constexpr unsigned
    step(unsigned state, unsigned value) {
  return state * 31U + value;
}

struct Fields {
  unsigned first;
  unsigned short second;
  unsigned char third;
  unsigned long long fourth;
};

/// An address inside a struct.
struct Indirect {
  unsigned* state;
  unsigned value;
};

struct Job {
  unsigned* state;
  const unsigned* value;
};

/// Words that a kernel never follows, even if they look like addresses.
struct Numbers {
  static constexpr bool has_no_addresses = true;
  const void* first;
  const void* second;
};

struct Triple {
  int x;
  float y;
  char z;
};

struct Mixed {
  char c;
  double d;
  short s;
  Triple t;
  const void* p;
  bool b;
};

struct alignas(128) Aligned {
  unsigned words[32];
};

/// With one pointer, this nearly fills the 32,764 bytes that a kernel may take.
struct Large {
  unsigned words[8188];
};

struct Dims {
  unsigned grid[3];
  unsigned block[3];
  unsigned cluster[3];  ///< (1, 1, 1) without clusters.
  unsigned shared_bytes;
};

}  // namespace kernels
// NOLINTEND(modernize-avoid-c-arrays)
