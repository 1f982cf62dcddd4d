#include <algorithm>
#include <array>
#include <iterator>
#include <safecu/compile/linker.hpp>
#include <utility>

#include "compile/compilers.hpp"
#include "compile/device_runtime.hpp"
#include "compile/flags.hpp"
#include "compile/link_inputs.hpp"
#include "compile/link_thread.hpp"
#include "compile/object_code_state.hpp"
#include "core/fail.hpp"
#include "library/compiler_log.hpp"

namespace safecu {

using namespace detail;

struct detail::LinkerState {
  const NvJitLink* nvjitlink = nullptr;
  std::string name;
  LinkRequest request;
  std::vector<SymbolMapping> symbol_mapping;
  Flags flags;
  bool link_time_optimization = false;
};

namespace {

using Units = std::span<const LinkUnit>;

/// In the order of `ImageKind`.
constexpr std::array input_types{NvJitLink::Input::cubin, NvJitLink::Input::ptx,
                                 NvJitLink::Input::fatbin, NvJitLink::Input::ltoir};

std::vector<std::string> as_symbols(std::vector<std::string> names, const LinkerState& state) {
  for (std::string& name : names) {
    const auto found = std::ranges::find(state.symbol_mapping, name, &SymbolMapping::name);
    if (found != state.symbol_mapping.end()) name = found->symbol;
  }
  return names;
}

Flags flags_for(const LinkerOptions& options, const LinkerState& state) {
  Flags flags;
  flags.add_value("-arch=", state.request.architecture);
  flags.add("-maxrregcount=", options.max_register_count);
  flags.add("-verbose", options.verbose);
  flags.add("-O", options.optimization_level);
  flags.add("-g", options.debug);
  flags.add("-lineinfo", options.lineinfo);
  flags.add("-ftz=", options.ftz, "1", "0");
  flags.add("-prec-div=", options.prec_div, "1", "0");
  flags.add("-prec-sqrt=", options.prec_sqrt, "1", "0");
  flags.add("-fma=", options.fma, "1", "0");
  flags.add("-kernels-used=", as_symbols(options.kernels_used, state));
  flags.add("-variables-used=", as_symbols(options.variables_used, state));
  flags.add("-optimize-unused-variables", options.optimize_unused_variables);
  flags.add("-Xptxas=", options.ptxas_options);
  flags.add("", options.extra_flags);
  return flags;
}

Result<LinkerState> prepare(std::vector<ObjectCode> inputs, const LinkerOptions& options) {
  if (inputs.empty()) return fail(Errc::invalid_argument, "there are no inputs");
  LinkerState state;
  state.name = options.name;
  state.request.inputs = std::move(inputs);
  state.link_time_optimization = options.link_time_optimization;
  for (const ObjectCode& input : state.request.inputs) {
    state.symbol_mapping.insert(state.symbol_mapping.end(), input.symbol_mapping().begin(),
                                input.symbol_mapping().end());
  }
  state.nvjitlink = SAFECU_TRY(open_nvjitlink());
  state.request.architecture = SAFECU_TRY(architecture_name(options.arch));
  for (const auto* names : {&options.kernels_used, &options.variables_used}) {
    std::ranges::move(as_symbols(*names, state), std::back_inserter(state.request.required));
  }
  state.flags = flags_for(options, state);
  SAFECU_TRY(state.flags.check());
  return state;
}

Result<void> check_target(const LinkerState& state, CodeType target) {
  if (target == CodeType::cubin) return check_real_architecture(state.request.architecture);
  if (target == CodeType::ptx) return {};
  return fail(Errc::invalid_argument, "the target must be cubin or ptx");
}

Result<void> check_all_ltoir(Units units) {
  for (const LinkUnit& unit : units) {
    if (unit.image.only_ltoir) continue;
    return fail(Errc::invalid_argument, "only LTO-IR can be linked to PTX, and ", unit.label,
                " is not");
  }
  return {};
}

Result<ObjectCodeState> run(const LinkerState& state, Units units, CodeType target,
                            int& last_result) {
  const NvJitLink& api = *state.nvjitlink;
  CompilerHandle link(api.destroy);
  const auto check = [&](int result, Errc code) -> Result<void> {
    last_result = result;
    if (result == 0) return {};
    const std::string log = link.get() != nullptr ? api.error_log.log(link.get()) : "";
    return fail(code, "error ", result, " from nvJitLink", log.empty() ? "" : ":\n",
                with_advice(log));
  };

  std::vector<const char*> flags = state.flags.pointers();
  // nvJitLink fails if it is asked to optimize and has no LTO-IR.
  const bool optimizes = std::ranges::any_of(units, [&](const LinkUnit& unit) {
    return unit.image.only_ltoir || (state.link_time_optimization && unit.image.has_ltoir);
  });
  if (optimizes) flags.insert(flags.begin(), "-lto");
  if (target == CodeType::ptx) flags.push_back("-ptx");
  const int created =
      api.create(link.out(), static_cast<std::uint32_t>(flags.size()), flags.data());
  if (const Result<void> checked = check(created, Errc::invalid_argument); !checked) {
    // It has a log, but nvJitLink 12.4 can crash on destroying it, so it is leaked.
    *link.out() = nullptr;
    return Failure(checked.error());
  }
  for (const LinkUnit& unit : units) {
    const Image& image = unit.image;
    // The size of PTX includes its NUL.
    const std::size_t size = image.contents().size() + (image.kind == ImageKind::ptx ? 1 : 0);
    const int result = api.add_data(link.get(), input_types[static_cast<std::size_t>(image.kind)],
                                    image.bytes.data(), size, unit.name.c_str());
    SAFECU_TRY(during(check(result, Errc::compile_failed), unit.label));
  }
  SAFECU_TRY(check(api.complete(link.get()), Errc::compile_failed));

  ObjectCodeState object;
  object.name = state.name;
  object.type = target;
  object.code = (target == CodeType::ptx ? api.ptx : api.cubin).bytes(link.get());
  object.symbol_mapping = state.symbol_mapping;
  // Warnings go to the error log, and so do some errors that leave the result a success.
  object.log = api.error_log.log(link.get());
  if (object.code.empty() || object.log.starts_with("error") ||
      object.log.find("\nerror") != std::string::npos) {
    return fail(Errc::compile_failed, "nvJitLink failed:\n", with_advice(object.log));
  }
  if (const std::string info = api.info_log.log(link.get()); !info.empty()) {
    object.add_to_log(text("\n", info));
  }
  return object;
}

Result<ObjectCodeState> link_units(const LinkerState& state, Units units, CodeType target) {
  if (target == CodeType::ptx) SAFECU_TRY(check_all_ltoir(units));
  std::optional<Result<ObjectCodeState>> linked;
  SAFECU_TRY(run_on_link_thread([&] {
    int last_result = 0;
    linked.emplace(run(state, units, target, last_result));
    return last_result == NvJitLink::invalid_input;
  }));
  return std::move(*linked);  // NOLINT(bugprone-unchecked-optional-access): the job has run.
}

/// One call of `Linker::link`, which can take several tries.
class LinkJob {
 public:
  LinkJob(const LinkerState& state, CodeType target)
      : state_(state), target_(target), request_(state.request) {}

  Result<ObjectCode> finish() {
    inputs_ = SAFECU_TRY(check_link_inputs(request_, FurtherImages::link));
    if (needs_device_runtime(unresolved_symbols(inputs_.units))) SAFECU_TRY(add_device_runtime());
    Result<ObjectCodeState> linked = link_units(state_, inputs_.units, target_);
    if (!linked && misses_device_runtime(linked.error().message()) &&
        SAFECU_TRY(add_device_runtime())) {
      linked = link_units(state_, inputs_.units, target_);
    }
    if (!linked && inputs_.has_further_images) linked = without_further_images(linked.error());

    std::string notes;
    for (const std::string& note : inputs_.notes) notes += text("\nnote: ", note);
    if (linked) {
      linked->add_to_log(notes);
      return std::move(*linked).into_object();
    }
    // nvJitLink 12.4 leaves them out of its log.
    const std::string names =
        symbol_listing(unresolved_symbols(inputs_.units), [](const ImageSymbol&) { return true; });
    if (!names.empty()) notes += text("\nnote: no input defines ", names);
    return fail(linked.error().code(), linked.error().message(), notes);
  }

 private:
  /// Makes it the last input. Returns false if that was tried before, or if it cannot be read.
  Result<bool> add_device_runtime() {
    if (std::exchange(tried_device_runtime_, true)) return false;
    const Result<ObjectCode> runtime = read_device_runtime(*state_.nvjitlink);
    if (!runtime) {
      inputs_.notes.push_back(text("the device runtime is missing: ", runtime.error().message()));
      return false;
    }
    request_.inputs.push_back(*runtime);
    inputs_ = SAFECU_TRY(check_link_inputs(request_, FurtherImages::link));
    return true;
  }

  /// An input's further images must not stop a link that needs none of them.
  Result<ObjectCodeState> without_further_images(const Status& failure) {
    const Result<LinkInputs> firsts = check_link_inputs(request_, FurtherImages::leave_out);
    if (!firsts) return Failure(failure);
    Result<ObjectCodeState> linked = link_units(state_, firsts->units, target_);
    if (!linked) return Failure(failure);
    inputs_.notes.push_back(
        text("each input's images after its first were left out: ", failure.message()));
    return linked;
  }

  const LinkerState& state_;
  CodeType target_;
  LinkRequest request_;
  LinkInputs inputs_;
  bool tried_device_runtime_ = false;
};

Result<ObjectCode> check_and_run(const LinkerState& state, CodeType target) {
  SAFECU_TRY(check_target(state, target));
  return LinkJob(state, target).finish();
}

}  // namespace

Result<Linker> Linker::create(std::vector<ObjectCode> inputs, const LinkerOptions& options) {
  LinkerState state =
      SAFECU_TRY(during(prepare(std::move(inputs), options), "creating ", options.name));
  return Linker(std::make_shared<const LinkerState>(std::move(state)));
}

Result<ObjectCode> Linker::link(CodeType target) const {
  return during(check_and_run(*state_, target), "linking ", state_->name, " for ",
                state_->request.architecture);
}

}  // namespace safecu
