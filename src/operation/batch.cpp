// Batches of copies, prefetches and discards on a stream.
#include <safecu/memory/batch.hpp>

#include "memory/host_access.hpp"
#include "operation/watched.hpp"
#include "operation/work.hpp"

namespace safecu {

using namespace detail;

namespace {

/// Copy `i` has the accesses `2 * i` and `2 * i + 1`.
Operation accesses_of(const std::vector<SliceCopy>& copies) {
  Operation all;
  for (const SliceCopy& copy : copies) {
    all.accesses.push_back(access_to(Access::state(copy).target, true));
    all.accesses.push_back(access_to(Access::state(copy).source, false));
  }
  return all;
}

Result<void> check_independent(const Operation& batch) {
  std::vector<const ResourceAccess*> sorted;
  for (const ResourceAccess& access : batch.accesses) {
    if (access.size != 0) sorted.push_back(&access);
  }
  std::ranges::sort(sorted, {}, &ResourceAccess::address);
  const auto copy_of = [&](const ResourceAccess* access) {
    return (access - batch.accesses.begin()) / 2;
  };
  std::array<const ResourceAccess*, 2> furthest{};  // Of the reads so far, and of the writes.
  for (const ResourceAccess* access : sorted) {
    for (const ResourceAccess* earlier : furthest) {
      if (earlier == nullptr || !(earlier->writes || access->writes) ||
          range_of(*earlier).end() <= access->address) {
        continue;
      }
      return fail(Errc::invalid_argument, "copies ", std::min(copy_of(earlier), copy_of(access)),
                  " and ", std::max(copy_of(earlier), copy_of(access)),
                  " overlap where one of them writes, and a batch has no order");
    }
    const ResourceAccess*& own = furthest.at(access->writes ? 1 : 0);
    if (own == nullptr || range_of(*access).end() > range_of(*own).end()) own = access;
  }
  return {};
}

Result<void> queue_as_one(Work& work, const std::vector<Operation>& copies,
                          CUmemcpyAttributes attributes) {
  std::vector<CUdeviceptr> targets;
  std::vector<CUdeviceptr> sources;
  std::vector<std::size_t> sizes;
  for (const Operation& operation : copies) {
    const auto& copy = std::get<Memcpy>(operation.action);
    targets.push_back(copy.target);
    sources.push_back(copy.source);
    sizes.push_back(copy.size);
  }
  std::size_t first = 0;
  const CUresult result =
      api().MemcpyBatchAsync(targets.data(), sources.data(), sizes.data(), sizes.size(),
                             &attributes, &first, 1, work.native());
  work.queued();  // A failure may have queued a part.
  return check(result);
}

Result<void> queue_copies(const Stream& stream, const std::vector<SliceCopy>& copies,
                          const CopyOptions& options) {
  Work work(*SAFECU_TRY(state_of(stream)));
  SAFECU_TRY(work.begin_deferrable());
  CUmemcpyAttributes attributes{};
  attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
  attributes.srcLocHint = SAFECU_TRY(native_location(options.source_location_hint));
  attributes.dstLocHint = SAFECU_TRY(native_location(options.target_location_hint));
  if (options.prefer_overlap_with_compute)
    attributes.flags = CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE;

  std::vector<Operation> checked;
  checked.reserve(copies.size());
  for (std::size_t index = 0; index < copies.size(); ++index) {
    const auto& [target, source, element] = Access::state(copies[index]);
    Operation copy = SAFECU_TRY(
        during(copy_operation(target, source, element, work.graph_id()), "copy ", index));
    if (target.size != 0) checked.push_back(std::move(copy));
  }
  SAFECU_TRY(check_independent(accesses_of(copies)));
  if (checked.empty()) return {};
  SAFECU_TRY(work.scope().relax());
  for (const Operation& copy : checked) SAFECU_TRY(work.retain(copy));

  if (api().MemcpyBatchAsync != nullptr && !work.capturing() && work.step() == nullptr &&
      work.native() != CU_STREAM_LEGACY) {
    return queue_as_one(work, checked, attributes);
  }
  for (Operation& copy : checked) SAFECU_TRY(work.queue(std::move(copy)));
  return {};
}

enum class Migration { prefetch, discard, discard_and_prefetch };

/// The ranges of a batch that are not empty, as the driver takes them.
class MigrationBatch {
 public:
  MigrationBatch(Work& work, Migration what) : work_(work), what_(what) {}

  Result<void> add(const ManagedRange& range) {
    const auto& [bytes, location, writable] = Access::state(range);
    Allocation& allocation = *SAFECU_TRY(state_of(bytes));
    if (bytes.size == 0) return {};
    if (allocation.memory().kind != MemoryKind::managed) {
      return fail(Errc::invalid_argument, "it is not managed memory");
    }
    if (what_ != Migration::prefetch && !writable) {
      return fail(Errc::invalid_argument, "it is read-only, and a discard loses its contents");
    }
    const bool names_place = location.type != MemoryLocation::Type::none;
    places_.push_back(names_place ? SAFECU_TRY(native_location(location))
                                  : location_of(&work_.context()));
    firsts_.push_back(addresses_.size());
    addresses_.push_back(bytes.address);
    sizes_.push_back(bytes.size);
    allocations_.push_back(&allocation);
    return {};
  }

  Result<void> queue() {
    if (addresses_.empty()) return {};
    const bool discards = what_ != Migration::prefetch;
    SAFECU_TRY(require_concurrent_access(work_.context(), discards ? "a discard" : "a prefetch"));
    if (discards) SAFECU_TRY(require_discards());
    for (Allocation* allocation : allocations_) SAFECU_TRY(work_.retain(*allocation));
    SAFECU_TRY(work_.scope().relax());
    const CUresult result = call_driver();
    work_.queued();  // A failure may have queued a part.
    return check(result);
  }

 private:
  Result<void> require_discards() const {
    SAFECU_TRY(require_driver(13000, "a discard"));
    if (api().MemDiscardBatchAsync == nullptr || api().MemDiscardAndPrefetchBatchAsync == nullptr) {
      return fail(Errc::not_supported, "the driver lacks the calls of CUDA 13.0 for a discard");
    }
    if (work_.native() != CU_STREAM_LEGACY) return {};
    return fail(Errc::not_supported, "the legacy default stream cannot take a discard");
  }

  CUresult call_driver() {
    const CUstream stream = work_.native();
    const std::size_t count = addresses_.size();
    const auto with_places = [&](auto call) {
      return call(addresses_.data(), sizes_.data(), count, places_.data(), firsts_.data(), count, 0,
                  stream);
    };
    if (what_ == Migration::discard) {
      return api().MemDiscardBatchAsync(addresses_.data(), sizes_.data(), count, 0, stream);
    }
    if (what_ != Migration::prefetch) return with_places(api().MemDiscardAndPrefetchBatchAsync);
    if (count > 1 && api().MemPrefetchBatchAsync != nullptr && stream != CU_STREAM_LEGACY) {
      return with_places(api().MemPrefetchBatchAsync);
    }
    CUresult result = CUDA_SUCCESS;
    for (std::size_t i = 0; i < count && result == CUDA_SUCCESS; ++i) {
      result = api().MemPrefetchAsync(addresses_[i], sizes_[i], places_[i], 0, stream);
    }
    return result;
  }

  Work& work_;
  const Migration what_;
  std::vector<Allocation*> allocations_;
  std::vector<CUdeviceptr> addresses_;
  std::vector<std::size_t> sizes_;
  std::vector<CUmemLocation> places_;
  std::vector<std::size_t> firsts_;  // The first range that each place is for.
};

Result<void> queue_migration(const Stream& stream, const std::vector<ManagedRange>& ranges,
                             Migration what) {
  Work work(*SAFECU_TRY(state_of(stream)));
  SAFECU_TRY(work.begin("a prefetch or a discard"));
  SAFECU_TRY(work.refuse_capture("neither a prefetch nor a discard can be a node"));
  MigrationBatch batch(work, what);
  for (std::size_t index = 0; index < ranges.size(); ++index) {
    SAFECU_TRY(during(batch.add(ranges[index]), "range ", index));
  }
  return batch.queue();
}

/// To the debug modes, a discard is a write.
Result<void> queue_discard(const Stream& stream, const std::vector<ManagedRange>& ranges,
                           Migration what) {
  const auto describe = [&] {
    Operation all;
    for (const ManagedRange& range : ranges) {
      all.accesses.push_back(access_to(Access::state(range).bytes, true));
    }
    return Queued::of("a discard", all);
  };
  return during(watched(
                    stream, [&] { return queue_migration(stream, ranges, what); }, describe),
                "discard of managed memory", on_named(stream));
}

}  // namespace

Result<void> copy_batch(const Stream& stream, const std::vector<SliceCopy>& copies,
                        const CopyOptions& options) {
  const auto queue = [&] { return queue_copies(stream, copies, options); };
  const auto describe = [&] { return Queued::of("a batch of copies", accesses_of(copies)); };
  return during(watched(stream, queue, describe), "batch of ", copies.size(), " copies",
                on_named(stream));
}

Result<void> prefetch_batch(const Stream& stream, const std::vector<ManagedRange>& ranges) {
  return during(queue_migration(stream, ranges, Migration::prefetch), "prefetch of managed memory",
                on_named(stream));
}

Result<void> discard_batch(const Stream& stream, const std::vector<ManagedRange>& ranges) {
  return queue_discard(stream, ranges, Migration::discard);
}

Result<void> discard_prefetch_batch(const Stream& stream, const std::vector<ManagedRange>& ranges) {
  return queue_discard(stream, ranges, Migration::discard_and_prefetch);
}

}  // namespace safecu
