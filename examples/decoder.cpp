// Generates tokens with the model in decoder.hpp, first directly and then through a Replay. The
// step is the same code, and so are the tokens.
//
//     decoder decoder_kernels.fatbin
#include "decoder.hpp"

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

cu::Result<bool> compare(const char* kernels) {
  const auto device = SAFECU_TRY(cu::Device::open(0));
  SAFECU_TRY(device.set_current());
  const auto stream = SAFECU_TRY(cu::Stream::create(device));
  auto model = SAFECU_TRY(Model::create(stream, kernels));
  const auto direct = SAFECU_TRY(generate(stream, model, [](auto body) { return body(); }));

  model.pages.clear();
  auto replay = SAFECU_TRY(cu::Replay::create(device));
  const auto replayed =
      SAFECU_TRY(generate(stream, model, [&](auto body) { return replay.run(stream, body); }));
  const cu::ReplayStatistics counts = SAFECU_TRY(replay.statistics());
  std::cout << counts.replayed_steps << " of " << counts.steps << " steps were replayed, with "
            << counts.instantiations << " instantiations and " << counts.scratch_bytes
            << " bytes of scratch memory\n";
  const std::size_t distinct = std::set(direct.begin(), direct.end()).size();
  std::cout << "the " << distinct << " distinct tokens "
            << (replayed == direct ? "agree" : "differ") << '\n';
  return replayed == direct && distinct > 20 && counts.replayed_steps >= positions - most_sequences;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: decoder decoder_kernels.fatbin\n";
    return 2;
  }
  const auto right = compare(argv[1]);
  if (!right) std::cerr << right.error() << '\n';
  return right.value_or(false) ? 0 : 1;
}
