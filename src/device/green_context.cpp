#include <safecu/device/green_context.hpp>

#include "device/states.hpp"
#include "resource/room.hpp"

namespace safecu {

using namespace detail;

namespace {

/// The smallest groups that the hardware allows, and then what is in none. The driver joins only
/// the groups of one split, and makes all of those the same size.
Result<std::vector<CUdevResource>> smallest_groups(const Context& context) {
  CUdevResource all{};
  SAFECU_TRY(check(api().DeviceGetDevResource(context.ordinal(), &all, CU_DEV_RESOURCE_TYPE_SM)));
  std::vector<CUdevResource> groups(all.sm.smCount);
  CUdevResource rest{};
  unsigned count = all.sm.smCount;
  SAFECU_TRY(check(api().DevSmResourceSplitByCount(groups.data(), &count, &all, &rest, 0, 1)));
  groups.resize(count);
  if (rest.type == CU_DEV_RESOURCE_TYPE_SM && rest.sm.smCount != 0) groups.push_back(rest);
  return groups;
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
  std::vector<CUdevResource> groups = SAFECU_TRY(smallest_groups(*context));
  std::vector<std::span<CUdevResource>> shares;
  std::span<CUdevResource> left = groups;
  for (const int wanted : sm_counts) {
    if (wanted < 1) {
      return fail(Errc::out_of_range, "part ", shares.size(), " would have ", wanted,
                  " multiprocessors, and needs at least 1");
    }
    std::size_t taken = 0;
    int has = 0;
    while (has < wanted && taken < left.size()) has += static_cast<int>(left[taken++].sm.smCount);
    if (has < wanted) {
      return fail(Errc::out_of_range, "part ", shares.size(), " needs ", wanted,
                  " multiprocessors, and ", has, " of the device's ",
                  context->limits().multiprocessors, " are left (they come in groups of ",
                  groups.at(0).sm.smCount, ")");
    }
    shares.push_back(left.first(taken));
    left = left.subspan(taken);
  }
  if (!left.empty()) shares.push_back(left);
  std::vector<GreenContext> parts;
  for (const auto share : shares) parts.push_back(SAFECU_TRY(join_groups(context, share)));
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
