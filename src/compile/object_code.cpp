#include <safecu/compile/object_code.hpp>

#include "compile/files.hpp"
#include "compile/host_input.hpp"
#include "compile/object_code_state.hpp"
#include "core/fail.hpp"
#include "image/formats.hpp"
#include "image/image.hpp"

namespace safecu {

using namespace detail;
namespace fs = std::filesystem;

namespace {

CodeType code_type_of(ImageKind kind) {
  if (kind == ImageKind::ptx) return CodeType::ptx;
  if (kind == ImageKind::fatbin) return CodeType::fatbin;
  return kind == ImageKind::ltoir ? CodeType::ltoir : CodeType::cubin;
}

/// Keeps a leading image as it was checked and mended, and all other bytes as they are.
Result<ObjectCodeState> classify(ByteView bytes) {
  ObjectCodeState state;
  if (is_host_input(bytes)) {
    SAFECU_TRY(check_host_input(bytes));
    state.type = host_kind(bytes) == HostKind::archive ? CodeType::archive : CodeType::object;
    state.code = as_text(bytes);
    return state;
  }
  const Image image = SAFECU_TRY(check_image(bytes));
  state.type = code_type_of(image.kind);
  state.code = as_text(image.contents());
  state.code += as_text(bytes.subspan(image.input_size));
  return state;
}

Result<ObjectCode> read_object(ByteView bytes, const std::string& name,
                               std::vector<SymbolMapping> symbol_mapping) {
  ObjectCodeState state = SAFECU_TRY(during(classify(bytes), "reading ", name));
  state.name = name;
  state.symbol_mapping = std::move(symbol_mapping);
  return std::move(state).into_object();
}

}  // namespace

ObjectCode ObjectCodeState::into_object() && {
  if (type == CodeType::ptx) code.resize(code.find_last_not_of('\0') + 1);
  return ObjectCode(std::make_shared<const ObjectCodeState>(std::move(*this)));
}

Result<ObjectCode> ObjectCode::from_data(std::span<const std::byte> code,
                                         std::vector<SymbolMapping> symbol_mapping) {
  return read_object(code, "code in memory", std::move(symbol_mapping));
}

Result<ObjectCode> ObjectCode::from_file(const fs::path& path,
                                         std::vector<SymbolMapping> symbol_mapping) {
  const auto bytes = SAFECU_TRY(during(read_image_file(path), "reading ", path.native()));
  return read_object(bytes, path.native(), std::move(symbol_mapping));
}

std::span<const std::byte> ObjectCode::code() const noexcept {
  return std::as_bytes(std::span(state_->code));
}

CodeType ObjectCode::code_type() const noexcept { return state_->type; }
const std::string& ObjectCode::name() const noexcept { return state_->name; }
const std::string& ObjectCode::log() const noexcept { return state_->log; }

const std::vector<SymbolMapping>& ObjectCode::symbol_mapping() const noexcept {
  return state_->symbol_mapping;
}

Result<void> ObjectCode::save(const fs::path& path) const {
  return during(replace_file(path, state_->code), "saving ", name(), " to ", path.native());
}

Result<Library> ObjectCode::load(const Device& device, const LibraryOptions& options) const {
  LibraryOptions merged = options;
  merged.symbol_mapping.insert(merged.symbol_mapping.end(), symbol_mapping().begin(),
                               symbol_mapping().end());
  return during(Library::load_data(device, code(), merged), name());
}

}  // namespace safecu
