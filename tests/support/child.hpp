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

/// One end of a socket between a test and its `Partner`.
struct Line {
  int socket;

  /// Lets the other side's next `await` return.
  void signal() const;
  /// Fails the test case if the other side has gone.
  void await(Where where = Where()) const;
};

/// A scenario as for `run_child`, which runs beside the test and calls `line_to_parent`.
class Partner : public Line {
 public:
  explicit Partner(void (*scenario)(), const std::vector<std::string>& environment = {});
  Partner(const Partner&) = delete;
  Partner& operator=(const Partner&) = delete;
  /// The test case fails unless it has passed, or `finish` was called.
  ~Partner();

  /// Closes the socket, and waits for the process to end.
  Child finish();

 private:
  int process_ = 0;
  int output_ = -1;
};

Line line_to_parent();

/// Whether `run_child` started this process.
bool is_child();

/// The name of the hidden test case that runs the scenario.
inline constexpr const char* child_case = "the scenario of a child process";

}  // namespace test
