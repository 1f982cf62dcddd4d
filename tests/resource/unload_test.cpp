// Unloading a shared object that links safecu.
#include <dlfcn.h>

#include <array>

#include "support/fixture.hpp"

using namespace safecu;
using namespace test;

TEST_SUITE("resource") {
  TEST_CASE("a shared object that is unloaded leaves no queued drops, nor those of its statics") {
    const auto scenario = [] {
      const Device device = open_device();
      void* plugin = dlopen(SAFECU_TEST_PLUGIN, RTLD_NOW | RTLD_LOCAL);
      REQUIRE(plugin != nullptr);
      const auto leave_drops =
          reinterpret_cast<std::size_t (*)(CUdeviceptr*)>(dlsym(plugin, "leave_drops"));
      std::array<CUdeviceptr, 2> addresses{};
      CHECK(leave_drops(addresses.data()) > 0);
      for (const CUdeviceptr address : addresses) CHECK(succeeds(allocation_info(address)));

      CHECK(dlclose(plugin) == 0);
      CHECK(dlopen(SAFECU_TEST_PLUGIN, RTLD_NOW | RTLD_NOLOAD) == nullptr);
      for (const CUdeviceptr address : addresses) {
        CHECK(fails_with(allocation_info(address), Errc::not_found));
      }
      if (simulated()) CHECK(driver().live(Object::stream) == 0);
    };
    // The few bytes of its registries stay on the heap.
    CHECK(run_child(scenario, {"ASAN_OPTIONS=detect_leaks=0"}).passed());
  }
}
