// Fills with values that no one memset can write.
#include <algorithm>
#include <array>
#include <numeric>

#include "support/fixture.hpp"
#include "support/latch.hpp"

using namespace safecu;
using namespace test;

namespace {

using Byte = unsigned char;
template <std::size_t Size>
using Value = std::array<Byte, Size>;

enum class Way { stream, capture, node };

/// Fills `count` values at `offset` in `memory`, and checks those and the bytes around them.
template <std::size_t Size>
void check_fill(const Rig& rig, const BufferSlice<Byte>& memory, Way way, std::size_t offset,
                std::size_t count) {
  INFO(count, " values of ", Size, " bytes at ", offset, ", in way ", static_cast<int>(way));
  const auto value = std::make_unique<Value<Size>>();
  for (std::size_t i = 0; i < Size; ++i) (*value)[i] = static_cast<Byte>(1 + i % 251);
  const auto around = must(memory.slice(0, offset + count * Size + 8));
  const auto target = must(must(memory.slice(offset, count * Size)).template as<Value<Size>>());
  must(around.fill(rig.stream, 0));

  Graph graph = must(Graph::create(rig.device));
  if (way == Way::node) {
    CHECK(must(graph.kind(must(graph.add_fill({}, target, *value)))) == NodeKind::fill);
  } else if (way == Way::capture) {
    auto capture = must(GraphCapture::begin(rig.stream));
    must(target.fill(rig.stream, *value));
    graph = must(capture.end());
  } else {
    must(target.fill(rig.stream, *value));
  }
  std::vector<Byte> expected(around.size());
  for (std::size_t i = 0; i < count; ++i) std::ranges::copy(*value, &expected[offset + i * Size]);
  value->fill(0);
  must(must(graph.instantiate()).launch(rig.stream));
  CHECK(std::ranges::equal(rig.read(around), expected));
}

template <std::size_t... Sizes>
void check_sizes(const Rig& rig, const BufferSlice<Byte>& memory) {
  for (const Way way : {Way::stream, Way::capture, Way::node}) {
    for (const std::size_t offset : {0, 1}) {
      (check_fill<Sizes>(rig, memory, way, offset, 1), ...);
      (check_fill<Sizes>(rig, memory, way, offset, 300'001 / Sizes), ...);
    }
  }
}

}  // namespace

TEST_SUITE("memory") {
  TEST_CASE_FIXTURE(Rig,
                    "a value of any size fills any memory: on a stream, captured or as a node") {
    constexpr std::size_t size = 310'000;
    const auto check = check_sizes<3, 8, 12, 64, 1000, 70'001>;
    check(*this, must(Buffer<Byte>::allocate(stream, size)));
    check(*this, must(PinnedBuffer<Byte>::allocate(device, size)));
    check(*this, must(ManagedBuffer<Byte>::allocate(device, size)));
    check_fill<24>(*this, must(PinnedBuffer<Byte>::allocate(device, 7 * mib)), Way::stream, 8,
                   300'000);
  }

  TEST_CASE_FIXTURE(Rig, "a large fill of a wide value writes few units one by one") {
    SIMULATED_ONLY();
    const auto values = must(Buffer<double>::allocate(stream, mib));
    const CallCounter copies("cuMemcpyAsync");
    must(values.fill(stream, 0.1));
    CHECK(copies.count() == 7);  // From 64 KiB to 8 MiB.
    CHECK(first(must(values.slice(mib - 1, 1))) == 0.1);
  }

  TEST_CASE_FIXTURE(Rig, "a fill of a wide value does not wait for its stream") {
    using Wide = std::array<double, 3>;
    const auto on_device = must(Buffer<Wide>::allocate(stream, 10'000));
    const auto pinned = must(PinnedBuffer<Wide>::allocate(device, 10'000));
    must(pinned.fill(stream, {}));
    must(on_device.fill(stream, {1, 0, 0}));
    must(stream.sync());
    Latch latch(stream.native_handle());
    must(on_device.fill(stream, {1, 2, 3}));
    must(pinned.fill(stream, {4, 5, 6}));
    latch.open();
    CHECK(read(on_device).back() == Wide{1, 2, 3});
    CHECK(pinned.span().back() == Wide{4, 5, 6});
  }

  TEST_CASE_FIXTURE(Rig, "a fill node with a wide value takes any other, and goes into a body") {
    const auto values = zeros<double>(20'000);
    const auto others = zeros<double>(20'000);
    Graph graph = must(Graph::create(device));
    auto branch = must(graph.add_if({}, must(graph.create_condition(1))));
    must(branch.bodies[0].add_fill({}, others, 0.7));
    const GraphNode node = must(graph.add_fill({}, values, 0.1));
    must(graph.set_fill(node, values, 0.2));
    auto executable = must(graph.instantiate());
    for (const double value : {0.2, 0.0, 0.3}) {
      if (value != 0.2) must(executable.set_fill(node, values, value));
      must(executable.launch(stream));
      CHECK(std::ranges::count(read(values), value) == 20'000);
    }
    CHECK(read(others).back() == 0.7);
    CHECK(fails_with(executable.set_enabled(node, false), Errc::not_supported, "child graph"));
    CHECK(must(executable.is_enabled(node)));

    const GraphNode narrow = must(graph.add_fill({}, values, 0.0));
    CHECK(fails_with(graph.set_fill(narrow, values, 0.1), Errc::not_supported, "add the node"));
  }
}
