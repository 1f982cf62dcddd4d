// Runs a kernel that the build has embedded, on a table whose size only the embedded image knows.
#include <algorithm>
#include <iostream>
#include <safecu/safecu.hpp>

#include "kernels.fatbin.h"

namespace cu = safecu;

namespace {

cu::Result<void> run() {
  const auto device = SAFECU_TRY(cu::Device::open(0));
  const auto image = std::as_bytes(std::span(kernels_fatbin));
  const auto library = SAFECU_TRY(cu::Library::load_data(device, image));
  const auto add = SAFECU_TRY(library.kernel("add_constant"));
  const auto table = SAFECU_TRY(library.global<float>("table"));

  const auto stream = SAFECU_TRY(cu::Stream::create(device));
  const int n = static_cast<int>(table.size());
  SAFECU_TRY(table.fill(stream, 1.0F));
  SAFECU_TRY(add.launch(stream, cu::LaunchConfig::for_elements(n), table, n, 41.0F));
  std::cout << std::ranges::count(SAFECU_TRY(table.to_vector(stream)), 42.0F) << " values of 42\n";
  return {};
}

}  // namespace

int main() {
  const auto done = run();
  if (!done) std::cerr << done.error().message() << '\n';
  return done ? 0 : 1;
}
