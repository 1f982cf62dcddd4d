// A line on the terminal that says how far a long run has come.
#pragma once

#include <chrono>
#include <cstddef>
#include <string>

namespace info {

/// Writes to stderr if that is a terminal, and erases its line when it ends.
class Progress {
 public:
  /// With one image it stays silent at first, as most such runs are over at once.
  explicit Progress(std::size_t images);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void start_image();
  void count_kernel();

 private:
  void show();

  bool on_terminal_;
  std::size_t images_;
  std::size_t started_ = 0;
  std::size_t kernels_ = 0;
  std::size_t width_ = 0;
  std::chrono::steady_clock::time_point next_;
};

}  // namespace info
