#include "operation/counted_set.hpp"

#include <map>
#include <random>
#include <set>

#include "resource/handle.hpp"
#include "support/test.hpp"

namespace {

using namespace safecu::detail;

class Counted final : public Shared {
 public:
  explicit Counted(int& alive) : alive_(alive) { ++alive_; }

 private:
  ~Counted() override { --alive_; }

  int& alive_;
};

}  // namespace

TEST_SUITE("operation") {
  TEST_CASE("a CountedSet holds an object until each add has been taken back") {
    int alive = 0;
    CountedSet<Counted> set;
    Ref<Counted> object = make_ref<Counted>(alive);
    Counted& same = *object;
    CHECK(set.add(same));
    CHECK_FALSE(set.add(same));
    object = {};
    CHECK_FALSE(static_cast<bool>(set.remove(same)));
    CHECK(alive == 1);
    CHECK(set.remove(same).get() == &same);
    CHECK(alive == 0);
    CHECK(set.empty());
  }

  TEST_CASE("a CountedSet finds its objects after random additions and removals") {
    int alive = 0;
    {
      std::vector<Ref<Counted>> objects(300);
      for (Ref<Counted>& object : objects) object = make_ref<Counted>(alive);
      CountedSet<Counted> set;
      std::map<Counted*, int> counts;
      std::mt19937 random(2);
      for (int step = 0; step < 20'000; ++step) {
        Counted& object = *objects[random() % objects.size()];
        int& count = counts[&object];
        if (count > 0 && random() % 3 != 0) {
          REQUIRE(static_cast<bool>(set.remove(object)) == (--count == 0));
        } else {
          REQUIRE(set.add(object) == (++count == 1));
        }
      }
      std::erase_if(counts, [](const auto& entry) { return entry.second == 0; });
      objects.clear();
      CHECK(alive == std::ssize(counts));
      set.for_each([&](Counted& object) { CHECK(counts.erase(&object) == 1); });
      CHECK(counts.empty());
    }
    CHECK(alive == 0);
  }
}
