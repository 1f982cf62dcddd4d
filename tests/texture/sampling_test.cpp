// What the GPU reads through textures and writes through surfaces, against the CPU.
#include <cmath>

#include "texture/texels.hpp"

using namespace safecu;
using namespace test;
using kernels::Lookup;
using kernels::Point;

namespace {

/// One channel of floats from 0 to 1, and how CUDA's programming guide says that it is sampled.
struct Picture {
  explicit Picture(const ArrayShape& of, unsigned seed = 1)
      : shape(of), extents{of.width(), of.height(), of.depth()} {
    values.resize(extents[0] * extents[1] * extents[2]);
    for (float& value : values) {
      seed = seed * 1664525 + 1013904223;
      value = static_cast<float>(seed >> 24) / 256;
    }
  }

  double element(std::array<std::int64_t, 3> index, const TextureObjectOptions& options) const {
    for (std::size_t axis = 0; axis < shape.rank(); ++axis) {
      const std::int64_t size = extents[axis];
      const std::int64_t in_pair = (index[axis] % (2 * size) + 2 * size) % (2 * size);
      const std::int64_t nearest = std::clamp<std::int64_t>(index[axis], 0, size - 1);
      const AddressModeType mode = options.address_mode.axes[axis];
      if (mode == AddressModeType::border && nearest != index[axis]) return options.border_color[0];
      index[axis] = nearest;
      if (mode == AddressModeType::wrap) index[axis] = in_pair % size;
      if (mode == AddressModeType::mirror) index[axis] = std::min(in_pair, 2 * size - 1 - in_pair);
    }
    return values[(index[2] * extents[1] + index[1]) * extents[0] + index[0]];
  }

  double sample(const Point& point, const TextureObjectOptions& options) const {
    const bool blends = options.filter_mode == FilterModeType::linear;
    const std::array<double, 3> given{point.x, point.y, point.z};
    double sum = 0;
    for (unsigned corner = 0; corner < 1U << shape.rank(); ++corner) {
      std::array<std::int64_t, 3> index{};
      double weight = 1;
      for (std::size_t axis = 0; axis < shape.rank(); ++axis) {
        const double at = given[axis] * scale(axis, options) - (blends ? 0.5 : 0);
        const double fraction = blends ? at - std::floor(at) : 0;
        const bool is_far = (corner >> axis & 1) != 0;
        index[axis] = static_cast<std::int64_t>(std::floor(at)) + (is_far ? 1 : 0);
        weight *= is_far ? fraction : 1 - fraction;
      }
      sum += weight * element(index, options);
    }
    return sum;
  }

  /// Points in the picture and up to one and a half of its sizes around it, the first 200 of them
  /// inside. Each coordinate is an odd number of eighths of an element: it is never on the border
  /// between two, and its weight is exact in 8 bits.
  std::vector<Point> points(const TextureObjectOptions& options) const {
    std::vector<Point> all(600);
    unsigned seed = 7;
    for (std::size_t i = 0; i < all.size(); ++i) {
      const auto next = [&](std::size_t axis) {
        seed = seed * 1664525 + 1013904223;
        const std::int64_t size = extents[axis];
        const std::int64_t quarters =
            i < 200 ? (seed >> 12) % (4 * size) : (seed >> 12) % (16 * size) - 6 * size;
        return static_cast<float>(static_cast<double>(2 * quarters + 1) / 8 / scale(axis, options));
      };
      all[i] = {next(0), next(1), next(2)};
    }
    return all;
  }

  /// Each axis's weight may be off by 1/256, and so may the products of those that the GPU rounds.
  double tolerance(const TextureObjectOptions& options) const {
    const bool blends = options.filter_mode == FilterModeType::linear;
    return blends ? 2.0 * static_cast<double>(shape.rank()) / 256 : 0;
  }

  double scale(std::size_t axis, const TextureObjectOptions& options) const {
    return options.normalized_coords ? static_cast<double>(extents[axis]) : 1;
  }

  ArrayShape shape;
  std::array<std::int64_t, 3> extents;
  std::vector<float> values;
};

struct Sampler : Texels {
  /// Four channels for each point.
  template <class T = float>
  std::vector<T> sample(const TextureObject& from, Lookup how,
                        const std::vector<Point>& points) const {
    const auto out = zeros<T>(4 * points.size());
    const auto sampler =
        must(library.kernel(std::is_same_v<T, float> ? "sample_floats" : "sample_integers"));
    must(sampler.launch(stream, {.grid = points.size()}, from, how, buffer(points), out));
    return read(out);
  }

  /// Whether the first channel at each point is within `tolerance` of `expected(point)`.
  template <class Expected>
  Verdict matches(const TextureObject& from, Lookup how, const std::vector<Point>& points,
                  double tolerance, const Expected& expected) const {
    const std::vector<float> found = sample(from, how, points);
    for (std::size_t i = 0; i < points.size(); ++i) {
      const auto [x, y, z] = points[i];
      if (std::abs(found[4 * i] - expected(points[i])) <= tolerance) continue;
      return {false, "at (" + std::to_string(x) + ", " + std::to_string(y) + ", " +
                         std::to_string(z) + ") it is " + std::to_string(found[4 * i]) + ", not " +
                         std::to_string(expected(points[i]))};
    }
    return {true, "all match"};
  }

  Verdict shows(const TextureObject& from, const Picture& picture,
                const TextureObjectOptions& options) const {
    return matches(from, static_cast<Lookup>(picture.shape.rank() - 1), picture.points(options),
                   picture.tolerance(options),
                   [&](const Point& point) { return picture.sample(point, options); });
  }

  /// The channels of the only element of an array.
  template <class Read, class Stored>
  std::vector<Read> channels(ArrayFormatType format, const std::vector<Stored>& stored,
                             const TextureObjectOptions& options = {}) const {
    const auto image = array({{1, 1}, format, static_cast<int>(stored.size())}, stored);
    auto found = sample<Read>(must(TextureObject::from_opaque_array(image, options)), Lookup::plane,
                              {{0.5F, 0.5F}});
    found.resize(stored.size());
    return found;
  }
};

/// Each filter with each addressing mode that the coordinates allow.
std::vector<TextureObjectOptions> sampling_modes(bool normalized) {
  using enum AddressModeType;
  std::vector<AddressModes> modes{clamp, border};
  if (normalized) modes.insert(modes.end(), {wrap, mirror, {mirror, clamp, wrap}});
  std::vector<TextureObjectOptions> all;
  for (const AddressModes& mode : modes) {
    for (const FilterModeType filter : {FilterModeType::point, FilterModeType::linear}) {
      all.push_back({.address_mode = mode,
                     .filter_mode = filter,
                     .normalized_coords = normalized,
                     .border_color = {0.75F, 0.75F, 0.75F, 0.75F}});
    }
  }
  return all;
}

std::string mode_text(const TextureObjectOptions& options) {
  std::string text = options.filter_mode == FilterModeType::linear ? "linear" : "point";
  if (options.normalized_coords) text += ", normalized";
  for (const AddressModeType mode : options.address_mode.axes) {
    text += ", mode " + std::to_string(static_cast<int>(mode));
  }
  return text;
}

void check_near(const std::vector<float>& found, const std::vector<double>& expected,
                double tolerance) {
  for (std::size_t i = 0; i < expected.size(); ++i) {
    INFO("channel ", i, " is ", found.at(i), ", and should be ", expected[i]);
    CHECK(std::abs(found.at(i) - expected[i]) <= tolerance);
  }
}

}  // namespace

TEST_SUITE("texture") {
  TEST_CASE_FIXTURE(Sampler, "arrays of each rank are filtered and addressed as on the CPU") {
    GPU_ONLY();
    // Normalized coordinates are exact only for powers of two.
    for (const bool normalized : {false, true}) {
      for (const ArrayShape& shape : normalized
                                         ? std::vector<ArrayShape>{{16}, {8, 4}, {4, 8, 2}}
                                         : std::vector<ArrayShape>{{13}, {7, 5}, {3, 6, 5}}) {
        const Picture picture(shape);
        const auto image = array({shape}, picture.values);
        for (const TextureObjectOptions& options : sampling_modes(normalized)) {
          INFO("rank ", shape.rank(), ", ", mode_text(options));
          CHECK(shows(must(TextureObject::from_opaque_array(image, options)), picture, options));
        }
      }
    }
  }

  TEST_CASE_FIXTURE(Sampler, "pitched memory is filtered and addressed as on the CPU") {
    GPU_ONLY();
    constexpr int pitch = 64;
    const Picture picture(ArrayShape{8, 4});
    std::vector<float> padded(std::size_t{4} * pitch, 100);
    for (std::size_t i = 0; i < 32; ++i) padded[i / 8 * pitch + i % 8] = picture.values[i];
    const auto view = must(StridedView<float>::create(aligned(padded), {4, 8}, {pitch, 1}));
    for (const bool normalized : {false, true}) {
      for (const TextureObjectOptions& options : sampling_modes(normalized)) {
        INFO(mode_text(options));
        CHECK(shows(must(TextureObject::from_pitch2d(view, ArrayFormatType::float32, 1, options)),
                    picture, options));
      }
    }
  }

  TEST_CASE_FIXTURE(Sampler, "linear memory is fetched by index, and later writes show") {
    GPU_ONLY();
    const auto memory = aligned(counting<float>(12));
    const auto fours = must(TextureObject::from_linear(memory, ArrayFormatType::float32, 4));
    CHECK(sample(fours, Lookup::index, {{0}, {1}, {2}}) == counting<float>(12));
    must(memory.copy_from(stream, counting<float>(12, 50)));
    CHECK(sample(fours, Lookup::index, {{2}}) == counting<float>(4, 58));

    const auto bytes = must(TextureObject::from_linear(aligned(counting<std::uint8_t>(8, 200)),
                                                       ArrayFormatType::uint8, 4));
    CHECK(sample<int>(bytes, Lookup::index, {{0}, {1}}) == counting<int>(8, 200));
  }

  TEST_CASE_FIXTURE(Sampler, "each format is read as its elements, or normalized") {
    GPU_ONLY();
    using enum ArrayFormatType;
    const std::vector<std::uint8_t> bytes{0, 51, 128, 255};
    const std::vector<std::int8_t> signed_bytes{-127, -64, 0, 127};
    const std::vector<std::uint16_t> shorts{13107, 65535};
    const std::vector<std::int16_t> signed_shorts{-32767, 16384};
    CHECK(channels<int>(uint8, bytes) == std::vector{0, 51, 128, 255});
    CHECK(channels<int>(int8, signed_bytes) == std::vector{-127, -64, 0, 127});
    CHECK(channels<int>(uint16, shorts) == std::vector{13107, 65535});
    CHECK(channels<int>(int16, signed_shorts) == std::vector{-32767, 16384});
    CHECK(channels<int>(uint32, std::vector{123456789U}) == std::vector{123456789});
    CHECK(channels<int>(int32, std::vector{-7, 1 << 30}) == std::vector{-7, 1 << 30});
    CHECK(channels<float>(float16, std::vector<std::uint16_t>{0x3800, 0xc000}) ==
          std::vector{0.5F, -2.0F});
    CHECK(channels<float>(float32, std::vector{1.5F, -3e9F}) == std::vector{1.5F, -3e9F});

    // A quarter of the step between two values of 8 bits, and a few of those of 16.
    TextureObjectOptions options{.read_mode = ReadModeType::normalized_float};
    check_near(channels<float>(uint8, bytes, options), {0, 0.2, 128.0 / 255, 1}, 1e-3);
    check_near(channels<float>(int8, signed_bytes, options), {-1, -64.0 / 127, 0, 1}, 2e-3);
    check_near(channels<float>(uint16, shorts, options), {0.2, 1}, 1e-4);
    check_near(channels<float>(int16, signed_shorts, options), {-1, 16384.0 / 32767}, 1e-4);
    options.srgb = true;  // ((v / 255 + 0.055) / 1.055) ^ 2.4, which the GPU has a table for.
    check_near(channels<float>(uint8, bytes, options), {0, 0.0331, 0.2159, 1}, 1e-2);
  }

  TEST_CASE_FIXTURE(Sampler, "normalized integers can be filtered") {
    GPU_ONLY();
    Picture picture(ArrayShape{7, 5});
    std::vector<std::uint8_t> bytes;
    for (float& value : picture.values) {
      bytes.push_back(static_cast<std::uint8_t>(value * 256));
      value = static_cast<float>(bytes.back()) / 255;
    }
    const TextureObjectOptions options{.filter_mode = FilterModeType::linear,
                                       .read_mode = ReadModeType::normalized_float};
    const auto image = array({picture.shape, ArrayFormatType::uint8}, bytes);
    CHECK(shows(must(TextureObject::from_opaque_array(image, options)), picture, options));
  }

  TEST_CASE_FIXTURE(Sampler, "a mipmap is read at a level, between two, and within its clamps") {
    GPU_ONLY();
    const auto mipmap = must(MipmappedArray::create(device, {.shape = {16, 8}, .num_levels = 3}));
    std::vector<Picture> levels;
    for (int level = 0; level < 3; ++level) {
      const auto image = must(mipmap.get_level(level));
      must(image.copy_from(stream, levels.emplace_back(image.shape(), 10 + level).values));
    }
    TextureObjectOptions options{.normalized_coords = true,
                                 .disable_trilinear_optimization = true,
                                 .max_mipmap_level_clamp = 2};
    // A point that is on no border between the elements of level 0 is on none of a later level's.
    const auto reads = [&](float asked, int lower, int upper) {
      std::vector<Point> points = levels[0].points(options);
      for (Point& point : points) point.z = asked;
      return matches(
          must(TextureObject::from_mipmapped_array(mipmap, options)), Lookup::level, points,
          lower == upper ? 0 : 4.0 / 256, [&](const Point& point) {
            return (levels[lower].sample(point, options) + levels[upper].sample(point, options)) /
                   2;
          });
    };
    for (int level = 0; level < 3; ++level) CHECK(reads(static_cast<float>(level), level, level));
    options.min_mipmap_level_clamp = options.max_mipmap_level_clamp = 1;
    CHECK(reads(0, 1, 1));
    CHECK(reads(2, 1, 1));
    options.min_mipmap_level_clamp = 0;
    options.mipmap_filter_mode = FilterModeType::linear;
    CHECK(reads(0.5F, 0, 1));

    const auto last = must(TextureObject::from_opaque_array(must(mipmap.get_level(2))));
    CHECK(shows(last, levels[2], {}));
  }

  TEST_CASE_FIXTURE(Sampler, "surfaces of each rank and of a level are read and written") {
    GPU_ONLY();
    constexpr auto words = ArrayFormatType::uint32;
    const auto mipmap = must(MipmappedArray::create(device, {{10, 6}, words, 1, 2, true}));
    std::vector images{must(mipmap.get_level(1))};
    for (const ArrayShape& shape : {ArrayShape{37}, ArrayShape{9, 7}, ArrayShape{5, 4, 3}}) {
      images.push_back(must(OpaqueArray::create(device, {shape, words, 1, true})));
    }
    for (const OpaqueArray& image : images) {
      const ArrayShape& shape = image.shape();
      const std::size_t count = image.size_bytes() / sizeof(unsigned);
      must(image.copy_from(stream, std::vector<unsigned>(count, 1000)));
      must(must(library.kernel("add_indices"))
               .launch(stream, {.grid = {shape.width(), shape.height(), shape.depth()}},
                       must(SurfaceObject::from_opaque_array(image)),
                       static_cast<int>(shape.rank())));
      CHECK(contents(image) == counting(count, 1000U));
    }
  }
}
