/// \file
/// Keeping compiled programs for later.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <safecu/core/result.hpp>

namespace safecu {

class Program;

namespace detail {
class ProgramStore;
}

/// What a `ProgramCache` and its copies have done since it was made.
struct ProgramCacheStatistics {
  std::uint64_t hits = 0;      ///< Compiles that it has answered.
  std::uint64_t misses = 0;    ///< Compiles that it has had no entry for.
  std::uint64_t bypasses = 0;  ///< Compiles that it cannot keep: see `compile_cached`.
};

/// The results of `Program::compile_cached`, up to a size, beyond which the least recently used go.
/// Copies share it, and any threads may use it at once.
///
///     const auto cache = SAFECU_TRY(cu::ProgramCache::on_disk());
///     const auto cubin =
///         SAFECU_TRY(program.compile_cached(cu::CodeType::cubin, {"scale<float>"}, cache));
class SAFECU_API ProgramCache {
 public:
  /// A cache that lasts as long as its copies.
  static ProgramCache in_memory(std::size_t max_size_bytes = std::size_t{256} << 20);

  /// A cache in `folder`, which processes may share, and which is made when it is first written. By
  /// default that is `safecu/program-cache` in `$XDG_CACHE_HOME` or else `$HOME/.cache`, and
  /// without either the call fails with `not_found`. A folder that cannot be read or written only
  /// costs compiles. Whoever can write there decides what code you run.
  [[nodiscard]] static Result<ProgramCache> on_disk(const std::filesystem::path& folder = {},
                                                    std::size_t max_size_bytes = std::size_t{1}
                                                                                 << 30);

  /// Shares the cache. A move does the same, so no `ProgramCache` is ever empty.
  ProgramCache(const ProgramCache&) = default;
  /// Shares the cache.
  ProgramCache& operator=(const ProgramCache&) = default;

  /// The counts so far.
  ProgramCacheStatistics statistics() const noexcept;

  /// Removes every entry, and no other file. Fails with `io_error` if one stays.
  [[nodiscard]] Result<void> clear() const;

 private:
  friend Program;
  explicit ProgramCache(std::shared_ptr<detail::ProgramStore> store) noexcept
      : store_(std::move(store)) {}

  std::shared_ptr<detail::ProgramStore> store_;
};

}  // namespace safecu
