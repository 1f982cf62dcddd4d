#include <algorithm>
#include <array>
#include <safecu/compile/linker.hpp>

#include "compile/compilers.hpp"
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
  std::vector<ObjectCode> inputs;
  std::vector<SymbolMapping> symbol_mapping;
  std::string architecture;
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
  flags.add_value("-arch=", state.architecture);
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
  state.inputs = std::move(inputs);
  state.link_time_optimization = options.link_time_optimization;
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

Result<ObjectCode> check_and_run(const LinkerState& state, CodeType target) {
  SAFECU_TRY(check_target(state, target));
  LinkInputs inputs = SAFECU_TRY(check_link_inputs(state.inputs, state.architecture));
  const Units units = inputs.units;
  Result<ObjectCodeState> linked = link_units(state, units, target);
  if (!linked && units.size() > state.inputs.size()) {
    // An input's further images must not stop a link that needs none of them.
    if (auto firsts = link_units(state, units.first(state.inputs.size()), target)) {
      inputs.notes.push_back(
          text("each input's images after its first were left out: ", linked.error().message()));
      linked = std::move(firsts);
    }
  }
  std::string notes;
  for (const std::string& note : inputs.notes) notes += text("\nnote: ", note);
  if (linked) {
    linked->add_to_log(notes);
    return std::move(*linked).into_object();
  }
  // nvJitLink 12.4 leaves them out of its log.
  if (const std::string names = unresolved_symbols(units); !names.empty()) {
    notes += text("\nnote: no input defines ", names);
  }
  return fail(linked.error().code(), linked.error().message(), notes);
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
