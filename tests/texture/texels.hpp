// The kernels of textures.cu, and arrays with known contents.
#pragma once

#include "kernels/textures.hpp"
#include "support/fixture.hpp"

namespace test {

struct Texels : Rig {
  using Rig::Rig;

  /// An array whose contents are in place on return.
  template <class T>
  safecu::OpaqueArray array(const safecu::OpaqueArrayOptions& options,
                            const std::vector<T>& values) const {
    auto made = must(safecu::OpaqueArray::create(device, options));
    must(made.copy_from(stream, values));
    return made;
  }

  /// An array of one word, which the step kernels can read and `write_texel` can write.
  safecu::OpaqueArray texel(unsigned value) const {
    return array({{1, 1}, safecu::ArrayFormatType::uint32, 1, true}, std::vector{value});
  }

  /// The only owner of such an array.
  safecu::TextureObject texture(unsigned value) const {
    return must(safecu::TextureObject::from_opaque_array(texel(value)));
  }

  template <class T = unsigned>
  std::vector<T> contents(const safecu::OpaqueArray& of) const {
    std::vector<T> values(of.size_bytes() / sizeof(T));
    must(of.copy_to(stream, values));
    return values;
  }

  /// Pool memory that starts where a texture can.
  template <class T>
  safecu::BufferSlice<T> aligned(const std::vector<T>& values) const {
    const std::size_t alignment = must(device.properties().texture_alignment());
    const auto whole = zeros<T>(values.size() + alignment / sizeof(T));
    const std::size_t skipped = (alignment - whole.native_handle() % alignment) % alignment;
    auto part = must(whole.slice(skipped / sizeof(T), values.size()));
    must(part.copy_from(stream, values));
    return part;
  }

  safecu::Library library = load("textures.fatbin");
  safecu::LibraryKernel step_texel = must(library.kernel("step_texel"));
  safecu::LibraryKernel step_fetched = must(library.kernel("step_fetched"));
  safecu::LibraryKernel step_material = must(library.kernel("step_material"));
  safecu::LibraryKernel write_texel = must(library.kernel("write_texel"));
  safecu::Buffer<unsigned> state = zeros();
};

/// What the step kernels make of zero.
constexpr unsigned after_steps(std::initializer_list<unsigned> values) {
  unsigned state = 0;
  for (const unsigned value : values) state = kernels::step(state, value);
  return state;
}

/// `count` numbers from `first` on.
template <class T>
std::vector<T> counting(std::size_t count, T first = 0) {
  std::vector<T> values(count);
  for (T& value : values) value = first++;
  return values;
}

}  // namespace test
