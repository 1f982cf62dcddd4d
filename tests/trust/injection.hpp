// Scenarios that must come through the failure of any one driver call.
#pragma once

#include <safecu/safecu.hpp>
#include <span>

#include "kernels/types.hpp"
#include "support/fixture.hpp"

/// The value of a call of safecu or of the driver. If the injected failure hits the call, it is
/// made once more and must then succeed, so whatever it half did shows in the scenario's results.
#define STEP(...) ::trust::step([&] { return (__VA_ARGS__); })

namespace trust {

struct Scenario {
  const char* name;
  /// Exactly one is set. A `Rig` is made before the failure is planned, and dropped after.
  void (*with_rig)(test::Rig&) = nullptr;
  void (*alone)() = nullptr;
  /// Work that fails in one way is done in another, so its right results are all there is to check.
  bool has_fallback = false;
  /// It makes thousands of calls, so only each entry point's first and last two are failed.
  bool by_name = false;
};

std::span<const Scenario> stream_scenarios();
std::span<const Scenario> graph_scenarios();
std::span<const Scenario> nesting_scenarios();
std::span<const Scenario> replay_scenarios();
std::span<const Scenario> texture_scenarios();
/// These need an `Exporter`.
std::span<const Scenario> memory_scenarios();

/// A second process, which shares each kind of memory and an event with this one.
struct Exporter : test::Partner {
  Exporter();
  Exporter(const Exporter&) = delete;
  Exporter& operator=(const Exporter&) = delete;
  ~Exporter();
};

/// Whether this is the injected failure, seen for the first time.
bool is_injected(const safecu::Status& status);
bool is_injected(CUresult result);

template <class Call>
auto step(const Call& call, test::Where where = test::Where()) {
  auto result = call();
  if constexpr (std::is_same_v<decltype(result), CUresult>) {
    test::must(is_injected(result) ? call() : result, where);
  } else {
    const bool again = !result && is_injected(result.error());
    return test::must(again ? call() : std::move(result), where);
  }
}

/// Makes a context current for the raw calls of a block.
struct Entered {
  explicit Entered(const safecu::Device& device) {
    STEP(test::raw().CtxPushCurrent(device.native_handle()));
  }
  Entered(const Entered&) = delete;
  Entered& operator=(const Entered&) = delete;
  ~Entered() {
    CUcontext popped = nullptr;
    STEP(test::raw().CtxPopCurrent(&popped));
  }
};

/// A buffer of one word.
safecu::Buffer<unsigned> word(const safecu::Stream& stream, unsigned value);

unsigned read(const safecu::Stream& stream, const safecu::BufferSlice<unsigned>& slice);

/// What the step kernels make of zero.
constexpr unsigned steps(std::initializer_list<unsigned> values) {
  unsigned state = 0;
  for (const unsigned value : values) state = kernels::step(state, value);
  return state;
}

}  // namespace trust
