// The checks after each test case, and the count at the end of a run.
#pragma once

namespace test {

void add_listener();

/// Prints "N passed, N failed, N skipped" and returns whether none failed. This includes the
/// failures that the listener found, which come too late for doctest's own count.
bool print_totals();

}  // namespace test
