// The operations on arrays, textures and surfaces. They use only streams that are not capturing.
#include "support/fixture.hpp"
#include "trust/world.hpp"

namespace trust {

using namespace safecu;
using test::must;

namespace {

constexpr auto texel_format = ArrayFormatType::uint32;

}  // namespace

/// The test driver takes each array, mipmap and object for one allocation of device memory.
std::shared_ptr<Cell> World::new_texel(const OpaqueArray& array) {
  auto cell = std::make_shared<Cell>(Cell{.value = any_word(), .on_device = device_cells_});
  const std::size_t lane = running_lane();
  before_writing(lane, *cell);
  must(array.copy_from(lanes_[lane].stream, std::array{cell->value}));
  return cell;
}

void World::create_array() {
  const std::size_t kind = below(4);
  if (kind == 0 || mipmaps_.empty()) {
    auto mipmap = must(MipmappedArray::create(device_, {{1, 1}, texel_format, 1, 1, true}));
    auto cell = new_texel(must(mipmap.get_level(0)));
    return put(mipmaps_, slots, {std::move(mipmap), std::move(cell)});
  }
  if (kind == 1) {
    const auto& mipmap = pick(mipmaps_);
    auto level = mipmap.handle.get_level(0);
    if (!agrees(level, Refusals().when(!mipmap.model, Errc::expired))) return;
    return put(arrays_, slots, {std::move(*level), mipmap.model});
  }
  auto array = must(OpaqueArray::create(device_, {{1, 1}, texel_format, 1, true}));
  auto cell = new_texel(array);
  put(arrays_, slots, {std::move(array), std::move(cell)});
}

void World::create_object() {
  const auto add = [&]<class Handle>(std::vector<Entry<Handle, TexelObject>>& all,
                                     Result<Handle> made, const std::shared_ptr<Cell>& storage,
                                     bool is_linear = false) {
    if (!agrees(made, Refusals().when(!storage, Errc::expired))) return;
    put(all, slots,
        {std::move(*made),
         std::make_shared<TexelObject>(TexelObject{storage, device_cells_, is_linear})});
  };
  const std::size_t kind = below(5);
  const auto& array = pick_live(arrays_);
  if (kind < 2) return add(surfaces_, SurfaceObject::from_opaque_array(array.handle), array.model);
  if (kind == 2) return add(textures_, TextureObject::from_opaque_array(array.handle), array.model);
  if (kind == 3) {
    const auto& mipmap = pick_live(mipmaps_);
    return add(textures_,
               TextureObject::from_mipmapped_array(mipmap.handle, {.normalized_coords = true}),
               mipmap.model);
  }
  const Memory& memory = pick_live(memory_);
  const std::size_t alignment = must(device_.properties().texture_alignment());
  const auto* buffer = std::get_if<Buffer<unsigned>>(&memory.handle);
  if (buffer == nullptr || buffer->native_handle() % alignment != 0) return;
  add(textures_, TextureObject::from_linear(*buffer, texel_format, 1), memory.model, true);
}

void World::copy_array() {
  const std::size_t lane = running_lane();
  const auto& array = pick_live(arrays_);
  const Memory& memory = pick_live(memory_);
  const bool to_array = below(2) == 0;
  const Action copy{.kind = Action::copy,
                    .target = to_array ? array.model : memory.model,
                    .source = to_array ? memory.model : array.model};
  order(lane, copy);
  const Stream& stream = lanes_[lane].stream;
  const auto result = to_array ? array.handle.copy_from(stream, slice_of(memory))
                               : array.handle.copy_to(stream, slice_of(memory));
  if (agrees(result, Refusals().when(!copy.target || !copy.source, Errc::expired))) apply(copy);
}

/// Folds a texture's word into a checksum, directly or in a graph that is dropped at once.
void World::read_texture() {
  const std::size_t lane = running_lane();
  const auto& texture = pick_live(textures_);
  const Memory& sum = checksums_[lane];
  const Action fold{.target = sum.model,
                    .source = texture.model ? texture.model->storage : nullptr};
  order(lane, fold);
  const auto kernel = must(texture_library_.kernel(
      texture.model && texture.model->is_linear ? "step_fetched" : "step_texel"));
  const Stream& stream = lanes_[lane].stream;
  const auto in_graph = [&]() -> Result<void> {
    Graph graph = must(Graph::create(device_));
    const GraphNode node = must(kernel.add_to_graph(graph, {}, {}, slice_of(sum), CUtexObject{}));
    ExecutableGraph executable = must(graph.instantiate());
    SAFECU_TRY(executable.set_arg(node, 1, texture.handle));
    return executable.launch(stream);
  };
  const auto result =
      below(4) == 0 ? in_graph() : kernel.launch(stream, {}, slice_of(sum), texture.handle);
  if (!agrees(result, Refusals().when(!texture.model, Errc::expired))) return;
  sum.model->value = kernels::step(sum.model->value, fold.source->value);
  ++totals_.texture_reads;
}

void World::write_surface() {
  const std::size_t lane = running_lane();
  const auto& surface = pick_live(surfaces_);
  const Action fill{.kind = Action::fill,
                    .target = surface.model ? surface.model->storage : nullptr,
                    .value = any_word()};
  order(lane, fill);
  const auto result = must(texture_library_.kernel("write_texel"))
                          .launch(lanes_[lane].stream, {}, surface.handle, fill.value);
  if (agrees(result, Refusals().when(!surface.model, Errc::expired))) apply(fill);
}

void World::shuffle_textures() {
  const std::size_t kind = below(4);
  if (kind == 0) return move_or_drop(mipmaps_);
  if (kind == 1) return move_or_drop(arrays_);
  if (kind == 2) return move_or_drop(textures_);
  move_or_drop(surfaces_);
}

}  // namespace trust
