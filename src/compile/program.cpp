#include <array>
#include <safecu/compile/program.hpp>

#include "compile/compilers.hpp"
#include "compile/flags.hpp"
#include "compile/object_code_state.hpp"
#include "compile/program_state.hpp"
#include "compile/source_text.hpp"
#include "core/fail.hpp"
#include "library/compiler_log.hpp"

namespace safecu {

using namespace detail;

namespace {

constexpr std::array ofast_levels{"", "min", "mid", "max"};

Flags flags_for(const ProgramOptions& options, const ProgramState& state) {
  Flags flags;
  flags.add_value("--gpu-architecture=", state.architecture);
  flags.add("--relocatable-device-code=true", options.relocatable_device_code);
  flags.add("--device-debug", options.debug);
  flags.add("--generate-line-info", options.lineinfo);
  flags.add("--ptxas-options=", options.ptxas_options);
  flags.add("--maxrregcount=", options.max_register_count);
  flags.add("--use_fast_math", options.use_fast_math);
  flags.add("--ftz=", options.ftz, "true", "false");
  flags.add("--prec-sqrt=", options.prec_sqrt, "true", "false");
  flags.add("--prec-div=", options.prec_div, "true", "false");
  flags.add("--fmad=", options.fma, "true", "false");
  for (const MacroDefinition& macro : options.define_macro) {
    flags.add_value("--define-macro=", text(macro.name, "=", macro.value));
  }
  flags.add("--undefine-macro=", options.undefine_macro);
  for (const auto* folders : {&options.include_path, &state.nvrtc->include_folders}) {
    for (const auto& folder : *folders) flags.add_value("--include-path=", folder.native());
  }
  flags.add("--pre-include=", options.pre_include);
  flags.add_value("--std=c++", text(static_cast<int>(options.std)));
  flags.add("--disable-warnings", options.disable_warnings);
  const bool has_cache = std::pair(state.nvrtc->major, state.nvrtc->minor) >= std::pair(12, 9);
  flags.add("--no-cache", options.no_cache && has_cache);
  flags.add("--pch", options.pch);
  flags.add_value("--create-pch=", options.create_pch.native());
  flags.add_value("--use-pch=", options.use_pch.native());
  flags.add_value("--pch-dir=", options.pch_dir.native());
  flags.add("--minimal", options.minimal);
  flags.add("--split-compile=", options.split_compile);
  flags.add_value("--Ofast-compile=",
                  ofast_levels.at(static_cast<std::size_t>(options.ofast_compile)));
  flags.add("", options.extra_flags);
  return flags;
}

Result<ProgramState> prepare(std::string_view source, const ProgramOptions& options) {
  ProgramState state;
  SAFECU_TRY(check_no_nul(options.name, "the name"));
  if (static_cast<std::size_t>(options.ofast_compile) >= ofast_levels.size()) {
    return fail(Errc::invalid_argument, static_cast<int>(options.ofast_compile),
                " is not an OfastCompile");
  }
  state.name = options.name;
  const auto read = [&](std::string_view raw, std::string_view what) -> Result<std::string> {
    SourceText mended = SAFECU_TRY(read_source(raw, what));
    if (!options.disable_warnings) state.notes += mended.note;
    return std::move(mended.text);
  };
  state.source = SAFECU_TRY(read(source, "the source"));
  for (const ProgramHeader& header : options.headers) {
    SAFECU_TRY(check_no_nul(header.name, "a header's name"));
    std::string contents = SAFECU_TRY(read(header.source, header.name));
    state.headers.push_back({header.name, std::move(contents)});
  }
  state.nvrtc = SAFECU_TRY(open_nvrtc());
  state.architecture = SAFECU_TRY(architecture_name(options.arch));
  state.flags = flags_for(options, state);
  SAFECU_TRY(state.flags.check());
  return state;
}

Result<const Output*> output_for(const ProgramState& state, CodeType target) {
  if (target == CodeType::ptx) return &state.nvrtc->ptx;
  if (target == CodeType::ltoir) return &state.nvrtc->ltoir;
  if (target != CodeType::cubin) {
    return fail(Errc::invalid_argument, "the target must be ptx, cubin or ltoir");
  }
  SAFECU_TRY(check_real_architecture(state.architecture));
  return &state.nvrtc->cubin;
}

/// One run of NVRTC, which can compile a program only once.
class Compilation {
 public:
  explicit Compilation(const ProgramState& state)
      : state_(state), nvrtc_(*state.nvrtc), program_(nvrtc_.destroy) {}

  Result<ObjectCode> run(CodeType target, const std::vector<std::string>& expressions) {
    const Output* output = SAFECU_TRY(output_for(state_, target));
    SAFECU_TRY(create());
    for (const std::string& expression : expressions) {
      SAFECU_TRY(check_no_nul(expression, "a name expression"));
      SAFECU_TRY(check(nvrtc_.add_name_expression(program_.get(), expression.c_str())));
    }
    std::vector<const char*> flags = state_.flags.pointers();
    if (target == CodeType::ltoir) flags.push_back("--dlink-time-opt");
    SAFECU_TRY(check(nvrtc_.compile(program_.get(), static_cast<int>(flags.size()), flags.data())));

    ObjectCodeState object;
    object.name = state_.name;
    object.type = target;
    object.code = output->bytes(program_.get());
    if (object.code.size() <= 1) {
      return fail(Errc::invalid_argument, "NVRTC made no code of this type; see extra_flags");
    }
    object.symbol_mapping = SAFECU_TRY(symbols(expressions));
    object.log = nvrtc_.log.log(program_.get());
    object.add_to_log(state_.notes);
    return std::move(object).into_object();
  }

 private:
  Result<void> check(int result) const {
    if (result == 0) return {};
    const std::string log = program_.get() != nullptr ? nvrtc_.log.log(program_.get()) : "";
    return fail(result == Nvrtc::invalid_option ? Errc::invalid_argument : Errc::compile_failed,
                nvrtc_.error_string(result), " from NVRTC ", nvrtc_.major, ".", nvrtc_.minor,
                log.empty() ? "" : ":\n", with_advice(log), state_.notes);
  }

  Result<void> create() {
    std::vector<const char*> names;
    std::vector<const char*> sources;
    for (const ProgramHeader& header : state_.headers) {
      names.push_back(header.name.c_str());
      sources.push_back(header.source.c_str());
    }
    return check(nvrtc_.create(program_.out(), state_.source.c_str(), state_.name.c_str(),
                               static_cast<int>(names.size()), sources.data(), names.data()));
  }

  Result<std::vector<SymbolMapping>> symbols(const std::vector<std::string>& expressions) const {
    std::vector<SymbolMapping> mapping;
    for (const std::string& expression : expressions) {
      const char* symbol = nullptr;
      SAFECU_TRY(check(nvrtc_.lowered_name(program_.get(), expression.c_str(), &symbol)));
      mapping.push_back({expression, symbol});
      // NVRTC wants a variable's address, and a lookup is for the variable.
      if (expression.starts_with('&')) mapping.push_back({expression.substr(1), symbol});
    }
    return mapping;
  }

  const ProgramState& state_;
  const Nvrtc& nvrtc_;
  CompilerHandle program_;
};

}  // namespace

Result<Program> Program::create(std::string_view source, const ProgramOptions& options) {
  ProgramState state = SAFECU_TRY(during(prepare(source, options), "creating ", options.name));
  return Program(std::make_shared<const ProgramState>(std::move(state)));
}

Result<ObjectCode> Program::compile(CodeType target,
                                    const std::vector<std::string>& name_expressions) const {
  return during(Compilation(*state_).run(target, name_expressions), "compiling ", state_->name,
                " for ", state_->architecture);
}

}  // namespace safecu
