#include "progress.hpp"

#include <unistd.h>

#include <iostream>

namespace info {

using namespace std::chrono_literals;

Progress::Progress(std::size_t images)
    : on_terminal_(isatty(STDERR_FILENO) != 0),
      images_(images),
      next_(std::chrono::steady_clock::now() + (images > 1 ? 0ms : 500ms)) {}

Progress::~Progress() {
  if (width_ != 0) std::cerr << '\r' + std::string(width_, ' ') + '\r';
}

void Progress::start_image() {
  ++started_;
  show();
}

void Progress::count_kernel() {
  ++kernels_;
  show();
}

void Progress::show() {
  const auto now = std::chrono::steady_clock::now();
  if (!on_terminal_ || now < next_) return;
  next_ = now + 100ms;
  // The line only grows, so it covers the one before.
  std::string line = "Image " + std::to_string(started_) + " of " + std::to_string(images_);
  if (kernels_ != 0) line += ", kernel " + std::to_string(kernels_);
  width_ = line.size();
  std::cerr << '\r' + line;
}

}  // namespace info
