// One process fills weights, and a second one reads them without a copy.
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <iostream>
#include <safecu/safecu.hpp>

namespace cu = safecu;

namespace {

constexpr std::size_t count = 1 << 20;

cu::Result<bool> share(int socket) {
  const auto device = SAFECU_TRY(cu::Device::open(0));
  const auto stream = SAFECU_TRY(cu::Stream::create(device));

  auto weights =
      SAFECU_TRY(cu::VirtualBuffer<float>::reserve(device, count, {.ipc_enabled = true}));
  SAFECU_TRY(weights.resize(count));
  SAFECU_TRY(weights.fill(stream, 0.5F));
  SAFECU_TRY(stream.sync());

  const auto descriptor = SAFECU_TRY(weights.as_const().ipc_descriptor());
  SAFECU_TRY(descriptor.send(socket));
  return true;
}

cu::Result<bool> use(int socket) {
  const auto device = SAFECU_TRY(cu::Device::open(0));
  const auto stream = SAFECU_TRY(cu::Stream::create(device));

  const auto descriptor = SAFECU_TRY(cu::IpcDescriptor::receive(socket));
  const auto weights =
      SAFECU_TRY(cu::BufferSlice<const float>::from_ipc_descriptor(device, descriptor));

  std::cout << "The second process has " << weights.size() << " weights\n";
  return SAFECU_TRY(weights.to_vector(stream)) == std::vector<float>(count, 0.5F);
}

}  // namespace

int main() {
  std::array<int, 2> sockets{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data()) != 0) return 1;
  const pid_t child = fork();  // Before CUDA's first use, or else the child must call exec.
  if (child < 0) return 1;
  const bool is_child = child == 0;
  close(sockets[is_child ? 0 : 1]);

  const auto right = is_child ? use(sockets[1]) : share(sockets[0]);
  if (!right) std::cerr << right.error().message() << '\n';
  close(sockets[is_child ? 1 : 0]);
  int status = 0;
  if (!is_child && waitpid(child, &status, 0) != child) return 1;
  return right.value_or(false) && status == 0 ? 0 : 1;
}
