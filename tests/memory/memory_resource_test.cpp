// Buffers from an allocator of the user's.
#include <functional>

#include "support/fixture.hpp"
#include "support/latch.hpp"
#include "support/resource.hpp"

using namespace safecu;
using namespace test;

namespace {

/// Gives what the test tells it to.
struct ScriptedResource final : unsafe::MemoryResource {
  Result<void*> allocate(CUstream /*stream*/, std::size_t /*bytes*/) override {
    ++asked;
    return give();
  }
  void deallocate(CUstream /*idle*/, void* /*address*/, std::size_t /*bytes*/) noexcept override {
    ++returned;
  }

  std::function<Result<void*>()> give;
  int asked = 0;
  int returned = 0;
};

}  // namespace

TEST_SUITE("memory") {
  TEST_CASE_FIXTURE(Rig, "a resource gets its memory back after the work on every stream") {
    const LibraryKernel step = kernel("step_indirect");
    must(step.launch(stream, one_thread, kernels::Indirect{zeros().data(), 0}));
    const Stream other = new_stream();
    must(device.sync());
    auto resource = std::make_shared<RawResource>();
    const std::weak_ptr<RawResource> watched = resource;
    auto word = must(Buffer<unsigned>::allocate(stream, 1, resource));
    CHECK(must(memory_report(device)).resource_buffer_bytes == 4);
    must(word.fill(other, 2));
    CHECK(must(word.to_vector(other)).at(0) == 2);
    {
      const Latch latch(other.native_handle());
      must(step.launch(other, one_thread, kernels::Indirect{word.data(), 1}));
      drop(word);
      must(stream.sync());
      CHECK(resource->out == 4);
      resource.reset();
      CHECK_FALSE(watched.expired());
    }
    must(collect());
    CHECK(watched.expired());
    CHECK(must(memory_report(device)).resource_buffer_bytes == 0);
  }

  TEST_CASE_FIXTURE(Rig, "a resource is asked outside a capture and outside a replay's step") {
    const auto resource = std::make_shared<RawResource>();
    const auto state = zeros();
    const auto queue = [&] {
      const auto word = must(Buffer<unsigned>::allocate(stream, 1, resource));
      must(word.fill(stream, 1));
      must(kernel("step_buffer").launch(stream, one_thread, state, word));
    };
    auto capture = must(GraphCapture::begin(stream));
    queue();
    Graph graph = must(capture.end());
    CHECK(must(graph.nodes()).size() == 2);
    must(collect());
    CHECK(resource->out == 4);
    must(must(graph.instantiate()).launch(stream));
    drop(graph);

    Replay replay = must(Replay::create(device));
    unsigned expected = 1;
    for (int step = 0; step < 4; ++step) {
      must(replay.run(stream, queue));
      expected = kernels::step(expected, 1);
    }
    CHECK(first(state) == expected);
    must(collect());
    CHECK(resource->out == 0);
  }

  TEST_CASE_FIXTURE(Rig, "a resource that fails, throws or gives bad memory is a Status") {
    const auto resource = std::make_shared<ScriptedResource>();
    const auto allocate = [&](std::function<Result<void*>()> give, std::size_t count = 1) {
      resource->give = std::move(give);
      resource->asked = 0;
      return Buffer<unsigned>::allocate(stream, count, resource);
    };
    const auto thrower = [](const auto& error) {
      return [error]() -> Result<void*> { throw error; };
    };
    CHECK(fails_with(allocate(thrower(std::bad_alloc())), Errc::out_of_memory, "4 bytes"));
    CHECK(resource->asked == 2);
    CHECK(fails_with(allocate(thrower(std::runtime_error("no"))), Errc::callback_failed, ": no"));
    CHECK(fails_with(allocate([] { return nullptr; }), Errc::out_of_memory, "null"));
    CHECK(must(allocate(nullptr, 0)).empty());
    CHECK(fails_with(allocate(nullptr, SIZE_MAX), Errc::out_of_range));
    CHECK(fails_with(Buffer<char>::allocate(stream, 1, nullptr), Errc::invalid_argument, "null"));
    must(collect());
    CHECK(resource->returned == 0);

    const auto block = must(PinnedBuffer<char>::allocate(device, 8));
    unsigned ordinary = 0;
    CHECK(fails_with(allocate([&] { return &ordinary; }), Errc::not_found, "the resource gave"));
    CHECK(
        fails_with(allocate([&] { return block.data() + 1; }), Errc::invalid_argument, "aligned"));
    CHECK(fails_with(allocate([&] { return block.data(); }, mib), Errc::out_of_range, "4194304"));
    must(must(allocate([&] { return block.data(); })).fill(stream, 0x01010101));
    must(collect());
    CHECK((resource->returned == 4 && block.span()[3] == 1));
  }
}
