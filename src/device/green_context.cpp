#include <numeric>
#include <safecu/device/green_context.hpp>

#include "device/states.hpp"
#include "resource/room.hpp"

namespace safecu {

using namespace detail;

namespace {

/// Up to `most` of the smallest groups that the hardware allows, and then all the rest as one,
/// which may be empty. The driver makes a split's groups the same size, and joins only those of one
/// split.
Result<std::vector<CUdevResource>> split_into_groups(const CUdevResource& all, unsigned most) {
  if (most == 0) return std::vector{all};
  std::vector<CUdevResource> groups(most);
  CUdevResource rest{};
  SAFECU_TRY(check(api().DevSmResourceSplitByCount(groups.data(), &most, &all, &rest, 0, 1)));
  groups.resize(most);
  groups.push_back(rest);
  return groups;
}

/// How many groups each part takes. A last part that is larger than the groups that are left is not
/// among them, and takes the rest: driver 595 does not join that with groups.
Result<std::vector<unsigned>> groups_for(const CUdevResource& all,
                                         const std::vector<int>& sm_counts) {
  const std::vector<CUdevResource> groups = SAFECU_TRY(split_into_groups(all, all.sm.smCount));
  const unsigned size = groups.front().sm.smCount;
  std::vector<unsigned> counts;
  unsigned taken = 0;
  for (const int wanted : sm_counts) {
    if (wanted < 1) {
      return fail(Errc::out_of_range, "part ", counts.size(), " would have ", wanted,
                  " multiprocessors, and needs at least 1");
    }
    const unsigned count = (static_cast<unsigned>(wanted) + size - 1) / size;
    if (taken + count < groups.size()) {
      taken += counts.emplace_back(count);
      continue;
    }
    const bool is_last = counts.size() + 1 == sm_counts.size();
    const auto left = is_last ? all.sm.smCount - taken * size : (groups.size() - 1 - taken) * size;
    if (std::cmp_less_equal(wanted, left)) break;
    return fail(Errc::out_of_range, "part ", counts.size(), " needs ", wanted,
                " multiprocessors, and ", left, " of the device's ", all.sm.smCount,
                " are left for it (they come in groups of ", size, ")");
  }
  return counts;
}

Result<GreenContext> join_groups(const Ref<Context>& context, std::span<CUdevResource> groups) {
  CUdevResourceDesc description = nullptr;
  SAFECU_TRY(check(api().DevResourceGenerateDesc(&description, groups.data(),
                                                 static_cast<unsigned>(groups.size()))));
  CUgreenCtx native = nullptr;
  SAFECU_TRY(check(
      api().GreenCtxCreate(&native, description, context->ordinal(), CU_GREEN_CTX_DEFAULT_STREAM)));
  int sm_count = 0;
  for (const CUdevResource& group : groups) sm_count += static_cast<int>(group.sm.smCount);
  auto state = make_ref<GreenState>(context, native, sm_count);
  SAFECU_TRY(check(api().CtxFromGreenCtx(&state->as_context, native)));
  registry<GreenState>().add(*state);
  return Access::make<GreenContext>(std::move(state));
}

Result<std::vector<GreenContext>> split_context(const Ref<Context>& context,
                                                const std::vector<int>& sm_counts) {
  SAFECU_TRY(require_driver(12050, "a green context"));
  if (!context->is_primary()) {
    return fail(Errc::not_supported, "only a primary context can be split");
  }
  Scope scope;
  SAFECU_TRY(scope.enter_relaxed(context->native()));
  CUdevResource all{};
  SAFECU_TRY(check(api().DeviceGetDevResource(context->ordinal(), &all, CU_DEV_RESOURCE_TYPE_SM)));
  const std::vector<unsigned> counts = SAFECU_TRY(groups_for(all, sm_counts));
  const unsigned needed = std::reduce(counts.begin(), counts.end());
  std::vector<CUdevResource> groups = SAFECU_TRY(split_into_groups(all, needed));
  if (groups.size() != needed + 1) {
    return fail(Errc::driver_error, "the driver made ", groups.size() - 1, " groups, not ", needed);
  }
  std::vector<GreenContext> parts;
  std::span<CUdevResource> left = groups;
  for (const unsigned count : counts) {
    parts.push_back(SAFECU_TRY(join_groups(context, left.first(count))));
    left = left.subspan(count);
  }
  if (left[0].type == CU_DEV_RESOURCE_TYPE_SM && left[0].sm.smCount != 0) {
    parts.push_back(SAFECU_TRY(join_groups(context, left)));
  }
  return parts;
}

std::string describe_part(const GreenState* green) {
  if (green == nullptr) return "on the whole device";
  return text("in a green context of ", green->multiprocessors, " multiprocessors");
}

}  // namespace

Result<void> detail::check_same_part(const char* first, const GreenState* firsts,
                                     const char* second, const GreenState* seconds) {
  if (firsts == seconds) return {};
  return fail(Errc::invalid_argument, first, " runs ", describe_part(firsts), ", and ", second, " ",
              firsts != nullptr && seconds != nullptr ? "in another" : describe_part(seconds),
              "; a graph's nodes stay where they were captured or added");
}

Result<std::vector<GreenContext>> GreenContext::split(const Device& device,
                                                      const std::vector<int>& sm_counts) {
  serve_drops();
  const Ref<Context> context = context_of(device);
  return during(with_room(*context, [&] { return split_context(context, sm_counts); }),
                "splitting device ", context->ordinal());
}

int GreenContext::sm_count() const noexcept { return state_->multiprocessors; }

Device GreenContext::device() const noexcept { return Access::make<Device>(state_->context()); }

CUgreenCtx GreenContext::native_handle() const noexcept { return state_->native; }

}  // namespace safecu
