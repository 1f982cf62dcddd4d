#include "memory/address_index.hpp"

#include <random>

#include "memory/backing.hpp"
#include "support/fixture.hpp"

using namespace safecu;
using namespace test;

namespace {

/// Stands for memory that safecu has allocated, and frees nothing.
class PretendedBacking final : public detail::Backing {};

}  // namespace

TEST_SUITE("memory") {
  TEST_CASE("the index gives what a search of all allocations would, as they come and go") {
    using detail::Allocation;
    const Device device = open_device();
    const auto& context = detail::context_of(device);
    constexpr CUdeviceptr base = CUdeviceptr{0x7abc} << 44;  // No memory lies there.
    std::mt19937 random(7);                     // NOLINT(*-random-generator-seed,cert-*)
    std::vector<detail::Ref<Allocation>> live;  // The oldest first.
    const auto expected = [&](CUdeviceptr address) {
      Allocation* best = nullptr;
      const auto rank = [](const Allocation& each) {
        return std::tuple(each.owns_addresses(), each.has_keeper(), ~each.memory().size);
      };
      for (const auto& each : live) {
        if (each->addresses().contains(address) && (best == nullptr || rank(*each) >= rank(*best)))
          best = each.get();
      }
      return best;
    };
    std::size_t found = 0;
    for (int step = 0; step < 3000; ++step) {
      const Allocation::Memory memory{base + random() % 2000 * 100,
                                      1 + random() % (std::size_t{1} << random() % 12)};
      const auto clashes = [&](const auto& each) {
        return each->owns_addresses() &&
               each->addresses().overlap({memory.address, memory.size}).size != 0;
      };
      if (random() % 3 == 0 && !live.empty()) {
        live.erase(live.begin() + static_cast<std::ptrdiff_t>(random() % live.size()));
      } else if (random() % 2 == 0 && std::ranges::none_of(live, clashes)) {
        live.push_back(detail::make_allocation(PretendedBacking(), context, memory));
      } else {
        auto keeper = random() % 2 == 0 ? detail::hold_object({}) : detail::Ref<detail::Resource>();
        live.push_back(Allocation::borrowing(context, memory, std::move(keeper)));
      }
      if (!live.empty()) live.back()->add_to_index();
      for (int probe = 0; probe < 4; ++probe) {
        // Some come again and again, so that old answers are at hand.
        const CUdeviceptr address =
            probe < 2 ? base + random() % 40 * 1050 : memory.address + memory.size + 2 - probe;
        const Allocation* const given = detail::AddressIndex::Reader().find(address);
        REQUIRE(given == expected(address));
        found += given != nullptr ? 1 : 0;
      }
    }
    CHECK(found > 3000);
    CHECK(live.size() > 512);  // The table of hints has grown.
  }
}
