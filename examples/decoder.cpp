// Generates tokens with the model in decoder.hpp, through a Replay and, in a second process that
// shares the weights, directly. The step is the same code, and so are the tokens.
//
//     decoder decoder_kernels.fatbin
#include "decoder.hpp"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <iostream>
#include <set>

namespace {

using namespace decoder;

constexpr int positions = 96;

/// The sequences end one by one, so the batch shrinks.
int batch_at(int position) { return most_sequences - position * most_sequences / positions; }

/// `run(body)` runs one step.
template <class Run>
cu::Result<std::vector<int>> generate(const cu::Stream& stream, Model& model, Run run) {
  const auto text =
      SAFECU_TRY(cu::Buffer<int>::allocate(stream, std::size_t{positions} * most_sequences));
  SAFECU_TRY(model.tokens.copy_from(stream, std::array{1, 2, 3, 4}));
  for (int position = 0; position < positions; ++position) {
    SAFECU_TRY(model.reserve(stream, position));
    const auto line =
        SAFECU_TRY(text.slice(std::size_t{1} * position * most_sequences, most_sequences));
    SAFECU_TRY(run([&]() -> cu::Result<void> {
      SAFECU_TRY(model.step(stream, batch_at(position), position));
      return line.copy_from(stream, model.tokens);
    }));
  }
  return text.to_vector(stream);
}

cu::Result<cu::Stream> open_stream() {
  const auto device = SAFECU_TRY(cu::Device::open(0));
  SAFECU_TRY(device.set_current());
  return cu::Stream::create(device);
}

/// The second process generates directly, with the weights of the first, and sends the tokens back.
cu::Result<bool> serve(const char* kernels, int socket) {
  const auto stream = SAFECU_TRY(open_stream());
  const auto weights = SAFECU_TRY(Matrix::from_ipc_descriptor(
      SAFECU_TRY(stream.device()), SAFECU_TRY(cu::IpcDescriptor::receive(socket))));
  auto model = SAFECU_TRY(Model::create(stream, kernels, weights));
  const auto tokens = SAFECU_TRY(generate(stream, model, [](auto body) { return body(); }));
  const auto bytes = std::as_bytes(std::span(tokens));
  return send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
}

cu::Result<bool> compare(const char* kernels, int socket) {
  const auto stream = SAFECU_TRY(open_stream());
  const Matrix weights = SAFECU_TRY(random_weights(stream));
  SAFECU_TRY(SAFECU_TRY(weights.ipc_descriptor()).send(socket));

  auto model = SAFECU_TRY(Model::create(stream, kernels, weights));
  auto replay = SAFECU_TRY(cu::Replay::create(SAFECU_TRY(stream.device())));
  const auto replayed =
      SAFECU_TRY(generate(stream, model, [&](auto body) { return replay.run(stream, body); }));
  const cu::ReplayStatistics counts = SAFECU_TRY(replay.statistics());
  std::cout << counts.replayed_steps << " of " << counts.steps << " steps were replayed, with "
            << counts.instantiations << " instantiations and " << counts.scratch_bytes
            << " bytes of scratch memory\n";

  std::vector<int> direct(replayed.size());
  if (recv(socket, direct.data(), direct.size() * sizeof(int), MSG_WAITALL) <= 0) return false;
  const std::size_t distinct = std::set(direct.begin(), direct.end()).size();
  std::cout << "the " << distinct << " distinct tokens "
            << (replayed == direct ? "agree" : "differ") << '\n';
  // Each batch size runs directly once, and the first step is split by cuBLAS's first call.
  return replayed == direct && distinct > 20 &&
         counts.replayed_steps >= positions - most_sequences - 1;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: decoder decoder_kernels.fatbin\n";
    return 2;
  }
  std::array<int, 2> sockets{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data()) != 0) return 1;
  const pid_t child = fork();  // Before CUDA's first use.
  if (child < 0) return 1;
  const int socket = sockets[child == 0 ? 1 : 0];
  close(sockets[child == 0 ? 0 : 1]);
  const auto right = child == 0 ? serve(argv[1], socket) : compare(argv[1], socket);
  if (!right) std::cerr << right.error() << '\n';
  close(socket);
  int status = 0;
  if (child != 0 && waitpid(child, &status, 0) != child) return 1;
  return right.value_or(false) && status == 0 ? 0 : 1;
}
