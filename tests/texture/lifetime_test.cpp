// Texture and surface objects as arguments: what holds them, orders them and lets them go.
#include "support/allocations.hpp"
#include "support/latch.hpp"
#include "texture/texels.hpp"

using namespace safecu;
using namespace test;

namespace {

/// A texture of one word in linear memory, whose release `watch` tells of.
TextureObject watched_texture(const Texels& rig, unsigned value, Watch& watch) {
  const BufferSlice<unsigned> owner = rig.aligned(std::vector{value});
  const auto keep =
      std::make_shared<std::pair<BufferSlice<unsigned>, KeepAlive>>(owner, watch.token());
  const auto memory = must(unsafe::borrow_memory(rig.device, owner.data(), 1, keep));
  return must(TextureObject::from_linear(memory, ArrayFormatType::uint32, 1));
}

bool is_alive_after_collect(const Watch& watch) {
  must(collect());
  return watch.alive();
}

void races_on_streams() {
  const Texels rig;
  std::vector<std::string> seen;
  set_race_hook([&](const Race& race) { seen.push_back(to_string(race)); });
  const Stream other = rig.new_stream();
  const OpaqueArray image = rig.texel(1);
  const auto reader = must(TextureObject::from_opaque_array(image));
  const auto second = rig.zeros();
  must(rig.step_texel.launch(rig.stream, one_thread, rig.state, reader));
  must(image.copy_to(other, second));
  CHECK(seen.empty());
  must(image.copy_from(other, second));
  must(rig.device.sync());
  set_race_hook(nullptr);
  REQUIRE(seen.size() == 1);
  CHECK(contains(seen[0], {"array of 1 x 1", "step_texel", "reads", "copy to an array", "writes"}));
  CHECK(contains(seen[0], {"(4 bytes): "}));  // An array has no address.
}

}  // namespace

TEST_SUITE("texture") {
  TEST_CASE_FIXTURE(Texels, "objects and their storage can be dropped while their work waits") {
    const Stream other = new_stream();
    Watch watch;
    {
      auto image = texel(1);
      auto reader = must(TextureObject::from_opaque_array(image));
      auto surface = must(SurfaceObject::from_opaque_array(image));
      auto linear = watched_texture(*this, 3, watch);
      const auto queue = [&](unsigned value) {
        must(write_texel.launch(stream, one_thread, surface, value));
        must(step_texel.launch(stream, one_thread, state, reader));
        must(step_fetched.launch(stream, one_thread, state, linear));
      };
      queue(2);
      must(stream.sync());

      const Latch latch(stream.native_handle());
      queue(4);
      drop(image);
      drop(reader);
      drop(surface);
      drop(linear);
      must(other.sync());
      CHECK(pending_drops() >= 3);
      CHECK(watch.alive());
    }
    CHECK(first(state) == after_steps({2, 3, 4, 3}));
    CHECK_FALSE(is_alive_after_collect(watch));
    CHECK(pending_drops() == 0);
  }

  TEST_CASE_FIXTURE(Texels, "new arrays do not take the place of those that a kernel is to read") {
    const Stream other = new_stream();
    const auto done = zeros();
    auto reader = texture(5);
    must(step_texel.launch(stream, one_thread, state, reader));
    must(kernel("spin").launch(stream, one_thread, 100U, done));
    must(step_texel.launch(stream, one_thread, state, reader));
    drop(reader);
    std::vector<TextureObject> later;
    while (later.size() < 8) {
      const auto image = must(OpaqueArray::create(device, {{1, 1}, ArrayFormatType::uint32}));
      must(image.copy_from(other, std::vector{99U}));
      later.push_back(must(TextureObject::from_opaque_array(image)));
    }
    CHECK(first(state) == after_steps({5, 5}));
  }

  TEST_CASE_FIXTURE(Texels, "arrays and objects are released only where a release may block") {
    SIMULATED_ONLY();
    const Stream other = new_stream();
    const std::array counters{CallCounter("cuArrayDestroy"), CallCounter("cuMipmappedArrayDestroy"),
                              CallCounter("cuTexObjectDestroy"),
                              CallCounter("cuSurfObjectDestroy")};
    {
      const Latch latch(other.native_handle());
      must(TextureObject::from_opaque_array(texel(1)));
      const auto mipmap =
          must(MipmappedArray::create(device, {.shape = {2}, .is_surface_load_store = true}));
      must(SurfaceObject::from_opaque_array(must(mipmap.get_level(0))));
      must(stream.sync());
      for (const CallCounter& counter : counters) CHECK(counter.count() == 0);
    }
    must(collect());
    for (const CallCounter& counter : counters) CHECK(counter.count() == 1);
  }

  TEST_CASE_FIXTURE(Texels, "a texture's launch waits for the allocation of its storage") {
    SIMULATED_ONLY();
    const Stream other = new_stream();
    const auto whole = must(Buffer<unsigned>::allocate(other, 256));
    const auto word = must(whole.slice((512 - whole.native_handle() % 512) / 4, 1));
    const auto reader = must(TextureObject::from_linear(word, ArrayFormatType::uint32, 1));
    must(step_fetched.launch(stream, one_thread, state, reader));
    must(stream.sync());
    CHECK(driver().take_violations().empty());
  }

  TEST_CASE_FIXTURE(Texels, "a node holds its texture until an update replaces it") {
    for (const bool batched : {false, true}) {
      must(state.fill(stream, 0));
      std::array<Watch, 3> watches;
      auto graph = must(Graph::create(device));
      const auto node = must(step_fetched.add_to_graph(graph, {}, one_thread, state,
                                                       watched_texture(*this, 1, watches[0])));
      auto executable = must(graph.instantiate({.batch_updates = batched}));
      must(graph.set_arg(node, 1, watched_texture(*this, 2, watches[1])));
      CHECK(is_alive_after_collect(watches[0]));

      auto third = watched_texture(*this, 3, watches[2]);
      must(executable.launch(stream));
      must(executable.set_arg(node, 1, third));
      drop(third);
      must(executable.launch(stream));
      CHECK_FALSE(is_alive_after_collect(watches[0]));
      CHECK(watches[2].alive());

      must(executable.update_or_reinstantiate(graph));
      drop(graph);
      must(executable.launch(stream));
      CHECK_FALSE(is_alive_after_collect(watches[2]));
      CHECK(watches[1].alive());
      CHECK(first(state) == after_steps({1, 3, 2}));
      drop(executable);
      CHECK_FALSE(is_alive_after_collect(watches[1]));
    }
  }

  TEST_CASE_FIXTURE(Texels, "a handle inside a struct is held through uses, or as a field") {
    using kernels::Material;
    std::vector all{texture(1), texture(2)};
    must(step_material.launch(stream, one_thread, state,
                              uses(Material{10, all[0].native_handle()}, all)));
    auto capture = must(GraphCapture::begin(stream));
    must(step_material.launch(stream, one_thread, state,
                              uses(Material{20, all[1].native_handle()}, all[1], state)));
    const GraphNode node = must(capture.last_node());
    auto executable = must(must(capture.end()).instantiate());
    all.clear();
    const auto run = [&] {
      must(collect());
      must(executable.launch(stream));
    };
    run();
    must(executable.set_arg(node, 1, &Material::texture, texture(3)));
    run();
    must(executable.set_arg(node, 1, &Material::term, 30U));
    run();
    CHECK(first(state) == after_steps({11, 22, 23, 33}));
  }

  TEST_CASE_FIXTURE(Texels, "typed kernels and argument packs take textures") {
    const auto typed = must(step_texel.to_owned<void(unsigned*, CUtexObject)>());
    must(typed.launch(stream, one_thread, state, texture(1)));
    ArgumentPack pack;
    pack.add(state).add(texture(2));
    must(collect());
    must(step_texel.launch(stream, one_thread, pack));
    CHECK(first(state) == after_steps({1, 2}));
  }

  TEST_CASE_FIXTURE(Texels, "a launch with a texture allocates nothing") {
    const auto reader = texture(1);
    const auto launch = [&] {
      must(step_texel.launch(stream, one_thread, state, reader));
      must(step_material.launch(stream, one_thread, state,
                                uses(kernels::Material{0, reader.native_handle()}, reader)));
    };
    launch();
    const AllocationCounter allocations;
    launch();
    const std::uint64_t count = allocations.count();
    CHECK(count == 0);
  }

  TEST_CASE_FIXTURE(Texels, "enqueue passes the driver's handles, and holds them for its work") {
    const auto owned = must(step_texel.to_owned());
    const auto raw_step = [&](CUstream on, unsigned* to, CUtexObject object) {
      const auto function = reinterpret_cast<CUfunction>(owned.native_handle());
      std::array<void*, 2> arguments{&to, &object};
      return raw().LaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, on, arguments.data(), nullptr);
    };
    const auto raw_copy = [](CUstream on, CUarray from, void* to) {
      CUDA_MEMCPY3D copy{};
      copy.srcMemoryType = CU_MEMORYTYPE_ARRAY;
      copy.srcArray = from;
      copy.dstMemoryType = CU_MEMORYTYPE_DEVICE;
      copy.dstDevice = reinterpret_cast<CUdeviceptr>(to);
      copy.WidthInBytes = copy.dstPitch = sizeof(unsigned);
      copy.Height = copy.dstHeight = copy.Depth = 1;
      return raw().Memcpy3DAsync(&copy, on);
    };
    auto image = texel(1);
    auto reader = texture(2);
    auto kept = texture(3);
    must(stream.enqueue(raw_copy, image, state));
    must(stream.enqueue(raw_step, state, reader));
    must(stream.enqueue(raw_step, state, kept.native_handle()));
    must(stream.keep_alive(kept));
    drop(image);
    drop(reader);
    drop(kept);
    must(collect());
    CHECK(first(state) == after_steps({1, 2, 3}));
  }

  TEST_CASE_FIXTURE(Texels, "for races, a texture reads its storage and a surface writes it") {
    const auto mipmap =
        must(MipmappedArray::create(device, {{2, 2}, ArrayFormatType::uint32, 1, 2, true}));
    const auto level = [&](int index) { return must(mipmap.get_level(index)); };
    const auto word = aligned(std::vector{0U});
    const auto reading = [&](Result<TextureObject> made) {
      return [this, reader = must(std::move(made))](Graph& graph) {
        must(step_texel.add_to_graph(graph, {}, one_thread, zeros(), reader));
      };
    };
    const auto writing = [&](const OpaqueArray& image) {
      return [this, surface = must(SurfaceObject::from_opaque_array(image))](Graph& graph) {
        must(write_texel.add_to_graph(graph, {}, one_thread, surface, 1U));
      };
    };
    const auto races = [&](const auto& one, const auto& another) {
      auto graph = must(Graph::create(device));
      one(graph);
      another(graph);
      return must(graph.races()).size();
    };
    const auto all =
        reading(TextureObject::from_mipmapped_array(mipmap, {.normalized_coords = true}));
    const auto top = reading(TextureObject::from_opaque_array(level(0)));
    CHECK(races(all, all) == 0);
    CHECK(races(all, writing(level(1))) == 1);
    CHECK(races(all, writing(texel(0))) == 0);
    CHECK(races(top, writing(level(0))) == 1);
    CHECK(races(top, writing(level(1))) == 0);
    CHECK(races(writing(level(1)), writing(level(1))) == 1);
    const auto linear = reading(TextureObject::from_linear(word, ArrayFormatType::uint32, 1));
    CHECK(races(linear, linear) == 0);
    CHECK(races(linear, [&](Graph& graph) { must(graph.add_fill({}, word, 1U)); }) == 1);
  }

  TEST_CASE("the check of streams finds a race between a texture and a copy") {
    CHECK(run_child(races_on_streams, {"SAFECU_DEBUG=races"}).passed());
  }

  TEST_CASE_FIXTURE(Texels, "reading a node does not make an array findable by a number") {
    auto graph = must(Graph::create(device));
    const auto node = must(step_texel.add_to_graph(graph, {}, one_thread, state, texture(1)));
    must(graph.kernel_node(node));
    CHECK(detail::handed_out.end.load() < std::uint64_t{1} << 62);
  }

  TEST_CASE_FIXTURE(Texels, "a replay patches textures, orders them by storage, and holds none") {
    for (const bool overlap : {false, true}) {
      must(state.fill(stream, 0));
      auto replay = must(Replay::create(device, {.overlap = overlap}));
      unsigned expected = 0;
      Watch watch;
      for (unsigned step = 0; step < 12; ++step) {
        auto image = texel(0);
        auto surface = must(SurfaceObject::from_opaque_array(image));
        auto reader = must(TextureObject::from_opaque_array(image));
        auto linear = watched_texture(*this, 7, watch);
        drop(image);
        must(replay.run(stream, [&] {
          for (const unsigned value : {step, step + 20}) {
            must(write_texel.launch(stream, one_thread, surface, value));
            must(step_texel.launch(stream, one_thread, state, reader));
            expected = kernels::step(expected, value);
          }
          must(step_fetched.launch(stream, one_thread, state, linear));
          expected = kernels::step(expected, 7);
          drop(surface);
          drop(reader);
          drop(linear);
        }));
        CHECK_FALSE(is_alive_after_collect(watch));
      }
      CHECK(first(state) == expected);
      CHECK(must(replay.statistics()).replayed_steps >= 6);
    }
  }
}
