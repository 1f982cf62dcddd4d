// Telling SAFECU_DEBUG=races what the host has waited for.
#pragma once

#include "debug/modes.hpp"
#include "debug/stream_races.hpp"

namespace safecu::detail {

/// Made before a wait or a query, so that it leaves out what other threads queue meanwhile.
class HostWait {
 public:
  /// `point(StreamRaces&)` gives what is waited for. It is called only in that mode.
  template <class Point>
  explicit HostWait(Point point) {
    if (debug_modes().races) [[unlikely]]
      point_ = point(StreamRaces::get());
  }

  void succeeded() const {
    if (!point_.empty()) [[unlikely]]
      StreamRaces::get().host_follows(point_);
  }

 private:
  Clock point_;
};

}  // namespace safecu::detail
