// Counting heap allocations.
#pragma once

#include <cstddef>
#include <cstdint>

namespace test {

/// Counts this thread's calls of operator new from now on, but not the test driver's own. Under a
/// sanitizer it counts malloc too. CHECK may allocate, so read the count into a variable first.
class AllocationCounter {
 public:
  AllocationCounter();
  AllocationCounter(const AllocationCounter&) = delete;
  AllocationCounter& operator=(const AllocationCounter&) = delete;
  ~AllocationCounter();

  std::uint64_t count() const;
  /// The size of the largest since the newest counter was made.
  static std::size_t largest();

 private:
  std::uint64_t start_;
};

}  // namespace test
