#include "core/inline_vector.hpp"

#include <random>

#include "support/allocations.hpp"
#include "support/test.hpp"

using safecu::detail::InlineVector;

TEST_SUITE("core") {
  TEST_CASE("an InlineVector allocates only once it outgrows itself") {
    InlineVector<int, 3> items;
    const test::AllocationCounter allocations;
    for (int i = 0; i < 3; ++i) items.push_back(i);
    const auto while_short = allocations.count();
    items.push_back(3);
    const InlineVector<int, 3> moved = std::move(items);
    const auto once_long = allocations.count();
    CHECK(while_short == 0);
    CHECK(once_long == 1);
    CHECK(std::ranges::equal(moved, std::vector{0, 1, 2, 3}));
  }

  TEST_CASE("an InlineVector stays in the memory that it is given, until it outgrows that") {
    std::array<int, 2> memory{};
    InlineVector<int, 3> items;
    items.use(memory);
    for (const int item : {4, 5}) items.push_back(item);
    CHECK(memory == std::array{4, 5});
    items.push_back(6);
    CHECK(std::ranges::equal(items, std::vector{4, 5, 6}));
  }

  TEST_CASE("an InlineVector holds what a std::vector would after random changes") {
    std::mt19937 random(1);
    std::array<InlineVector<int, 3>, 2> ours;
    std::array<std::vector<int>, 2> models;
    for (int step = 0; step < 5000; ++step) {
      const std::size_t which = random() % 2;
      auto& items = ours.at(which);
      auto& model = models.at(which);
      const auto place = static_cast<std::ptrdiff_t>(random() % (model.size() + 1));
      switch (random() % 8) {
        case 0:
          items.erase(items.begin() + place / 2, items.begin() + place);
          model.erase(model.begin() + place / 2, model.begin() + place);
          break;
        case 1:
          items = ours.at(1 - which);
          model = models.at(1 - which);
          break;
        case 2:
          items = InlineVector<int, 3>(ours.at(1 - which));
          model = models.at(1 - which);
          break;
        case 3:
          model.assign(random() % 6, step);
          std::ranges::copy(model, items.assign_unset(model.size()));
          break;
        default:
          items.insert(items.begin() + place, step);
          model.insert(model.begin() + place, step);
      }
      REQUIRE(std::ranges::equal(items, model));
      REQUIRE((ours[0] == ours[1]) == (models[0] == models[1]));
    }
  }
}
