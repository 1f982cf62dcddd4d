#include <safecu/view/dlpack.hpp>

#include "support/latch.hpp"
#include "view/matrix.hpp"

#ifdef DLPACK_MAJOR_VERSION
#define TENSOR_TYPES DLManagedTensor, DLManagedTensorVersioned
#else
#define TENSOR_TYPES DLManagedTensor
#endif

namespace view_test {
namespace {

/// As another framework would give it: columns 2 to 5 of the matrix's first three rows.
template <class Managed>
struct Foreign {
  explicit Foreign(const Matrix& rig) {
    tensor.dl_tensor = {rig.numbers.data(), {kDLCUDA, 0},     2, {kDLFloat, 32, 1}, shape.data(),
                        strides.data(),     2 * sizeof(float)};
    tensor.manager_ctx = this;
    tensor.deleter = [](Managed* self) { ++static_cast<Foreign*>(self->manager_ctx)->deleted; };
    if constexpr (!std::is_same_v<Managed, DLManagedTensor>) tensor.version = {1, 99};
  }

  std::array<std::int64_t, 2> shape{3, 4};
  std::array<std::int64_t, 2> strides{Matrix::columns, 1};
  Managed tensor{};
  int deleted = 0;
};

}  // namespace

TEST_SUITE("view") {
  TEST_CASE_TEMPLATE("an exported tensor outlives the consumer's work", Managed, TENSOR_TYPES) {
    Matrix rig;
    const Stream consumer = rig.new_stream();
    const auto copy = rig.zeros<float>(Matrix::size);
    auto tensor = must(to_dlpack<Managed>(rig.stream, must(rig.matrix.slice(1, 0, 4)), consumer));
    const DLTensor seen = tensor->dl_tensor;
    CHECK(seen.data == rig.numbers.data());
    CHECK((seen.device.device_type == kDLCUDA && seen.device.device_id == 0));
    CHECK((seen.dtype.code == kDLFloat && seen.dtype.bits == 32 && seen.dtype.lanes == 1));
    CHECK(Dims(std::span<const std::int64_t>(seen.shape, seen.ndim)) == Dims(Matrix::rows, 4));
    CHECK(Dims(std::span<const std::int64_t>(seen.strides, seen.ndim)) == rig.matrix.strides());
    const CUstream theirs = consumer.native_handle();
    must(rig.device.sync());  // From here on, safecu sees none of the consumer's work.
    {
      const RawContext context;
      const Latch latch(theirs);
      must(raw().MemcpyAsync(copy.native_handle(), reinterpret_cast<CUdeviceptr>(seen.data),
                             4 * sizeof(float), theirs));
      drop(rig.matrix);
      drop(rig.numbers);
      tensor.reset();
      must(must(Buffer<float>::allocate(rig.stream, Matrix::size)).fill(rig.stream, -1));
      must(rig.stream.sync());
    }
    CHECK(must(copy.to_vector(consumer))[3] == 4);
  }

  TEST_CASE_TEMPLATE("a consumer waits for the producer", Managed, TENSOR_TYPES) {
    const Matrix rig;
    const Stream consumer = rig.new_stream();
    must(rig.numbers.fill(rig.stream, 1));
    Latch latch(rig.stream.native_handle());
    must(rig.numbers.fill(rig.stream, 2));
    auto tensor = must(to_dlpack<Managed>(rig.stream, rig.matrix, consumer));
    CHECK_FALSE(must(consumer.is_done()));
    latch.open();
    const auto back = must(unsafe::from_dlpack<float>(rig.device, tensor.release()));
    CHECK(must(back.memory().to_vector(consumer)).back() == 2);

    const auto pinned = must(PinnedBuffer<bool>::allocate(rig.device, 2));
    must(pinned.fill(rig.stream, true));
    const auto on_host = must(to_dlpack<Managed>(rig.stream, view_of<bool>(pinned, {2}), consumer));
    CHECK(on_host->dl_tensor.device.device_type == kDLCUDAHost);
    CHECK(pinned.span()[1]);
    CHECK(must(to_dlpack<Managed>(consumer, must(back.slice(0, 0, 0)), consumer))->dl_tensor.data ==
          nullptr);
    const auto capture = must(GraphCapture::begin(consumer));
    CHECK(fails_with(to_dlpack<Managed>(rig.stream, back, consumer), Errc::invalid_state));
  }

  TEST_CASE_TEMPLATE("a tensor that is taken is deleted after its work", Managed, TENSOR_TYPES) {
    const Matrix rig;
    Foreign<Managed> foreign(rig);
    const auto packed = rig.zeros<float>(12);
    {
      const Latch latch(rig.stream.native_handle());
      must(view_of(packed, {3, 4})
               .copy_from(rig.stream,
                          must(unsafe::from_dlpack<const float>(rig.device, &foreign.tensor))));
      must(rig.new_stream().sync());
      CHECK(foreign.deleted == 0);
    }
    must(collect());
    CHECK(foreign.deleted == 1);
    CHECK(rig.read(packed)[11] == Matrix::at(2, 5));

    foreign.tensor.dl_tensor.strides = nullptr;
    foreign.tensor.deleter = nullptr;
    CHECK(must(unsafe::from_dlpack<float>(rig.device, &foreign.tensor)).strides() == Dims(4, 1));
    must(collect());
  }

  TEST_CASE_TEMPLATE("a tensor that is refused stays the caller's", Managed, TENSOR_TYPES) {
    const Matrix rig;
    const auto refused = [&](auto spoil, Errc code, const char* phrase) {
      Foreign<Managed> foreign(rig);
      spoil(foreign.tensor, foreign.tensor.dl_tensor);
      const auto taken = unsafe::from_dlpack<float>(rig.device, &foreign.tensor);
      must(collect());
      CHECK(fails_with(taken, code, phrase));
      CHECK(foreign.deleted == 0);
    };
    refused([](auto&, DLTensor& t) { t.dtype.bits = 16; }, Errc::argument_mismatch, "16 bits");
    refused([](auto&, DLTensor& t) { t.device.device_id = 1; }, Errc::invalid_argument, "device 1");
    refused([](auto&, DLTensor& t) { t.device.device_type = kDLROCM; }, Errc::not_supported, "10");
    refused([](auto&, DLTensor& t) { t.ndim = -1; }, Errc::invalid_argument, "no shape");
    refused([](auto&, DLTensor& t) { t.shape[0] = 1 << 24; }, Errc::out_of_range, "(16777216, 4)");
    refused([](auto&, DLTensor& t) { t.strides[1] = -1; }, Errc::out_of_range, "negative stride");
    refused([](auto&, DLTensor& t) { t.byte_offset = 1; }, Errc::invalid_argument, "align");
    std::vector<float> ordinary(Matrix::size);
    refused([&](auto&, DLTensor& t) { t.data = ordinary.data(); }, Errc::not_found, "");
    CHECK(fails_with(unsafe::from_dlpack<float>(rig.device, static_cast<Managed*>(nullptr)),
                     Errc::invalid_argument));
    if constexpr (!std::is_same_v<Managed, DLManagedTensor>) {
      refused([](auto& m, DLTensor&) { m.version.major = 2; }, Errc::not_supported, "version is 2");
      refused([](auto& m, DLTensor&) { m.flags = 1; }, Errc::invalid_argument, "read-only");
      CHECK(must(to_dlpack<Managed>(rig.stream, rig.matrix.as_const(), rig.stream))->flags == 1);
    }
  }
}

}  // namespace view_test
