// Making texture and surface objects.
#include <safecu/texture/surface_object.hpp>

#include "texture/opaque_backing.hpp"
#include "texture/sampling.hpp"
#include "texture/storage.hpp"
#include "view/geometry.hpp"

namespace safecu {
namespace detail {
namespace {

/// Runs `create(CUtexObject*)` in the context of `storage`, which is alive.
template <class Create>
Result<ObjectState> create_object(Reached::Kind kind, Bytes storage, Create create,
                                  CUresult (*destroy)(CUtexObject)) {
  CUtexObject native = 0;
  Bytes object = SAFECU_TRY(create_opaque(
      storage.allocation->context(), native, [&] { return create(&native); }, destroy, 0,
      hold(*storage.allocation)));
  return ObjectState{
      native,
      {Reached{std::move(object), false, kind},
       Reached{std::move(storage), kind == Reached::Kind::surface, Reached::Kind::storage}}};
}

Result<TextureObject> create_texture(const Bytes& storage, const CUDA_RESOURCE_DESC& resource,
                                     std::size_t rank, const ElementFormat& element,
                                     const TextureObjectOptions& options) {
  const auto sampling = SAFECU_TRY(native_sampling(options, resource.resType, rank, element));
  const auto create = [&](CUtexObject* native) {
    return api().TexObjectCreate(native, &resource, &sampling, nullptr);
  };
  return Access::make<TextureObject>(
      SAFECU_TRY(create_object(Reached::Kind::texture, storage, create, api().TexObjectDestroy)));
}

/// The elements that a texture sees in ordinary memory.
Result<ElementFormat> elements_in(const Bytes& memory, StoredType type, ArrayFormatType format,
                                  int num_channels) {
  SAFECU_TRY(state_of(memory));
  SAFECU_TRY(may_call_driver());
  const ElementFormat element = SAFECU_TRY(ElementFormat::create(format, num_channels));
  SAFECU_TRY(element.check_stored_as(type));
  return element;
}

}  // namespace
}  // namespace detail

using namespace detail;

Result<TextureObject> TextureObject::from_opaque_array(const OpaqueArray& array,
                                                       const TextureObjectOptions& options) {
  const auto make = [&]() -> Result<TextureObject> {
    const ArrayState& state = Access::state(array);
    return create_texture(state.reached[0].bytes, SAFECU_TRY(array_resource(state)),
                          state.options.shape.rank(), ElementFormat::of(state.options), options);
  };
  return during(make(), "a texture of an array");
}

Result<TextureObject> TextureObject::from_mipmapped_array(const MipmappedArray& mipmap,
                                                          const TextureObjectOptions& options) {
  const auto make = [&]() -> Result<TextureObject> {
    const MipmapState& state = Access::state(mipmap);
    return create_texture(state.reached[0].bytes, SAFECU_TRY(mipmap_resource(state)),
                          state.first_level.shape.rank(), ElementFormat::of(state.first_level),
                          options);
  };
  return during(make(), "a texture of a mipmap");
}

Result<TextureObject> TextureObject::from_bytes(const Bytes& memory, StoredType type,
                                                ArrayFormatType format, int num_channels,
                                                const TextureObjectOptions& options) {
  const auto make = [&]() -> Result<TextureObject> {
    const ElementFormat element = SAFECU_TRY(elements_in(memory, type, format, num_channels));
    return create_texture(memory, SAFECU_TRY(linear_resource(memory, element)), 1, element,
                          options);
  };
  return during(make(), "a texture of linear memory", name_of(memory.allocation, " in buffer "));
}

Result<TextureObject> TextureObject::from_rows(const Strided& view, StoredType type,
                                               ArrayFormatType format, int num_channels,
                                               const TextureObjectOptions& options) {
  const auto make = [&]() -> Result<TextureObject> {
    const ElementFormat element = SAFECU_TRY(elements_in(view.bytes, type, format, num_channels));
    return create_texture(view.bytes, SAFECU_TRY(pitched_resource(view, element)), 2, element,
                          options);
  };
  return during(
      make(), "a texture of a view of shape ", [&] { return to_text(view.shape); },
      name_of(view.bytes.allocation, " in buffer "));
}

Result<SurfaceObject> SurfaceObject::from_opaque_array(const OpaqueArray& array) {
  const auto make = [&]() -> Result<SurfaceObject> {
    const ArrayState& state = Access::state(array);
    const CUDA_RESOURCE_DESC resource = SAFECU_TRY(array_resource(state));
    if (!array.is_surface_load_store()) {
      return fail(Errc::invalid_argument, "it was created without is_surface_load_store");
    }
    const auto create = [&](CUsurfObject* native) {
      return api().SurfObjectCreate(native, &resource);
    };
    return SurfaceObject(SAFECU_TRY(create_object(Reached::Kind::surface, state.reached[0].bytes,
                                                  create, api().SurfObjectDestroy)));
  };
  return during(make(), "a surface of an array");
}

}  // namespace safecu
