#include "debug/stream_races.hpp"

namespace safecu::detail {
namespace {

void merge_into(Clock& clock, const Clock& other) {
  clock.resize(std::max(clock.size(), other.size()));
  for (std::size_t i = 0; i < other.size(); ++i) clock[i] = std::max(clock[i], other[i]);
}

bool has_passed(const Clock& point, std::size_t stream, std::uint64_t count) {
  return stream < point.size() && count <= point[stream];
}

}  // namespace

StreamRaces& StreamRaces::get() {
  static StreamRaces& races = *new StreamRaces();  // Handles in statics may outlive any static.
  return races;
}

StreamRaces::Stream& StreamRaces::entry_for(const StreamKey& key) {
  const auto [entry, is_new] = streams_.try_emplace(key);
  if (is_new) entry->second = {streams_.size() - 1, key.part == 0, {}};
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

void StreamRaces::check(const Stream& stream, std::span<const Touch> touches,
                        std::vector<LikelyRace>& races) {
  for (const Touch& touch : touches) {
    earlier_.erase_overlapping(touch.range, [&](AddressRange range, const Earlier& earlier) {
      if (has_passed(stream.clock, earlier.stream, earlier.count)) {
        // Whatever races with that one from now on races with this one too.
        const bool replaced = touch.range.covers(range) && (touch.writes || !earlier.touch.writes);
        return replaced || has_passed(host_, earlier.stream, earlier.count);
      }
      const auto is_it = [&](const LikelyRace& race) {
        return race.stream == earlier.stream && race.count == earlier.count;
      };
      if ((touch.writes || earlier.touch.writes) && earlier.operation != operations_ &&
          races.size() < most_races && std::ranges::none_of(races, is_it)) {
        races.push_back({earlier.stream, earlier.count, describe_race(earlier.touch, touch)});
      }
      return false;
    });
    earlier_.insert(touch.range, ++touches_,
                    {touch, stream.index, stream.clock[stream.index], operations_});
  }
}

// Several parts run as if on streams of their own, which fork from this one and join it again.
std::vector<LikelyRace> StreamRaces::queued(const StreamKey& key,
                                            std::span<const OperationPart> parts) {
  const std::lock_guard lock(mutex_);
  Stream& whole = before_work_on(key);
  ++operations_;
  std::vector<LikelyRace> races;
  std::unordered_map<const void*, Clock> new_marks;
  Clock end;
  for (StreamKey own = key; const OperationPart& part : parts) {
    if (parts.size() > 1) ++own.part;
    Stream& stream = entry_for(own);
    merge_into(stream.clock, whole.clock);
    for (const void* awaited : part.after) {
      if (const auto mark = marks_.find(awaited); mark != marks_.end())
        merge_into(stream.clock, mark->second);
    }
    stream.clock.resize(std::max(stream.clock.size(), stream.index + 1));
    ++stream.clock[stream.index];
    check(stream, part.touches, races);
    for (const void* mark : part.before) merge_into(new_marks[mark], stream.clock);
    merge_into(end, stream.clock);
  }
  merge_into(whole.clock, end);
  for (auto& [mark, point] : new_marks) marks_[mark] = std::move(point);
  return races;
}

void StreamRaces::drop_ordered(const StreamKey& key, std::vector<LikelyRace>& races) {
  const Clock now = end_of(key);
  std::erase_if(races,
                [&](const LikelyRace& race) { return has_passed(now, race.stream, race.count); });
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
