// The scenarios of virtual, shared and host memory.
#include <unistd.h>

#include <safecu/memory/virtual_buffer.hpp>

#include "support/resource.hpp"
#include "trust/injection.hpp"

namespace trust {

using namespace safecu;
using namespace test;

namespace {

using WordSlice = BufferSlice<unsigned>;

/// What `Exporter` sends, while it lives.
std::vector<IpcDescriptor> exported;

void virtual_memory(Rig& rig) {
  constexpr std::size_t chunk = mib / 2;
  auto cache = STEP(VirtualBuffer<unsigned>::reserve(rig.device, 4 * chunk, {.chunk_size = 1}));
  STEP(cache.resize(1));
  STEP(cache.fill(rig.stream, 3));
  STEP(cache.enable_access_from(STEP(Device::open(1))));
  STEP(cache.resize(3 * chunk));
  const auto again = STEP(cache.map_again(3 * chunk));
  STEP(STEP(cache.slice(2 * chunk, 1)).fill(rig.stream, 4));
  STEP(cache.resize(1));
  CHECK(read(rig.stream, STEP(again.slice(2 * chunk, 1))) == 4);
  STEP(cache.resize(2 * chunk));
  STEP(STEP(cache.slice(chunk, 1)).fill(rig.stream, 5));
  CHECK(read(rig.stream, STEP(cache.slice(0, 1))) == 3);
}

/// A descriptor of each kind, whose memory holds 7.
std::vector<IpcDescriptor> share_each_kind(const Rig& rig) {
  const auto pool = STEP(MemoryPool::create(rig.device, {.ipc_enabled = true}));
  const auto pinned_pool =
      STEP(MemoryPool::create(rig.device, {.kind = MemoryKind::pinned, .ipc_enabled = true}));
  auto growing = STEP(VirtualBuffer<unsigned>::reserve(rig.device, 1, {.ipc_enabled = true}));
  STEP(growing.resize(1));
  std::vector<IpcDescriptor> descriptors;
  for (const WordSlice& slice : std::initializer_list<WordSlice>{
           STEP(Buffer<unsigned>::allocate_plain(rig.device, 1)),
           STEP(Buffer<unsigned>::allocate(rig.stream, 1, pool)),
           STEP(PinnedBuffer<unsigned>::allocate(pinned_pool, 1)), growing}) {
    descriptors.push_back(STEP(slice.ipc_descriptor()));
    STEP(slice.fill(rig.stream, 7));
  }
  descriptors.push_back(STEP(STEP(rig.stream.record({.ipc_enabled = true})).ipc_descriptor()));
  STEP(rig.stream.sync());
  return descriptors;
}

void exports(Rig& rig) {
  const std::vector<IpcDescriptor> descriptors = share_each_kind(rig);
  CHECK(read(rig.stream, STEP(WordSlice::from_ipc_descriptor(rig.device, descriptors[3]))) == 7);
}

void imports(Rig& rig) {
  STEP(rig.stream.wait(STEP(Event::from_ipc_descriptor(rig.device, exported.back()))));
  for (const IpcDescriptor& descriptor : std::span(exported).first(4)) {
    CHECK(read(rig.stream, STEP(WordSlice::from_ipc_descriptor(rig.device, descriptor))) == 7);
  }
}

void host_pools(Rig& rig) {
  const auto pool = STEP(MemoryPool::create(rig.device, {.kind = MemoryKind::pinned}));
  STEP(pool.set_reuse(PoolReuse::allow_opportunistic, false));
  CHECK_FALSE(STEP(pool.reuse(PoolReuse::allow_opportunistic)));
  const auto in_order = STEP(Buffer<unsigned>::allocate(rig.stream, 1, pool));
  {
    const auto staged = STEP(PinnedBuffer<unsigned>::allocate(pool, 1));
    staged.span()[0] = 8;
    STEP(in_order.copy_from(rig.stream, staged));
  }
  CHECK(read(rig.stream, in_order) == 8);
  STEP(pool.trim());
}

void users_memory(Rig& rig) {
  std::vector<unsigned> values{6};
  const auto pinned = STEP(PinnedBuffer<unsigned>::pin(rig.device, std::move(values)));
  const auto own = STEP(Buffer<unsigned>::allocate(rig.stream, 1, std::make_shared<RawResource>()));
  STEP(own.copy_from(rig.stream, pinned));
  CHECK(read(rig.stream, own) == 6);
}

void batches(Rig& rig) {
  const auto one = STEP(ManagedBuffer<unsigned>::allocate(rig.device, 1));
  const auto two = STEP(ManagedBuffer<unsigned>::allocate(rig.device, 1));
  if (STEP(driver_version()) >= 13000) {
    STEP(one.discard(rig.stream));
    STEP(discard_prefetch_batch(rig.stream, {two}));
  }
  STEP(copy_batch(rig.stream, {{one, word(rig.stream, 1)}, {two, word(rig.stream, 2)}}));
  STEP(prefetch_batch(rig.stream, {one, two}));
  CHECK(STEP(one.advice()).last_prefetch_location == MemoryLocation::of(rig.device));
  CHECK((read(rig.stream, one) == 1 && read(rig.stream, two) == 2));
}

void views(Rig& rig) {
  using View = StridedView<unsigned>;
  const auto memory = STEP(Buffer<unsigned>::allocate(rig.stream, 8));
  const auto matrix = STEP(View::create(memory, {2, 4}));
  const auto column = [&](std::size_t index) { return STEP(matrix.slice(1, index, 1)); };
  STEP(column(0).fill(rig.stream, 3));
  STEP(column(1).copy_from(rig.stream, column(0)));
  auto graph = STEP(Graph::create(rig.device));
  const GraphNode node = STEP(graph.add_fill({}, column(2), 0));
  auto executable = STEP(graph.instantiate());
  STEP(executable.set_copy(node, column(3), column(1)));
  STEP(executable.launch(rig.stream));
  CHECK(read(rig.stream, STEP(memory.slice(7, 1))) == 3);

  auto map = STEP(TensorMap::create(STEP(matrix.slice(0, 0, 1)), {.box_dim = {1, 4}}));
  STEP(map.replace_address(STEP(memory.slice(4, 4))));
  CHECK(map.native_handle().opaque[0] == memory.native_handle() + 16);
}

void value_operations(Rig& rig) {
  const auto flag = STEP(Buffer<unsigned>::allocate_plain(rig.device, 1));
  STEP(write_value(rig.stream, flag, 1));
  auto graph = STEP(Graph::create(rig.device));
  const GraphNode wait = STEP(graph.add_wait_value({}, flag, 1));
  const GraphNode write = STEP(graph.add_write_value({wait}, flag, 2));
  auto executable = STEP(graph.instantiate());
  STEP(executable.set_write_value(write, flag, 3));
  STEP(executable.launch(rig.stream));
  CHECK(read(rig.stream, flag) == 3);
}

constexpr auto of_memory = std::to_array<Scenario>({
    {"virtual memory", virtual_memory},
    {"exports", exports},
    {"imports", imports},
    {"host pools", host_pools},
    {"a user's memory", users_memory},
    {"batches", batches},
    {"views", views},
    {"value operations", value_operations},
});

void serve_exports() {
  alarm(0);  // It ends when the socket is closed.
  const int socket = line_to_parent().socket;
  for (const IpcDescriptor& descriptor : share_each_kind(Rig())) must(descriptor.send(socket));
  CHECK_FALSE(IpcDescriptor::receive(socket).has_value());
}

}  // namespace

Exporter::Exporter() : Partner(serve_exports) {
  while (exported.size() < 5) exported.push_back(must(IpcDescriptor::receive(socket)));
}

Exporter::~Exporter() { exported.clear(); }

std::span<const Scenario> memory_scenarios() { return of_memory; }

}  // namespace trust
