#include "core/chunks.hpp"

#include <cstring>

#include "core/inline_vector.hpp"
#include "support/allocations.hpp"
#include "support/test.hpp"

using safecu::detail::Arena;
using safecu::detail::Chunk;
using safecu::detail::ChunkList;

TEST_SUITE("core") {
  TEST_CASE("a ChunkList keeps its items in order and in place, and destroys them") {
    const auto shared = std::make_shared<int>();
    {
      ChunkList<std::pair<std::size_t, std::shared_ptr<int>>> list;
      const auto* first = &list.emplace_back(std::size_t{0}, shared);
      while (list.size() < 1000) list.emplace_back(list.size(), shared);
      CHECK(first == &list[0]);
      std::size_t expected = 0;
      for (const auto& item : list.all()) REQUIRE(item.first == expected++);
      CHECK(expected == 1000);
    }
    CHECK(shared.use_count() == 1);
  }

  TEST_CASE("vectors of any size in an arena do not overlap, and can outgrow it") {
    Arena arena;
    std::vector<safecu::detail::InlineVector<unsigned char, 8>> vectors(2 * Arena::largest);
    for (std::size_t size = 0; size < vectors.size(); ++size) {
      std::memset(vectors[size].assign_unset(size, arena), static_cast<int>(size), size);
      if (size % 3 == 0) vectors[size].push_back(static_cast<unsigned char>(size));
    }
    for (std::size_t size = 0; size < vectors.size(); ++size) {
      const std::size_t count = std::ranges::count(vectors[size], static_cast<unsigned char>(size));
      REQUIRE(count == size + (size % 3 == 0 ? 1 : 0));
    }
  }

  TEST_CASE("at most 1 MiB of chunks is kept for reuse") {
    constexpr std::size_t kept = (1 << 20) / Chunk::size;
    std::vector<Chunk::Pointer> chunks(2 * kept);
    std::ranges::generate(chunks, Chunk::take);
    for (Chunk::Pointer& chunk : chunks) chunk.reset();
    const test::AllocationCounter counter;
    std::ranges::generate(chunks, Chunk::take);
    const std::uint64_t allocations = counter.count();
    CHECK(allocations == kept);
  }
}
