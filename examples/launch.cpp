// Launches one kernel in the three ways: through a view, with a signature, and with arguments put
// together at run time. Then shows what a wrong argument and a dropped library give.
//
//     launch launch_kernels.fatbin
#include <iostream>
#include <safecu/safecu.hpp>
#include <utility>
#include <vector>

namespace cu = safecu;

namespace {

constexpr int n = 1000;

cu::Result<bool> run(const char* path) {
  const auto device = SAFECU_TRY(cu::Device::open(0));
  const auto stream = SAFECU_TRY(cu::Stream::create(device));
  auto library = SAFECU_TRY(cu::Library::load_file(device, path));
  const auto values = SAFECU_TRY(cu::Buffer<float>::allocate(stream, n));
  SAFECU_TRY(values.fill(stream, 1.0F));

  const cu::LibraryKernel view = SAFECU_TRY(library.kernel("multiply<float>"));
  const cu::LaunchConfig config{.grid = (n + 255) / 256, .block = 256};
  SAFECU_TRY(view.launch(stream, config, values, n, 2.0F));

  const auto wrong = view.launch(stream, config, values, n, 2);
  if (wrong || wrong.error().code() != cu::Errc::argument_mismatch) return false;
  std::cout << wrong.error().message() << '\n';

  {
    const auto typed = SAFECU_TRY(library.kernel<void(float*, int, float)>("multiply<float>"));
    SAFECU_TRY(typed.launch(stream, config, values, short{n}, 3.0F));  // The short is widened.
  }

  cu::ArgumentPack pack;
  pack.add(values).add(n).add(7.0F);
  SAFECU_TRY(view.launch(stream, config, pack));

  const auto calls = SAFECU_TRY(library.global<unsigned>("calls"));
  const cu::KernelAttributes attributes = view.attributes();
  std::cout << SAFECU_TRY(attributes.num_regs(device)) << " registers\n";

  {
    const auto dropped = std::move(library);  // The queued launches still run.
  }
  const auto late = attributes.num_regs(device);
  if (late || late.error().code() != cu::Errc::expired) return false;
  std::cout << late.error().message() << '\n';

  return SAFECU_TRY(values.to_vector(stream)) == std::vector(n, 42.0F) &&
         SAFECU_TRY(calls.to_vector(stream)).front() == 3;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: launch launch_kernels.fatbin\n";
    return 2;
  }
  cu::set_drop_error_hook([](const cu::Status& error) { std::cerr << error.message() << '\n'; });
  const auto right = run(argv[1]);
  if (!right) std::cerr << right.error().message() << '\n';
  return right.value_or(false) ? 0 : 1;
}
