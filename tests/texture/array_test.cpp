// Arrays, mipmaps and their copies.
#include "texture/texels.hpp"

using namespace safecu;
using namespace test;

TEST_SUITE("texture") {
  TEST_CASE_FIXTURE(Texels, "an array of any rank and format gives back what was copied to it") {
    using enum ArrayFormatType;
    const std::vector<std::pair<ArrayFormatType, std::size_t>> formats{
        {uint8, 1}, {uint16, 2}, {uint32, 4},  {int8, 1},
        {int16, 2}, {int32, 4},  {float16, 2}, {float32, 4}};
    for (const ArrayShape& shape : {ArrayShape{7}, ArrayShape{5, 3}, ArrayShape{3, 2, 5}}) {
      for (const auto& [format, channel_bytes] : formats) {
        for (const int channels : {1, 2, 4}) {
          const auto made = must(OpaqueArray::create(device, {shape, format, channels}));
          CHECK(made.shape() == shape);
          CHECK(made.format() == format);
          CHECK(made.num_channels() == channels);
          CHECK(made.element_bytes() == channel_bytes * channels);
          const std::size_t count = shape.width() * shape.height() * shape.depth();
          REQUIRE(made.size_bytes() == count * made.element_bytes());
          const auto bytes = counting<std::uint8_t>(made.size_bytes(), 1);
          must(made.copy_from(stream, bytes));
          CHECK(contents<std::uint8_t>(made) == bytes);
        }
      }
    }
  }

  TEST_CASE_FIXTURE(Texels, "an array is copied to and from device and pinned buffers") {
    const auto values = counting<float>(24, 1);
    const auto image = must(OpaqueArray::create(device, {.shape = {3, 2}, .num_channels = 4}));
    const auto pinned = must(PinnedBuffer<float>::allocate(device, 24));
    const auto back = zeros<float>(24);
    must(image.copy_from(stream, buffer(values).as_const()));
    must(image.copy_to(stream, back));
    must(image.copy_to(stream, pinned));
    CHECK(read(back) == values);
    CHECK(read(pinned) == values);

    must(pinned.fill(stream, 9));
    must(image.copy_from(stream, pinned));
    CHECK(contents<float>(image) == std::vector<float>(24, 9));
  }

  TEST_CASE_FIXTURE(Texels, "the levels of a mipmap halve, are distinct, and keep it alive") {
    auto mipmap = must(MipmappedArray::create(
        device, {.shape = {10, 3}, .format = ArrayFormatType::uint32, .num_levels = 4}));
    CHECK(mipmap.num_levels() == 4);
    std::vector<OpaqueArray> levels;
    for (const ArrayShape& shape : std::vector<ArrayShape>{{10, 3}, {5, 1}, {2, 1}, {1, 1}}) {
      levels.push_back(must(mipmap.get_level(static_cast<int>(levels.size()))));
      CHECK(levels.back().shape() == shape);
    }
    drop(mipmap);
    must(collect());
    const auto pattern = [&](unsigned level) {
      return counting(levels[level].size_bytes() / sizeof level, 100 * level);
    };
    for (unsigned i = 0; i < 4; ++i) must(levels[i].copy_from(stream, pattern(i)));
    for (unsigned i = 0; i < 4; ++i) CHECK(contents(levels[i]) == pattern(i));
  }

  TEST_CASE_FIXTURE(Texels, "a captured copy is a node that holds its array and its buffer") {
    const auto source = buffer(counting<unsigned>(6));
    const auto target = zeros(6);
    auto capture = must(GraphCapture::begin(stream));
    {
      const auto image = must(OpaqueArray::create(device, {{3, 2}, ArrayFormatType::uint32}));
      must(image.copy_from(stream, source));
      must(image.copy_to(stream, target));
      std::vector<unsigned> host(6);
      CHECK(fails_with(image.copy_from(stream, host), Errc::invalid_state, "PinnedBuffer"));
      CHECK(fails_with(image.copy_to(stream, host), Errc::invalid_state, "PinnedBuffer"));
    }
    auto graph = must(capture.end());
    CHECK(must(graph.nodes()).size() == 2);
    CHECK(must(graph.races()).empty());
    auto executable = must(graph.instantiate());
    drop(graph);
    must(collect());
    must(executable.launch(stream));
    CHECK(read(target) == counting<unsigned>(6));
    must(source.fill(stream, 8));
    must(executable.launch(stream));
    CHECK(read(target) == std::vector<unsigned>(6, 8));
  }

  TEST_CASE_FIXTURE(Texels, "an update of a captured copy of an array is whole or refused") {
    const auto target = zeros(6);
    const auto copying = [&](unsigned first_value) {
      const auto image = array({{3, 2}, ArrayFormatType::uint32}, counting(6, first_value));
      auto capture = must(GraphCapture::begin(stream));
      must(image.copy_to(stream, target));
      return must(capture.end());
    };
    auto executable = must(copying(10).instantiate());
    const Result<void> updated = executable.update(copying(20));
    if (!updated) CHECK(fails_with(updated, Errc::update_refused));
    must(collect());
    must(executable.launch(stream));
    CHECK(read(target) == counting(6, updated ? 20U : 10U));
  }

  TEST_CASE_FIXTURE(Texels, "a copy of an array splits a replay's step, and keeps its place") {
    const std::vector images{texel(0), texel(0)};
    const auto seen = zeros();
    auto replay = must(Replay::create(device));
    unsigned expected = 0;
    for (unsigned step = 0; step < 8; ++step) {
      const OpaqueArray& image = images[step % 2];
      const auto surface = must(SurfaceObject::from_opaque_array(image));
      const auto reader = must(TextureObject::from_opaque_array(image));
      must(replay.run(stream, [&]() -> Result<void> {
        const auto fresh = SAFECU_TRY(Buffer<unsigned>::allocate(stream, 1));
        SAFECU_TRY(fresh.fill(stream, step));
        SAFECU_TRY(image.copy_from(stream, fresh));
        SAFECU_TRY(step_texel.launch(stream, one_thread, state, reader));
        SAFECU_TRY(write_texel.launch(stream, one_thread, surface, step + 50));
        SAFECU_TRY(image.copy_to(stream, seen));
        SAFECU_TRY(image.copy_from(stream, std::vector{step + 70}));
        return step_texel.launch(stream, one_thread, state, reader);
      }));
      expected = kernels::step(kernels::step(expected, step), step + 70);
      CHECK(first(state) == expected);
      CHECK(first(seen) == step + 50);
    }
    CHECK(contains(must(replay.statistics()).reason, {"array"}));
  }
}
