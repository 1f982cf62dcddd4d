// The operations on streams, memory and libraries.
#include "trust/world.hpp"

#include "support/fixture.hpp"

namespace trust {

using namespace safecu;
using test::must;

namespace {

struct alignas(4096) Page {
  unsigned word;
};

Library load(const Device& device) {
  static const std::vector<std::byte> image = test::kernel_bytes("chains.fatbin");
  return must(Library::load_data(device, image));
}

Kernel<> load_kernel(const Device& device) {
  const Library library = load(device);
  return must(library.kernel<>("step_all"));
}

std::int64_t device_allocations() {
  return test::simulated() ? test::driver().live(test::Object::device_memory) : 0;
}

}  // namespace

World::World(std::uint64_t seed)
    : random_(seed),
      memory_before_(device_allocations()),
      device_(test::open_device()),
      folding_kernel_(load_kernel(device_)),
      texture_library_(must(Library::load_file(device_, test::kernel_path("textures.fatbin")))),
      pinned_pool_(must(MemoryPool::create(device_, {.kind = MemoryKind::pinned}))) {
  while (lanes_.size() < 4) {
    lanes_.push_back({must(Stream::create(device_)), must(Event::create(device_))});
  }
  while (pools_.size() < slots || events_.size() < slots) create_others();
  while (checksums_.size() < lanes_.size()) checksums_.push_back(new_memory());
  while (memory_.size() < memory_slots) allocate();
  while (libraries_.size() < slots) load_library();
  while (views_.size() < 2 * slots) take_kernel();
  while (graphs_.size() < slots) create_graph();
  while (runs_.size() < slots) instantiate();
  while (arrays_.size() < slots) create_array();
  while (textures_.empty() || surfaces_.empty()) create_object();
}

void World::operate() {
  struct Operation {
    std::size_t weight;
    void (World::*run)();
    const char* name;
  };
#define OPERATION(weight, name) \
  Operation { weight, &World::name, #name }
  static constexpr std::array operations{
      OPERATION(80, allocate),
      OPERATION(15, copy_slice),
      OPERATION(50, retire_memory),
      OPERATION(8, shuffle_others),
      OPERATION(10, create_others),
      OPERATION(15, replace_stream),
      OPERATION(6, load_library),
      OPERATION(25, take_kernel),
      OPERATION(20, use_attributes),
      OPERATION(150, launch),
      OPERATION(60, transfer),
      OPERATION(10, upload),
      OPERATION(25, use_event),
      OPERATION(25, queue_callback),
      OPERATION(12, read_back),
      OPERATION(10, touch_from_host),
      OPERATION(2, synchronize),
      OPERATION(8, create_graph),
      OPERATION(70, grow_graph),
      OPERATION(10, remove_node),
      OPERATION(6, clone_graph),
      OPERATION(40, change_graph),
      OPERATION(15, instantiate),
      OPERATION(70, change_executable),
      OPERATION(15, update_executable),
      OPERATION(40, launch_executable),
      OPERATION(8, shuffle_graphs),
      OPERATION(12, begin_capture),
      OPERATION(20, fork_capture),
      OPERATION(20, end_capture),
      OPERATION(10, remap),
      OPERATION(6, create_array),
      OPERATION(12, create_object),
      OPERATION(10, copy_array),
      OPERATION(20, read_texture),
      OPERATION(10, write_surface),
      OPERATION(8, shuffle_textures),
  };
#undef OPERATION
  constexpr std::size_t total = [] {
    std::size_t sum = 0;
    for (const Operation& each : operations) sum += each.weight;
    return sum;
  }();
  const Operation* chosen = operations.data();
  for (std::size_t left = below(total); left >= chosen->weight; ++chosen) left -= chosen->weight;
  operation_ = chosen->name;
  (this->*chosen->run)();
}

void World::audit() {
  operation_ = "audit";
  end_capture();
  for (const auto* all : {&memory_, &checksums_}) {
    for (const Memory& memory : *all) {
      if (!memory.model) continue;
      before_reading(0, *memory.model);
      compare(must(slice_of(memory).to_vector(lanes_[0].stream)).at(0), *memory.model);
    }
  }
  must(device_.sync());
  must(collect());
  REQUIRE(pending_drops() == 0);
  REQUIRE(shared_->sum == expected_sum_);
  REQUIRE(shared_->early_releases == 0);
  if (!test::simulated()) return;
  REQUIRE(test::driver().take_violations() == std::vector<std::string>());
  // Nothing is kept that the model has dropped.
  REQUIRE(device_allocations() - memory_before_ == device_cells_.use_count() - 1);
}

bool World::agrees(const Status* failure, const Refusals& refusals, test::Where where) {
  ++totals_.calls;
  if (failure == nullptr) {
    if (refusals.must_fail()) test::stop("the call should have failed", where);
    return true;
  }
  if (!refusals.allows(failure->code())) test::stop(*failure, where);
  ++totals_.refusals;
  return false;
}

void World::compare(unsigned found, const Cell& cell, test::Where where) {
  ++totals_.comparisons;
  if (found == cell.value) return;
  test::stop("a word is " + std::to_string(found) + ", not " + std::to_string(cell.value), where);
}

const World::Slice& World::slice_of(const Memory& memory) {
  return *std::visit([](const Slice& slice) { return &slice; }, memory.handle);
}

World::Draft World::draft(Action::Kind kind) {
  const Memory& target = pick_live(memory_);
  const Memory& source = pick_live(memory_);
  const View& view = pick(views_);
  const bool launches = kind == Action::kernel;
  const bool reads = launches || kind == Action::copy;
  const bool writes = reads || kind == Action::fill;
  Action action{.kind = kind,
                .target = writes ? target.model : nullptr,
                .source = reads ? source.model : nullptr,
                .code = launches ? view.code.lock() : nullptr,
                .value = any_word(),
                .field = any_word(),
                .grid = static_cast<unsigned>(1 + below(3))};
  Refusals refusals;
  refusals.when((writes && !action.target) || (reads && !action.source), Errc::expired)
      .when(launches && !action.code, Errc::expired)
      .when(kind == Action::copy && action.target == action.source, Errc::invalid_argument);
  return {std::move(action), slice_of(target), slice_of(source), view.kernel, refusals};
}

std::size_t World::running_lane() {
  for (;;) {
    if (const std::size_t lane = below(lanes_.size()); !lanes_[lane].capturing) return lane;
  }
}

void World::follow(std::size_t lane, unsigned others) {
  const Stream& stream = lanes_[lane].stream;
  for (std::size_t i = 0; i < lanes_.size(); ++i) {
    if (i == lane || (others >> i & 1) == 0) continue;
    const Lane& other = lanes_[i];
    must(other.capturing ? stream.wait(other.before_capture) : stream.wait(other.stream));
  }
}

void World::before_reading(std::size_t lane, Cell& cell) {
  if ((cell.readers >> lane & 1) == 0) follow(lane, cell.writer);
  cell.readers |= 1U << lane;
}

void World::before_writing(std::size_t lane, Cell& cell) {
  follow(lane, cell.writer | cell.readers);
  cell.writer = 1U << lane;
  cell.readers = 0;
}

void World::order(std::size_t lane, const Action& action) {
  if (action.source) before_reading(lane, *action.source);
  if (action.target) before_writing(lane, *action.target);
}

void World::apply(const Action& action) {
  if (action.code) action.target->value = stepped(action);
  if (action.kind == Action::fill) action.target->value = action.value;
  if (action.kind == Action::copy) action.target->value = action.source->value;
  if (action.kind == Action::callback) expected_sum_ += action.value;
}

void World::prepare(std::size_t lane, const Action& action) {
  if (!lanes_[lane].capturing) return order(lane, action);
  Capture& capture = open_capture();
  if (capture.tail != lane) must(lanes_[lane].stream.wait(lanes_[capture.tail].stream));
  capture.tail = lane;
  if (lane == capture.origin) capture.joined = true;
}

void World::queued(std::size_t lane, Action action) {
  if (!lanes_[lane].capturing) return apply(action);
  Capture& capture = open_capture();
  action.node = must(capture.handle.last_node(lanes_[lane].stream));
  capture.added.push_back(std::move(action));
  capture.joined = lane == capture.origin;
}

/// On any stream, not only the one that allocated it. It is `counted` if the test driver takes it
/// for one allocation of device memory.
World::Memory World::initialized(AnyBuffer buffer, bool counted) {
  Memory memory{std::move(buffer), std::make_shared<Cell>()};
  *memory.model = {.value = any_word(), .on_device = counted ? device_cells_ : nullptr};
  const std::size_t lane = running_lane();
  before_writing(lane, *memory.model);
  must(slice_of(memory).fill(lanes_[lane].stream, memory.model->value));
  return memory;
}

World::Memory World::new_memory() {
  const Stream& stream = pick(lanes_).stream;
  const std::size_t kind = below(36);
  if (kind == 0) return initialized(must(Buffer<unsigned>::allocate_plain(device_, 1)));
  if (kind == 1) return initialized(must(ManagedBuffer<unsigned>::allocate(device_, 1)));
  if (kind < 5) return initialized(must(PinnedBuffer<unsigned>::allocate(device_, 1)), false);
  if (kind == 32) return new_virtual_memory();
  if (kind == 33) return initialized(must(PinnedBuffer<unsigned>::allocate(pinned_pool_, 1)));
  if (kind == 34) {
    const auto page = std::make_shared<Page>();
    return initialized(must(unsafe::pin_memory(device_, &page->word, 1, page)), false);
  }
  if (kind == 35) return initialized(must(Buffer<unsigned>::allocate(stream, 1, resource_)));
  if (kind < 10) {
    const std::size_t count = 1 + below(500);
    const auto whole = must(Buffer<unsigned>::allocate(stream, count));
    return initialized(must(whole.slice(below(count), 1)));
  }
  if (kind < 15) {
    const auto& pool = pick(pools_);
    auto made = Buffer<unsigned>::allocate(stream, 1, pool.handle);
    if (agrees(made, Refusals().when(!pool.model, Errc::expired))) {
      return initialized(std::move(*made));
    }
  }
  return initialized(must(Buffer<unsigned>::allocate(stream, 1)));
}

/// The buffer itself, or a word in a chunk that the buffer has given up.
World::Memory World::new_virtual_memory() {
  const bool is_imported = below(3) == 0;
  auto buffer = must(VirtualBuffer<unsigned>::reserve(
      device_, test::mib, {.chunk_size = 1, .ipc_enabled = is_imported}));
  must(buffer.resize(test::mib));
  Slice last = must(buffer.slice(test::mib - 1, 1));
  if (is_imported) last = must(Slice::from_ipc_descriptor(device_, must(last.ipc_descriptor())));
  must(buffer.resize(1));
  return below(2) == 0 ? initialized(std::move(buffer), false)
                       : initialized(std::move(last), false);
}

/// Grows a virtual buffer and shrinks it again, under whatever work and graphs use its word.
void World::remap() {
  for (Memory& memory : memory_) {
    auto* buffer = std::get_if<VirtualBuffer<unsigned>>(&memory.handle);
    if (buffer == nullptr) continue;
    if (!agrees(buffer->resize(1 + below(test::mib)),
                Refusals().when(!memory.model, Errc::expired)))
      continue;
    must(buffer->resize(1));
  }
}

void World::allocate() { put(memory_, memory_slots, new_memory()); }

void World::copy_slice() {
  const Memory& from = pick(memory_);
  auto slice = slice_of(from).slice(0, 1);
  if (!agrees(slice, Refusals().when(!from.model, Errc::expired))) return;
  put(memory_, memory_slots, Memory{std::move(*slice), from.model});
}

/// Drops a word right after queuing reads of it.
void World::retire_memory() {
  if (below(3) == 0) return move_or_drop(memory_);
  const Memory memory = std::move(pick(memory_));
  for (std::size_t reads = 1 + below(2); memory.model && reads > 0; --reads) {
    const std::size_t lane = running_lane();
    const Memory& sum = checksums_[lane];
    const Action fold{.target = sum.model, .source = memory.model};
    order(lane, fold);
    must(folding_kernel_.launch(lanes_[lane].stream, {}, slice_of(sum), 0U, slice_of(memory),
                                kernels::Fields{}));
    sum.model->value = stepped(fold);
  }
}

void World::shuffle_others() {
  const std::size_t kind = below(6);
  if (kind == 0) return move_or_drop(pools_);
  if (kind == 1) return typed_.reset();
  if (kind == 2) return move_or_drop(libraries_);
  move_or_drop(events_);
}

void World::create_others() {
  const std::size_t kind = below(6);
  if (kind == 0) {
    put(pools_, slots, {must(MemoryPool::create(device_)), std::make_shared<int>()});
  } else if (kind == 1) {
    device_ = below(2) == 0 ? test::open_device() : must(pick(lanes_).stream.device());
  } else {
    put(events_, slots, {must(Event::create(device_)), std::make_shared<int>()});
  }
}

void World::replace_stream() {
  const std::size_t index = below(lanes_.size());
  Lane& lane = lanes_[index];
  if (lane.capturing && (index == open_capture().origin || index == open_capture().tail)) return;
  Stream old = std::move(lane.stream);
  agrees(lane.stream.is_done(), Refusals().when(true, Errc::expired));
  lane.stream = must(Stream::create(device_, {.priority = -static_cast<int>(below(2))}));
  if (std::exchange(lane.capturing, false)) return must(lane.stream.wait(lane.before_capture));
  must(lane.stream.wait(old));
  if (below(4) != 0) return;
  must(lane.stream.launch_host_callback([old = std::move(old)]() mutable { test::drop(old); }));
}

void World::load_library() { put(libraries_, slots, {load(device_), std::make_shared<Code>()}); }

void World::take_kernel() {
  const auto& library = pick_live(libraries_);
  const auto kernel = library.handle.kernel("step_all");
  if (!agrees(kernel, Refusals().when(!library.model, Errc::expired))) return;
  if (views_.size() < 2 * slots) return views_.push_back({*kernel, library.model});
  View& view = pick(views_);
  if (below(4) == 0) {
    auto owned =
        view.kernel.to_owned<void(unsigned*, unsigned, const unsigned*, kernels::Fields)>();
    if (agrees(owned, Refusals().when(view.code.expired(), Errc::expired))) {
      typed_ = {std::move(*owned), view.code.lock()};
    }
  }
  view = {*kernel, library.model};
}

void World::use_attributes() {
  const View& view = pick(views_);
  const std::shared_ptr<Code> code = view.code.lock();
  const Refusals refusals = Refusals().when(!code, Errc::expired);
  totals_.expiries += code ? 0 : 1;
  const int carveout = static_cast<int>(below(101));
  constexpr auto which = FunctionAttribute::preferred_shared_memory_carveout;
  if (below(3) == 0 && agrees(view.kernel.set_attribute(which, carveout), refusals)) {
    code->carveout = carveout;
  }
  const auto found = view.kernel.attributes().preferred_shared_memory_carveout();
  if (agrees(found, refusals)) REQUIRE(*found == code->carveout);
  agrees(view.kernel.param_info(3), refusals);
  agrees(view.kernel.occupancy().max_active_blocks_per_multiprocessor(32), refusals);
}

void World::launch() {
  const std::size_t lane = below(lanes_.size());
  const Stream& stream = lanes_[lane].stream;
  Draft call = draft(Action::kernel);
  Action& action = call.action;
  prepare(lane, action);
  const auto with = [&](const auto& kernel, const auto& value) {
    return kernel.launch(stream, call.config(), call.target, value, call.source, call.fields());
  };
  const std::size_t way = below(20);
  if (way == 0) {
    agrees(with(call.kernel, 1.0), call.refusals.when(true, Errc::argument_mismatch));
  } else if (way < 4 && typed_ && action.code) {
    action.code = typed_->model;
    if (agrees(with(typed_->handle, action.value), call.refusals)) queued(lane, action);
  } else if (way < 10 && !call.source.empty()) {  // Only the index can tell what the address is in.
    const auto address = unsafe::pointer(call.source.data());
    const auto launched = call.kernel.launch(stream, call.config(), call.target, action.value,
                                             address, call.fields());
    if (agrees(launched, call.refusals)) queued(lane, action);
  } else if (agrees(with(call.kernel, action.value), call.refusals)) {
    queued(lane, action);
  }
}

void World::transfer() {
  const std::size_t lane = below(lanes_.size());
  const Stream& stream = lanes_[lane].stream;
  const Draft call = draft(below(3) == 0 ? Action::fill : Action::copy);
  prepare(lane, call.action);
  const bool fills = call.action.kind == Action::fill;
  const auto queue = [&](const auto& target, const auto& source) {
    return fills ? target.fill(stream, call.action.value) : target.copy_from(stream, source);
  };
  const auto through_views = [&]() -> Result<void> {
    using Word = StridedView<unsigned>;
    return queue(SAFECU_TRY(Word::create(call.target, {})),
                 SAFECU_TRY(Word::create(fills ? call.target : call.source, {})));
  };
  // In a capture those would be kernel nodes, which the model does not expect.
  const bool by_views = !lanes_[lane].capturing && below(4) == 0;
  const auto result = by_views ? through_views() : queue(call.target, call.source);
  if (agrees(result, call.refusals)) queued(lane, call.action);
}

void World::upload() {
  const std::size_t lane = below(lanes_.size());
  Draft call = draft(Action::fill);
  prepare(lane, call.action);
  const std::vector<unsigned> values{call.action.value};
  call.refusals.when(lanes_[lane].capturing, Errc::invalid_state);
  if (agrees(call.target.copy_from(lanes_[lane].stream, values), call.refusals)) apply(call.action);
}

void World::use_event() {
  const auto& event = pick(events_);
  const Stream& stream = lanes_[running_lane()].stream;
  const Refusals refusals = Refusals().when(!event.model, Errc::expired);
  const std::size_t way = below(8);
  if (way == 0) {
    agrees(event.handle.is_done(), refusals);
  } else {
    agrees(way % 2 == 0 ? stream.wait(event.handle) : stream.record(event.handle), refusals);
  }
}

void World::queue_callback() {
  if (below(2) == 0) {
    const std::size_t lane = below(lanes_.size());
    const Action action{.kind = Action::callback, .value = any_word()};
    prepare(lane, action);
    must(lanes_[lane].stream.launch_host_callback(adder(action.value)));
    return queued(lane, action);
  }
  // The callback drops a buffer, and the keep-alive must outlast the callback.
  const Stream& stream = lanes_[running_lane()].stream;
  const auto ran = std::make_shared<std::atomic<bool>>(false);
  must(stream.launch_host_callback([ran, buffer = std::move(pick(memory_))]() mutable {
    test::drop(buffer.handle);
    *ran = true;
  }));
  must(stream.keep_alive(KeepAlive(nullptr, [ran, shared = shared_, token = callables_](auto) {
    if (!*ran) ++shared->early_releases;
  })));
}

void World::read_back() {
  const std::size_t lane = below(lanes_.size());
  const Memory& memory = pick_live(memory_);
  const bool capturing = lanes_[lane].capturing;
  if (memory.model && !capturing) before_reading(lane, *memory.model);
  const auto values = slice_of(memory).to_vector(lanes_[lane].stream);
  if (agrees(values,
             Refusals().when(!memory.model, Errc::expired).when(capturing, Errc::invalid_state))) {
    compare(values->at(0), *memory.model);
  }
}

void World::touch_from_host() {
  const Memory& memory = pick(memory_);
  const HostBuffer<unsigned>* buffer = std::get_if<PinnedBuffer<unsigned>>(&memory.handle);
  if (buffer == nullptr) buffer = std::get_if<ManagedBuffer<unsigned>>(&memory.handle);
  if (buffer == nullptr) return;
  if (!agrees(buffer->wait_idle(), Refusals().when(!memory.model, Errc::expired))) return;
  compare(buffer->span()[0], *memory.model);
  buffer->span()[0] = memory.model->value = any_word();
}

void World::synchronize() {
  const Lane& lane = pick(lanes_);
  const std::size_t way = below(4);
  if (way == 0) return must(collect());
  const bool capturing = way == 1 ? capture_.has_value() : lane.capturing;
  agrees(way == 1 ? device_.sync() : lane.stream.sync(),
         Refusals().when(capturing, Errc::invalid_state));
}

}  // namespace trust
