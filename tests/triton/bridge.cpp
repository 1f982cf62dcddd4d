// A C interface over safecu for triton_test.py, such as a JIT launcher would have. Each function
// returns null, or the message of its failure, which lasts until the next call.
#include <cstdint>
#include <safecu/safecu.hpp>

namespace cu = safecu;

struct Loaded {
  cu::Device device;
  cu::Kernel<> kernel;
};

struct Argument {
  enum class Kind : std::int64_t { address, int32, null };
  Kind kind;
  std::int64_t value;
};

namespace {

template <class Call>
const char* message_of(const Call& call) {
  static std::string message;
  const cu::Result<void> result = call();
  if (result) return nullptr;
  message = result.error().message();
  return message.c_str();
}

cu::ArgumentPack pack(std::span<const Argument> arguments) {
  cu::ArgumentPack packed;
  for (const Argument& argument : arguments) {
    if (argument.kind == Argument::Kind::address) {
      packed.add(cu::unsafe::pointer(static_cast<CUdeviceptr>(argument.value)));
    } else if (argument.kind == Argument::Kind::int32) {
      packed.add(static_cast<std::int32_t>(argument.value));
    } else {
      packed.add(nullptr);
    }
  }
  return packed;
}

}  // namespace

extern "C" {

const char* bridge_load(int ordinal, const std::byte* cubin, std::size_t size, const char* name,
                        Loaded** loaded, std::size_t* parameter_count) {
  return message_of([&]() -> cu::Result<void> {
    const auto device = SAFECU_TRY(cu::Device::open(ordinal));
    const auto library = SAFECU_TRY(cu::Library::load_data(device, {cubin, size}));
    const auto kernel = SAFECU_TRY(library.kernel<>(name));
    *parameter_count = SAFECU_TRY(kernel.params()).size();
    *loaded = new Loaded{device, kernel};
    return {};
  });
}

const char* bridge_launch(const Loaded* loaded, CUstream native_stream, int grid_x, int grid_y,
                          int threads, std::size_t shared_bytes, const Argument* arguments,
                          std::size_t count) {
  return message_of([&]() -> cu::Result<void> {
    const auto stream = SAFECU_TRY(cu::unsafe::borrow_stream(loaded->device, native_stream));
    return loaded->kernel.launch(
        stream, {.grid = {grid_x, grid_y}, .block = threads, .shared_bytes = shared_bytes},
        pack({arguments, count}));
  });
}

const char* bridge_drop(Loaded* loaded) {
  delete loaded;
  return message_of([] { return cu::collect(); });
}

}  // extern "C"
