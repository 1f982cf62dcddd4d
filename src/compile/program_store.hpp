// The entries of a ProgramCache.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <safecu/core/result.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace safecu::detail {

/// Appends `field` with its length, so that no two lists of fields give the same bytes.
void append_sized(std::string& bytes, std::string_view field);

/// An entry is found by the checksum of its key, and has the whole key in it. Whatever cannot be
/// read or written is a miss.
class ProgramStore {
 public:
  explicit ProgramStore(std::size_t max_size) : max_size_(max_size) {}
  ProgramStore(const ProgramStore&) = delete;
  ProgramStore& operator=(const ProgramStore&) = delete;
  virtual ~ProgramStore() = default;

  /// Empty for a miss.
  std::vector<std::string> find(std::string_view key);
  void add(std::string_view key, const std::vector<std::string>& fields);
  [[nodiscard]] virtual Result<void> clear() = 0;

  std::atomic<std::uint64_t> hits{0};
  std::atomic<std::uint64_t> misses{0};
  std::atomic<std::uint64_t> bypasses{0};

 protected:
  std::size_t max_size() const { return max_size_; }

 private:
  /// It counts as a use.
  virtual std::optional<std::string> read(std::uint64_t id) = 0;
  /// `entry` is no larger than the whole store, which this then cuts down to its size.
  virtual void write(std::uint64_t id, std::string entry) = 0;

  const std::size_t max_size_;
};

}  // namespace safecu::detail
