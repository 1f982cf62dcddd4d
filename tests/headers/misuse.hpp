// What the cases of misuse.txt can name.
#pragma once

#include <ranges>
#include <safecu/safecu.hpp>
#include <string>
#include <vector>

namespace cu = safecu;

struct Params {
  int step;
  float* values;
};

struct Things {
  cu::Device device;
  cu::Stream stream;
  cu::Event event;
  cu::Library library;
  cu::LibraryKernel view;
  cu::Kernel<void(int, float, const float*, float*)> axpy;
  cu::LaunchConfig config;
  cu::Buffer<float> floats;
  cu::Buffer<int> ints;
  cu::BufferSlice<const float> read_only;
  cu::PinnedBuffer<float> pinned;
  cu::OpaqueArray array;
  cu::TextureObject texture;
  cu::Kernel<void(CUtexObject)> sample;
  cu::Graph graph;
  cu::GraphNode node;
  cu::ExecutableGraph executable;
  float* pointer;
  long wide;
};
