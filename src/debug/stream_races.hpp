// Finding races between streams, for SAFECU_DEBUG=races.
#pragma once

#include <compare>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

#include "debug/touch.hpp"

namespace safecu::detail {

/// A native stream, however many handles wrap it.
struct StreamKey {
  enum class Kind { created, legacy, per_thread };

  std::uint64_t context = 0;
  Kind kind = Kind::created;
  std::uint64_t id = 0;  ///< The handle, or the thread's number.
  /// Not 0 for a stream that the check makes up, for a part of an operation.
  std::size_t part = 0;

  friend auto operator<=>(const StreamKey&, const StreamKey&) = default;
};

/// For each stream, how many of its operations are known to have come before some point.
using Clock = std::vector<std::uint64_t>;

/// Those touches of an operation that have the same place among its events.
struct OperationPart {
  std::vector<Touch> touches;
  std::vector<const void*> after{};   ///< The marks that it waits for.
  std::vector<const void*> before{};  ///< The marks that are set to follow it.
};

/// A race, unless its stream turns out to follow the earlier operation.
struct LikelyRace {
  std::size_t stream;
  std::uint64_t count;  ///< Of that stream's operations, with the earlier one.
  std::string description;
};

/// It follows the order that the program has asked for, and never how far the GPU has come, so a
/// race shows in every run. It calls nothing of the driver's or the user's.
class StreamRaces {
 public:
  static StreamRaces& get();

  /// A blocking stream is ordered with the legacy default stream.
  void add_stream(const StreamKey& stream, bool blocking);

  /// Notes the stream's next operation. Returns each earlier one that it races with, leaving out
  /// those whose bytes a still later one has written or, for a read, read again.
  std::vector<LikelyRace> queued(const StreamKey& key, std::span<const OperationPart> parts);
  /// Takes out those that the stream has come to follow since.
  void drop_ordered(const StreamKey& key, std::vector<LikelyRace>& races);

  /// The point after the stream's work so far, and after that of all streams in a context.
  Clock end_of(const StreamKey& stream);
  Clock end_of_context(std::uint64_t context);
  /// The stream's later work follows that point.
  void follow(const StreamKey& stream, const Clock& point);
  /// The host has waited for that point, so all later work follows it.
  void host_follows(const Clock& point);

  /// The point that an event or an executable stands for. An empty one forgets it.
  void set_mark(const void* mark, Clock point);
  Clock mark(const void* mark);

  /// Its addresses may now be given to another.
  void forget(const void* allocation, AddressRange range);

 private:
  struct Stream {
    std::size_t index = 0;
    bool blocking = true;
    Clock clock;
  };
  struct Earlier {
    Touch touch;
    std::size_t stream;
    std::uint64_t count;  // Of that stream's operations, with this one.
    std::uint64_t operation;
  };

  void check(const Stream& stream, std::span<const Touch> touches, std::vector<LikelyRace>& races);
  Stream& entry_for(const StreamKey& key);
  Stream& before_work_on(const StreamKey& key);

  std::mutex mutex_;
  std::map<StreamKey, Stream> streams_;
  Clock host_;
  std::unordered_map<const void*, Clock> marks_;
  RangeSet<Earlier> earlier_;
  std::uint64_t operations_ = 0;
  std::uint64_t touches_ = 0;
};

}  // namespace safecu::detail
