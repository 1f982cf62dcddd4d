// A compile through a ProgramCache. It keeps two entries. One has the code, the log, and each name
// expression and its symbol. The other has the stamps of the headers and their fingerprint, and
// saves a hit from reading them.
#include <algorithm>

#include "compile/includes.hpp"
#include "compile/object_code_state.hpp"
#include "compile/program_state.hpp"
#include "compile/program_store.hpp"
#include "core/fail.hpp"

namespace safecu {

using namespace detail;

namespace {

/// Whether a hit would skip writing a file, or the key could not cover one that is read. NVRTC
/// goes on using a precompiled header after the headers in it have changed.
bool uses_a_file(std::string_view flag) {
  flag.remove_prefix(std::min(flag.find_first_not_of(" -"), flag.size()));
  return flag.starts_with("pch") || flag.starts_with("create-pch") || flag.starts_with("use-pch") ||
         flag.starts_with("time") || flag.starts_with("fdevice-time-trace");
}

std::string key_of_program(const ProgramState& state) {
  const Nvrtc& nvrtc = *state.nvrtc;
  std::string key = text("NVRTC ", nvrtc.major, ".", nvrtc.minor, " ", state.flags.all().size(),
                         " ", state.headers.size(), "\n");
  for (const auto* field : {&nvrtc.build, &state.name, &state.source, &state.notes}) {
    append_sized(key, *field);
  }
  for (const std::string& flag : state.flags.all()) append_sized(key, flag);
  for (const ProgramHeader& header : state.headers) {
    append_sized(key, header.name);
    append_sized(key, header.source);
  }
  return key;
}

std::optional<std::string> fingerprint_of_headers(const ProgramState& state, std::string_view key,
                                                  ProgramStore& store) {
  std::vector<std::string> kept = store.find(key);
  if (!kept.empty() && FileStamps::hold(std::span(kept).first(kept.size() - 1))) return kept.back();
  std::optional<IncludedFiles> files = included_files(
      {state.name, state.source, state.headers, state.flags.all(), state.nvrtc->include_folders});
  if (!files) return std::nullopt;
  kept = std::move(files->stamps).saved();
  if (!kept.empty()) {
    kept.push_back(files->fingerprint);
    store.add(key, kept);
  }
  return std::move(files->fingerprint);
}

/// All that the result depends on, if that is known.
std::optional<std::string> key_of_result(const ProgramState& state, CodeType target,
                                         const std::vector<std::string>& expressions,
                                         ProgramStore& store) {
  if (std::ranges::any_of(state.flags.all(), uses_a_file)) return std::nullopt;
  std::string key = key_of_program(state);
  const std::optional<std::string> headers = fingerprint_of_headers(state, key, store);
  if (!headers) return std::nullopt;
  append_sized(key, *headers);
  append_sized(key, text(static_cast<int>(target)));
  for (const std::string& expression : expressions) append_sized(key, expression);
  return key;
}

std::vector<std::string> fields_of_result(const ObjectCode& object) {
  std::vector<std::string> fields;
  fields.emplace_back(reinterpret_cast<const char*>(object.code().data()), object.code().size());
  fields.emplace_back(object.log());
  for (const auto& [expression, symbol] : object.symbol_mapping()) {
    fields.insert(fields.end(), {expression, symbol});
  }
  return fields;
}

std::optional<ObjectCodeState> result_from(std::vector<std::string> fields) {
  if (fields.empty() || fields.size() % 2 != 0) return std::nullopt;
  ObjectCodeState object;
  object.code = std::move(fields[0]);
  object.log = std::move(fields[1]);
  for (std::size_t i = 2; i < fields.size(); i += 2) {
    object.symbol_mapping.push_back({std::move(fields[i]), std::move(fields[i + 1])});
  }
  return object;
}

}  // namespace

Result<ObjectCode> Program::compile_cached(CodeType target,
                                           const std::vector<std::string>& name_expressions,
                                           const ProgramCache& cache) const {
  ProgramStore& store = *cache.store_;
  const auto present_key = [&] { return key_of_result(*state_, target, name_expressions, store); };
  const std::optional<std::string> key = present_key();
  if (std::optional<ObjectCodeState> found = key ? result_from(store.find(*key)) : std::nullopt) {
    ++store.hits;
    found->name = state_->name;
    found->type = target;
    return std::move(*found).into_object();
  }
  ++(key ? store.misses : store.bypasses);
  ObjectCode made = SAFECU_TRY(compile(target, name_expressions));
  // A header that has changed meanwhile may have been read in either form.
  if (key && key == present_key()) store.add(*key, fields_of_result(made));
  return made;
}

}  // namespace safecu
