#include <algorithm>
#include <array>
#include <safecu/compile/linker.hpp>

#include "compile/compilers.hpp"
#include "compile/flags.hpp"
#include "compile/link_inputs.hpp"
#include "compile/link_thread.hpp"
#include "compile/object_code_state.hpp"
#include "core/fail.hpp"

namespace safecu {

using namespace detail;

struct detail::LinkerState {
  const NvJitLink* nvjitlink = nullptr;
  std::string name;
  std::vector<ObjectCode> inputs;
  std::vector<SymbolMapping> symbol_mapping;
  std::string architecture;
  Flags flags;
};

namespace {

/// In the order of `CodeType`.
constexpr std::array input_types{NvJitLink::Input::ptx, NvJitLink::Input::cubin,
                                 NvJitLink::Input::ltoir, NvJitLink::Input::fatbin};

bool is_ltoir(const ObjectCode& input) {
  return input.code_type() == CodeType::ltoir || ObjectCodeState::of(input).only_ltoir;
}

std::vector<std::string> as_symbols(std::vector<std::string> names, const LinkerState& state) {
  for (std::string& name : names) {
    const auto found = std::ranges::find(state.symbol_mapping, name, &SymbolMapping::name);
    if (found != state.symbol_mapping.end()) name = found->symbol;
  }
  return names;
}

Flags flags_for(const LinkerOptions& options, const LinkerState& state) {
  Flags flags;
  flags.add_value("-arch=", state.architecture);
  flags.add("-maxrregcount=", options.max_register_count);
  flags.add("-verbose", options.verbose);
  flags.add("-lto", std::ranges::any_of(state.inputs, [&](const ObjectCode& input) {
              // nvJitLink fails if it is asked to optimize and has no LTO-IR.
              return is_ltoir(input) ||
                     (options.link_time_optimization && ObjectCodeState::of(input).has_ltoir);
            }));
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
  state.inputs = std::move(inputs);
  for (const ObjectCode& input : state.inputs) {
    state.symbol_mapping.insert(state.symbol_mapping.end(), input.symbol_mapping().begin(),
                                input.symbol_mapping().end());
  }
  state.nvjitlink = SAFECU_TRY(open_nvjitlink());
  state.architecture = SAFECU_TRY(architecture_name(options.arch));
  state.flags = flags_for(options, state);
  SAFECU_TRY(state.flags.check());
  return state;
}

Result<void> check_target(const LinkerState& state, CodeType target) {
  if (target == CodeType::cubin) return check_real_architecture(state.architecture);
  if (target != CodeType::ptx)
    return fail(Errc::invalid_argument, "the target must be cubin or ptx");
  const auto other = std::ranges::find_if_not(state.inputs, is_ltoir);
  if (other == state.inputs.end()) return {};
  return fail(Errc::invalid_argument, "only LTO-IR can be linked to PTX, and ",
              describe_input(state.inputs, other - state.inputs.begin()), " is not");
}

Result<ObjectCode> run(const LinkerState& state, CodeType target, int& last_result) {
  const NvJitLink& api = *state.nvjitlink;
  CompilerHandle link(api.destroy);
  const auto check = [&](int result, Errc code) -> Result<void> {
    last_result = result;
    if (result == 0) return {};
    const std::string log = link.get() != nullptr ? api.error_log.log(link.get()) : "";
    return fail(code, "error ", result, " from nvJitLink", log.empty() ? "" : ":\n", log);
  };

  std::vector<const char*> flags = state.flags.pointers();
  if (target == CodeType::ptx) flags.push_back("-ptx");
  const int created =
      api.create(link.out(), static_cast<std::uint32_t>(flags.size()), flags.data());
  if (const Result<void> checked = check(created, Errc::invalid_argument); !checked) {
    // It has a log, but nvJitLink 12.4 can crash on destroying it, so it is leaked.
    *link.out() = nullptr;
    return Failure(checked.error());
  }
  for (std::size_t index = 0; index < state.inputs.size(); ++index) {
    const ObjectCodeState& input = ObjectCodeState::of(state.inputs[index]);
    const int result = api.add_data(
        link.get(), input_types[static_cast<std::size_t>(input.type)], input.code.c_str(),
        input.code.size() + (input.type == CodeType::ptx ? 1 : 0), input.name.c_str());
    if (const Result<void> added = check(result, Errc::compile_failed); !added) {
      return fail_in(added.error(), describe_input(state.inputs, index));
    }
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
    return fail(Errc::compile_failed, "nvJitLink failed:\n", object.log);
  }
  if (const std::string info = api.info_log.log(link.get()); !info.empty()) {
    object.log += text(object.log.empty() ? "" : "\n", info);
  }
  return std::move(object).into_object();
}

Result<ObjectCode> check_and_run(const LinkerState& state, CodeType target) {
  SAFECU_TRY(check_target(state, target));
  SAFECU_TRY(check_link_inputs(state.inputs, state.architecture));
  std::optional<Result<ObjectCode>> linked;
  SAFECU_TRY(run_on_link_thread([&] {
    int last_result = 0;
    linked.emplace(run(state, target, last_result));
    return last_result == NvJitLink::invalid_input;
  }));
  return *linked;  // NOLINT(bugprone-unchecked-optional-access): the job has run.
}

}  // namespace

Result<Linker> Linker::create(std::vector<ObjectCode> inputs, const LinkerOptions& options) {
  LinkerState state =
      SAFECU_TRY(during(prepare(std::move(inputs), options), "creating ", options.name));
  return Linker(std::make_shared<const LinkerState>(std::move(state)));
}

Result<ObjectCode> Linker::link(CodeType target) const {
  return during(check_and_run(*state_, target), "linking ", state_->name, " for ",
                state_->architecture);
}

}  // namespace safecu
