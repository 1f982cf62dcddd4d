// What the driver would take in silence, or answer with "invalid value".
#include <limits>

#include "texture/texels.hpp"

using namespace safecu;
using namespace test;

namespace {

std::int64_t limit_of(const Device& device, DeviceAttribute limit) {
  return must(device.properties().attribute(limit));
}

}  // namespace

TEST_SUITE("texture") {
  TEST_CASE_FIXTURE(Texels, "an array's options are checked") {
    const auto create = [&](const OpaqueArrayOptions& options) {
      return OpaqueArray::create(device, options);
    };
    CHECK(fails_with(create({}), Errc::invalid_argument, "1 to 3 extents"));
    CHECK(fails_with(create({{4, 0}}), Errc::out_of_range, "array of 4 x 0", "height is 0"));
    CHECK(fails_with(create({{4, 4, -2}}), Errc::out_of_range, "depth is -2"));
    CHECK(fails_with(create({{SIZE_MAX}}), Errc::out_of_range, "maximum_texture1d_width"));
    CHECK(fails_with(create({.shape = {4}, .num_channels = 3}), Errc::invalid_argument,
                     "num_channels is 3"));
    CHECK(fails_with(create({{4}, not_an_enumerator<ArrayFormatType>()}), Errc::invalid_argument,
                     "format is 99"));

    const std::int64_t height = limit_of(device, DeviceAttribute::maximum_texture2d_height);
    CHECK(succeeds(create({{1, height}})));
    CHECK(fails_with(create({{1, height + 1}}), Errc::out_of_range, std::to_string(height + 1),
                     "maximum_texture2d_height", std::to_string(height)));
    const std::int64_t depth =
        std::max(limit_of(device, DeviceAttribute::maximum_texture3d_depth),
                 limit_of(device, DeviceAttribute::maximum_texture3d_depth_alternate));
    CHECK(succeeds(create({{1, 1, depth}})));
    CHECK(fails_with(create({{1, 1, depth + 1}}), Errc::out_of_range, "maximum_texture3d_depth"));
    const std::int64_t width = limit_of(device, DeviceAttribute::maximum_surface1d_width);
    CHECK(fails_with(create({.shape = {width + 1}, .is_surface_load_store = true}),
                     Errc::out_of_range, "the width is", std::to_string(width)));
  }

  TEST_CASE_FIXTURE(Texels, "an array that does not fit is out of memory") {
    SIMULATED_ONLY();
    CHECK(fails_with(OpaqueArray::create(device, {{16384, 16384, 16384}}), Errc::out_of_memory,
                     "16384 x 16384 x 16384", "free"));
  }

  TEST_CASE_FIXTURE(Texels, "a mipmap's levels are checked") {
    const auto create = [&](int levels) {
      return MipmappedArray::create(device, {.shape = {4, 15}, .num_levels = levels});
    };
    CHECK(fails_with(create(0), Errc::out_of_range, "num_levels is 0", "1 to 4"));
    CHECK(fails_with(create(5), Errc::out_of_range, "num_levels is 5", "1 to 4"));
    const auto mipmap = must(create(4));
    CHECK(fails_with(mipmap.get_level(4), Errc::out_of_range, "level 4", "0 to 3"));
    CHECK(fails_with(mipmap.get_level(-1), Errc::out_of_range, "level -1"));
    CHECK(fails_with(TextureObject::from_mipmapped_array(mipmap, {}), Errc::invalid_argument,
                     "normalized_coords"));
    CHECK(fails_with(SurfaceObject::from_opaque_array(must(mipmap.get_level(1))),
                     Errc::invalid_argument, "is_surface_load_store"));
    const std::int64_t width = limit_of(device, DeviceAttribute::maximum_texture2d_mipmapped_width);
    CHECK(fails_with(MipmappedArray::create(device, {{width + 1, 1}}), Errc::out_of_range,
                     "maximum_texture2d_mipmapped_width"));
  }

  TEST_CASE_FIXTURE(Texels, "a copy needs the array's size and a type that fits its format") {
    const auto floats = must(OpaqueArray::create(device, {.shape = {3, 2}, .num_channels = 2}));
    CHECK(fails_with(floats.copy_from(stream, std::vector<float>(11)), Errc::out_of_range,
                     "48 bytes", "6 elements of 2 x float32", "source 44"));
    CHECK(fails_with(floats.copy_to(stream, zeros<float>(13)), Errc::out_of_range, "target 52"));
    CHECK(fails_with(floats.copy_from(stream, zeros<float>(0)), Errc::out_of_range, "source 0"));
    CHECK(fails_with(floats.copy_from(stream, std::vector<int>(12)), Errc::argument_mismatch,
                     "integers of 4 bytes", "2 x float32"));
    CHECK(fails_with(floats.copy_from(stream, std::vector<double>(6)), Errc::argument_mismatch,
                     "floats of 8 bytes"));
    CHECK(fails_with(floats.copy_from(stream, std::vector<kernels::Point>(4)),
                     Errc::argument_mismatch, "values of 12 bytes"));
    CHECK(succeeds(floats.copy_from(stream, std::vector<std::array<float, 2>>(6))));

    const auto pixels = must(OpaqueArray::create(device, {{2}, ArrayFormatType::uint8, 4}));
    CHECK(succeeds(pixels.copy_from(stream, std::array<std::uint32_t, 2>{})));
    CHECK(fails_with(pixels.copy_from(stream, std::array<float, 2>{}), Errc::argument_mismatch));
    CHECK(fails_with(SurfaceObject::from_opaque_array(pixels), Errc::invalid_argument,
                     "is_surface_load_store"));
  }

  TEST_CASE_FIXTURE(Texels, "the body of a conditional node cannot copy an array") {
    const auto image = texel(1);
    auto graph = must(Graph::create(device));
    auto branch = must(graph.add_if({}, must(graph.create_condition(1))));
    auto capture = must(GraphCapture::begin(stream, branch.bodies.at(0)));
    CHECK(fails_with(image.copy_to(stream, state), Errc::not_supported, "conditional"));
    must(capture.end());
  }

  TEST_CASE_FIXTURE(Texels, "options that the driver would bend are refused") {
    using enum ArrayFormatType;
    const auto refuses = [&](ArrayFormatType format, const TextureObjectOptions& options,
                             const char* phrase, Errc code = Errc::invalid_argument) {
      const auto image = must(OpaqueArray::create(device, {{4, 4}, format}));
      return fails_with(TextureObject::from_opaque_array(image, options), code, phrase);
    };
    constexpr auto linear = FilterModeType::linear;
    constexpr auto normalized = ReadModeType::normalized_float;
    CHECK(refuses(uint8, {.filter_mode = linear}, "set read_mode to normalized_float"));
    CHECK(refuses(int32, {.filter_mode = linear}, "int32 is read as integers"));
    CHECK(refuses(int16, {.mipmap_filter_mode = linear}, "mipmap_filter_mode needs floats"));
    CHECK(refuses(uint8, {.border_color = {1}}, "border_color needs floats"));
    CHECK(refuses(uint32, {.read_mode = normalized}, "8 or 16 bits, not uint32"));
    CHECK(refuses(float16, {.read_mode = normalized}, "8 or 16 bits, not float16"));
    CHECK(refuses(uint8, {.srgb = true}, "not uint8 as element_type"));
    CHECK(refuses(uint16, {.read_mode = normalized, .srgb = true}, "not uint16"));
    CHECK(refuses(float32, {.address_mode = AddressModeType::wrap}, "axis 0 is wrap"));
    CHECK(refuses(float32, {.address_mode = {AddressModeType::border, AddressModeType::mirror}},
                  "axis 1 is mirror, which needs normalized_coords"));

    CHECK(refuses(float32, {.address_mode = not_an_enumerator<AddressModeType>()},
                  "address_mode is 99"));
    CHECK(refuses(float32, {.filter_mode = not_an_enumerator<FilterModeType>()},
                  "filter_mode is 99"));
    CHECK(refuses(float32, {.read_mode = not_an_enumerator<ReadModeType>()}, "read_mode is 99"));
    CHECK(refuses(float32, {.mipmap_filter_mode = not_an_enumerator<FilterModeType>()},
                  "mipmap_filter_mode is 99"));

    constexpr Errc range = Errc::out_of_range;
    constexpr float nan = std::numeric_limits<float>::quiet_NaN();
    CHECK(refuses(float32, {.max_anisotropy = 17}, "max_anisotropy is 17", range));
    CHECK(refuses(float32, {.max_anisotropy = -1}, "max_anisotropy is -1", range));
    CHECK(refuses(float32, {.mipmap_level_bias = nan}, "mipmap_level_bias is nan", range));
    CHECK(refuses(float32, {.min_mipmap_level_clamp = 1}, "min_mipmap_level_clamp is 1", range));
    CHECK(refuses(float32, {.min_mipmap_level_clamp = -1}, "min_mipmap_level_clamp is -1", range));
    CHECK(refuses(float32, {.max_mipmap_level_clamp = nan}, "max_mipmap_level_clamp nan", range));
  }

  TEST_CASE_FIXTURE(Texels, "linear memory is checked") {
    const auto memory = aligned(std::vector<float>(8));
    const auto linear = [&](std::size_t offset, std::size_t count, int channels,
                            const TextureObjectOptions& options = {}) {
      return TextureObject::from_linear(must(memory.slice(offset, count)), ArrayFormatType::float32,
                                        channels, options);
    };
    CHECK(fails_with(linear(1, 4, 1), Errc::invalid_argument, "4 bytes past", "texture_alignment"));
    CHECK(fails_with(linear(0, 6, 4), Errc::invalid_argument, "24 bytes", "the 16 of an element"));
    CHECK(fails_with(linear(0, 0, 1), Errc::out_of_range, "0 elements"));
    CHECK(fails_with(linear(0, 6, 3), Errc::invalid_argument, "num_channels is 3"));
    for (const TextureObjectOptions& options :
         {TextureObjectOptions{.address_mode = AddressModeType::border},
          {.filter_mode = FilterModeType::linear},
          {.normalized_coords = true}}) {
      CHECK(fails_with(linear(0, 8, 1, options), Errc::invalid_argument, "read by index"));
    }
    CHECK(fails_with(TextureObject::from_linear(memory, ArrayFormatType::int32, 1),
                     Errc::argument_mismatch, "floats of 4 bytes", "int32"));

    auto graph = must(Graph::create(device));
    CHECK(fails_with(TextureObject::from_linear(must(graph.add_allocate<float>({}, 8)).memory,
                                                ArrayFormatType::float32, 1),
                     Errc::invalid_argument, "graph memory"));
  }

  TEST_CASE_FIXTURE(Texels, "linear memory has a greatest width") {
    SIMULATED_ONLY();
    CHECK(fails_with(
        TextureObject::from_linear(aligned(std::vector<char>(16385)), ArrayFormatType::int8, 1),
        Errc::out_of_range, "16385 elements", "1 to 16384"));
  }

  TEST_CASE_FIXTURE(Texels, "pitched memory is checked") {
    const std::int64_t width = limit_of(device, DeviceAttribute::maximum_texture2d_linear_width);
    const std::int64_t pitch = limit_of(device, DeviceAttribute::maximum_texture2d_linear_pitch);
    const auto memory = aligned(std::vector<std::uint8_t>(2 * std::max(width, pitch) + 2048));
    const auto pitched = [&](const Dims& shape, const Dims& strides, std::size_t offset = 0) {
      const auto rest = must(memory.slice(offset, memory.size() - offset));
      return TextureObject::from_pitch2d(
          must(StridedView<std::uint8_t>::create(rest, shape, strides)), ArrayFormatType::uint8, 2);
    };
    constexpr Errc invalid = Errc::invalid_argument;
    CHECK(fails_with(pitched({8}, {}), invalid, "shape (8)", "1 dimensions"));
    CHECK(fails_with(pitched({2, 8}, {256, 2}), invalid, "last stride is 2"));
    CHECK(fails_with(pitched({2, 7}, {256, 1}), invalid, "a row has 7 bytes"));
    CHECK(
        fails_with(pitched({2, 8}, {10, 1}), invalid, "10 bytes apart", "texture_pitch_alignment"));
    CHECK(fails_with(pitched({2, 8}, {0, 1}), invalid, "0 bytes apart and 8 long"));
    CHECK(fails_with(pitched({2, 8}, {256, 1}, 32), invalid, "32 bytes past"));
    CHECK(fails_with(pitched({0, 8}, {256, 1}), Errc::out_of_range, "height is 0"));
    CHECK(fails_with(pitched({1, 2 * width + 2}, {}), Errc::out_of_range,
                     "maximum_texture2d_linear_width"));
    CHECK(fails_with(pitched({2, 8}, {pitch + 1024, 1}), Errc::out_of_range,
                     "maximum_texture2d_linear_pitch"));
    CHECK(succeeds(pitched({1, 6}, {})));
  }

  TEST_CASE_FIXTURE(Texels, "another device cannot use an array or an object, even as a peer") {
    NEEDS_TWO_DEVICES();
    const Texels far(open_device(1));
    const auto image = far.texel(1);
    const auto reader = must(TextureObject::from_opaque_array(image));
    constexpr Errc invalid = Errc::invalid_argument;
    CHECK(fails_with(far.texel(1).copy_from(far.stream, state), invalid, "device 0"));
    if (must(device.can_access_peer(far.device))) must(device.enable_peer_access(far.device));
    CHECK(fails_with(step_texel.launch(stream, one_thread, state, reader), invalid, "argument 1",
                     "TextureObject is on device 1", "device 0"));
    CHECK(fails_with(image.copy_to(stream, state), invalid, "OpaqueArray is on device 1"));
    CHECK(fails_with(stream.enqueue([](CUstream, CUarray) {}, image), invalid, "device 1"));
    auto graph = must(Graph::create(device));
    const auto node = must(step_texel.add_to_graph(graph, {}, one_thread, state, texture(1)));
    CHECK(fails_with(graph.set_arg(node, 1, reader), invalid, "device 1"));
  }

  TEST_CASE_FIXTURE(Texels, "moved-from arrays, objects and storage have expired") {
    auto image = texel(1);
    auto mipmap = must(MipmappedArray::create(device, {{2}}));
    auto reader = must(TextureObject::from_opaque_array(image));
    auto surface = must(SurfaceObject::from_opaque_array(image));
    auto memory = zeros();
    auto view = must(StridedView<unsigned>::create(memory, {1, 1}));
    const OpaqueArray copy = image;
    drop(image);
    drop(mipmap);
    drop(reader);
    drop(surface);
    drop(memory);
    drop(view);
    CHECK(image.size_bytes() == 0);
    CHECK(image.native_handle() == nullptr);
    CHECK(mipmap.native_handle() == nullptr);
    CHECK(reader.native_handle() == 0);
    CHECK(surface.native_handle() == 0);
    CHECK(contents(copy) == std::vector{1U});

    const auto expired = [](const auto& result, const char* type) {
      return fails_with(result, Errc::expired, type, "moved from");
    };
    CHECK(expired(image.copy_from(stream, state), "OpaqueArray"));
    CHECK(expired(image.copy_to(stream, std::vector<unsigned>(1)), "OpaqueArray"));
    CHECK(expired(copy.copy_from(stream, memory), "buffer"));
    CHECK(expired(mipmap.get_level(0), "MipmappedArray"));
    CHECK(expired(TextureObject::from_opaque_array(image), "OpaqueArray"));
    CHECK(expired(TextureObject::from_mipmapped_array(mipmap, {}), "MipmappedArray"));
    CHECK(expired(TextureObject::from_linear(memory, ArrayFormatType::uint32, 1), "buffer"));
    CHECK(expired(TextureObject::from_pitch2d(view, ArrayFormatType::uint32, 1), "buffer"));
    CHECK(expired(SurfaceObject::from_opaque_array(image), "OpaqueArray"));
    CHECK(expired(step_texel.launch(stream, one_thread, state, reader),
                  "argument 1: the TextureObject"));
    CHECK(expired(write_texel.launch(stream, one_thread, surface, 1U), "SurfaceObject"));
    CHECK(expired(stream.enqueue([](CUstream, CUmipmappedArray) {}, mipmap), "MipmappedArray"));
    CHECK(expired(stream.keep_alive(reader), "keep_alive"));
    CHECK(expired(step_texel.launch(stream, one_thread, state, uses(0ULL, texture(1), memory)),
                  "resource 1 that argument 1 uses"));
  }
}
