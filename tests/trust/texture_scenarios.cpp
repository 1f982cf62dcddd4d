// The scenarios of arrays, textures and surfaces.
#include "trust/injection.hpp"

namespace trust {

using namespace safecu;
using namespace test;

namespace {

constexpr auto word_format = ArrayFormatType::uint32;

void arrays_and_objects(Rig& rig) {
  const Library library = STEP(Library::load_file(rig.device, kernel_path("textures.fatbin")));
  const auto step_texel = STEP(library.kernel("step_texel"));
  const auto state = word(rig.stream, 0);
  const auto image = STEP(OpaqueArray::create(rig.device, {{1, 1}, word_format, 1, true}));
  const auto reader = STEP(TextureObject::from_opaque_array(image));
  STEP(image.copy_from(rig.stream, std::vector{1U}));
  STEP(step_texel.launch(rig.stream, one_thread, state, reader));
  const auto surface = STEP(SurfaceObject::from_opaque_array(image));
  STEP(STEP(library.kernel("write_texel")).launch(rig.stream, one_thread, surface, 2U));
  STEP(step_texel.launch(rig.stream, one_thread, state, reader));

  const auto mipmap = STEP(MipmappedArray::create(rig.device, {{1, 1}, word_format}));
  const auto level = STEP(mipmap.get_level(0));
  const auto three = word(rig.stream, 3);
  STEP(level.copy_from(rig.stream, three));
  const auto levels =
      STEP(TextureObject::from_mipmapped_array(mipmap, {.normalized_coords = true}));
  STEP(step_texel.launch(rig.stream, one_thread, state, levels));

  const auto memory = STEP(Buffer<unsigned>::allocate_plain(rig.device, 1));
  STEP(image.copy_to(rig.stream, memory));
  const auto linear = STEP(TextureObject::from_linear(memory, word_format, 1));
  STEP(STEP(library.kernel("step_fetched")).launch(rig.stream, one_thread, state, linear));
  const auto view = STEP(StridedView<unsigned>::create(memory, {1, 1}));
  const auto pitched = STEP(TextureObject::from_pitch2d(view, word_format, 1));
  STEP(step_texel.launch(rig.stream, one_thread, state, pitched));

  std::array<unsigned, 1> host{};
  STEP(level.copy_to(rig.stream, host));
  CHECK(host[0] == 3);
  CHECK(read(rig.stream, state) == steps({1, 2, 3, 2, 2}));
}

void captured_array_copies(Rig& rig) {
  const auto source = word(rig.stream, 4);
  const auto target = word(rig.stream, 0);
  auto capture = STEP(GraphCapture::begin(rig.stream));
  {
    const auto image = STEP(OpaqueArray::create(rig.device, {{1, 1, 1}, word_format}));
    STEP(image.copy_from(rig.stream, source));
    STEP(image.copy_to(rig.stream, target));
  }
  Graph graph = STEP(capture.end());
  auto executable = STEP(graph.instantiate());
  drop(graph);
  STEP(executable.launch(rig.stream));
  CHECK(read(rig.stream, target) == 4);
}

}  // namespace

std::span<const Scenario> texture_scenarios() {
  static const std::array all{
      Scenario{"arrays and objects", arrays_and_objects},
      Scenario{"captured copies of arrays", captured_array_copies},
  };
  return all;
}

}  // namespace trust
