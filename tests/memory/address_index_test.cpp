#include "memory/address_index.hpp"

#include <array>
#include <bit>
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
  TEST_CASE("a word between a pool's addresses and other memory's is not looked up") {
    constexpr std::uint64_t gib = std::uint64_t{1} << 30;
    constexpr std::uint64_t pool = 0x3'0200'0000;
    constexpr std::uint64_t plain = 0x7f3f'c000'0000;
    detail::AddressBounds bounds;
    bounds.widen(0, 0);
    bounds.widen(pool, pool + 256);
    bounds.widen(plain, plain + 9 * gib);  // It ends where a region does.
    CHECK(bounds.has_region_of(pool + 255));
    for (std::uint64_t at = 0; at < 9 * gib; at += gib) CHECK(bounds.has_region_of(plain + at));
    CHECK(bounds.has_region_of(plain + 9 * gib - 1));
    CHECK_FALSE(bounds.has_region_of(plain + 9 * gib));
    for (const std::uint32_t size : {1, 2, 4, 128, 1000, 4096, 32000}) {
      CHECK_FALSE(bounds.has_region_of(std::bit_cast<std::uint64_t>(std::array{size, size})));
    }

    constexpr std::uint64_t top = std::uint64_t{1} << 48;
    bounds.widen(top - 8, top + 8);
    CHECK((bounds.has_region_of(top - 1) && bounds.has_region_of(top)));
    bounds.widen(pool, UINT64_MAX);
    CHECK((bounds.has_region_of(plain + 9 * gib) && bounds.has_region_of(UINT64_MAX - 1)));
  }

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
