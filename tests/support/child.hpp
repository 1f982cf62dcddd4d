// Running part of a test in a fresh process.
#pragma once

#include <string>
#include <vector>

#include "support/test.hpp"

namespace test {

struct Child {
  int exit_code;       ///< 128 plus the number, if a signal ended it.
  std::string output;  ///< Standard output and standard error together.

  /// `CHECK(child.passed())`: exit code 0 and nothing printed.
  Verdict passed() const;
};

/// Runs `scenario`, a lambda without captures, in a new process of this program on the same driver.
/// CHECK and must() work there: a failure prints and makes the exit code 1. The process then exits
/// normally, with no collect() and no check for leaks. It is killed after a minute.
///
/// Each string of `environment` is "NAME=value"; test_driver/controls.hpp lists the driver's.
Child run_child(void (*scenario)(), const std::vector<std::string>& environment = {});

/// Whether `run_child` started this process.
bool is_child();

/// The name of the hidden test case that runs the scenario.
inline constexpr const char* child_case = "the scenario of a child process";

}  // namespace test
