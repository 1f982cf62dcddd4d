#include "debug/stream_races.hpp"

#include <set>

namespace safecu::detail {
namespace {

void merge_into(Clock& clock, const Clock& other) {
  clock.resize(std::max(clock.size(), other.size()));
  for (std::size_t i = 0; i < other.size(); ++i) clock[i] = std::max(clock[i], other[i]);
}

}  // namespace

StreamRaces& StreamRaces::get() {
  static StreamRaces& races = *new StreamRaces();  // Handles in statics may outlive any static.
  return races;
}

StreamRaces::Stream& StreamRaces::entry_for(const StreamKey& key) {
  const auto [entry, is_new] = streams_.try_emplace(key);
  if (is_new) entry->second.index = streams_.size() - 1;
  return entry->second;
}

StreamRaces::Stream& StreamRaces::before_work_on(const StreamKey& key) {
  Stream& stream = entry_for(key);
  merge_into(stream.clock, host_);
  if (key.kind == StreamKey::Kind::legacy) {
    for (const auto& [other_key, other] : streams_) {
      if (other_key.context == key.context && other.blocking) merge_into(stream.clock, other.clock);
    }
  } else if (stream.blocking) {
    merge_into(stream.clock, entry_for({key.context, StreamKey::Kind::legacy}).clock);
  }
  return stream;
}

void StreamRaces::add_stream(const StreamKey& stream, bool blocking) {
  const std::lock_guard lock(mutex_);
  entry_for(stream).blocking = blocking;
}

std::vector<std::string> StreamRaces::queued(const StreamKey& key, std::span<const Touch> touches) {
  const std::lock_guard lock(mutex_);
  Stream& stream = before_work_on(key);
  stream.clock.resize(std::max(stream.clock.size(), stream.index + 1));
  const std::uint64_t count = ++stream.clock[stream.index];
  const auto precedes = [](const Earlier& earlier, const Clock& point) {
    return earlier.stream < point.size() && earlier.count <= point[earlier.stream];
  };
  std::vector<std::string> races;
  std::set<std::pair<std::size_t, std::uint64_t>> reported;
  for (const Touch& touch : touches) {
    earlier_.erase_overlapping(touch.range, [&](AddressRange range, const Earlier& earlier) {
      if (precedes(earlier, stream.clock)) {
        // Whatever races with that one from now on races with this one too.
        const bool replaced = touch.range.covers(range) && (touch.writes || !earlier.touch.writes);
        return replaced || precedes(earlier, host_);
      }
      if ((touch.writes || earlier.touch.writes) && races.size() < most_races &&
          reported.emplace(earlier.stream, earlier.count).second) {
        races.push_back(describe_race(earlier.touch, touch));
      }
      return false;
    });
    earlier_.insert(touch.range, ++touches_, {touch, stream.index, count});
  }
  return races;
}

Clock StreamRaces::end_of(const StreamKey& stream) {
  const std::lock_guard lock(mutex_);
  return before_work_on(stream).clock;
}

Clock StreamRaces::end_of_context(std::uint64_t context) {
  const std::lock_guard lock(mutex_);
  Clock all;
  for (const auto& [key, stream] : streams_) {
    if (key.context == context) merge_into(all, stream.clock);
  }
  return all;
}

void StreamRaces::follow(const StreamKey& stream, const Clock& point) {
  const std::lock_guard lock(mutex_);
  merge_into(before_work_on(stream).clock, point);
}

void StreamRaces::host_follows(const Clock& point) {
  const std::lock_guard lock(mutex_);
  merge_into(host_, point);
}

void StreamRaces::set_mark(const void* mark, Clock point) {
  const std::lock_guard lock(mutex_);
  if (point.empty()) {
    marks_.erase(mark);
  } else {
    marks_[mark] = std::move(point);
  }
}

Clock StreamRaces::mark(const void* mark) {
  const std::lock_guard lock(mutex_);
  const auto found = marks_.find(mark);
  return found != marks_.end() ? found->second : Clock();
}

void StreamRaces::forget(const void* allocation, AddressRange range) {
  const std::lock_guard lock(mutex_);
  earlier_.erase_overlapping(range, [&](AddressRange /*range*/, const Earlier& earlier) {
    return earlier.touch.allocation == allocation;
  });
}

}  // namespace safecu::detail
