#include "compile/link_inputs.hpp"

#include <elf.h>

#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "core/ascii.hpp"
#include "core/fail.hpp"
#include "launch/mangled_name.hpp"
#include "library/image.hpp"
#include "library/image_formats.hpp"

namespace safecu::detail {
namespace {

using Symbols = std::vector<std::string_view>;

/// The strong definitions. An `ObjectCode`'s cubin was checked, so its offsets can be followed.
Symbols cubin_definitions(ByteView cubin) {
  const auto header = read_at<Elf64_Ehdr>(cubin, 0);
  const auto section = [&](std::uint64_t index) {
    return read_at<Elf64_Shdr>(cubin, header.e_shoff + index * sizeof(Elf64_Shdr));
  };
  Symbols symbols;
  const std::uint64_t count = header.e_shnum != 0 ? header.e_shnum : section(0).sh_size;
  for (std::uint64_t index = 0; index < count; ++index) {
    const Elf64_Shdr table = section(index);
    if (table.sh_type != SHT_SYMTAB) continue;
    const char* names = as_text(cubin).data() + section(table.sh_link).sh_offset;
    for (std::uint64_t offset = 0; offset < table.sh_size; offset += sizeof(Elf64_Sym)) {
      const auto symbol = read_at<Elf64_Sym>(cubin, table.sh_offset + offset);
      if (ELF64_ST_BIND(symbol.st_info) == STB_GLOBAL && symbol.st_shndx != SHN_UNDEF &&
          symbol.st_shndx != SHN_COMMON) {
        symbols.emplace_back(names + symbol.st_name);
      }
    }
  }
  return symbols;
}

/// Takes the next word, mark, comment or string from `ptx`, which is not empty.
std::string_view take_token(std::string_view& ptx) {
  const auto through = [&](std::string_view end, std::size_t from) {
    return std::min(ptx.find(end, from), ptx.size()) + end.size();
  };
  std::size_t size = std::max<std::size_t>(ptx.find_first_of(" \t\n()[]{},;=/\""), 1);
  if (ptx.starts_with("//")) size = through("\n", 2);
  if (ptx.starts_with("/*")) size = through("*/", 2);
  if (ptx.starts_with('"')) size = through("\"", 1);
  const std::string_view token = ptx.substr(0, size);
  ptx.remove_prefix(token.size());
  return token;
}

/// The first name after each `.visible`, apart from that of a function's result.
Symbols ptx_definitions(std::string_view ptx) {
  Symbols symbols;
  bool wanted = false;
  bool in_parentheses = false;
  while (!ptx.empty()) {
    const std::string_view token = take_token(ptx);
    const char first = token[0];
    const bool is_name = first == '_' || first == '$' || is_alphabetic(first);
    if (first == '(' || first == ')') in_parentheses = first == '(';
    if (token == ".visible") wanted = true;
    if (wanted && is_name && !in_parentheses) {
      symbols.push_back(token);
      wanted = false;
    }
  }
  return symbols;
}

/// 90 for any text that ends in "sm_90" or "sm_90a".
int architecture_number(std::string_view name) {
  int number = 0;
  std::from_chars(name.data() + name.rfind('_') + 1, name.data() + name.size(), number);
  return number;
}

Result<void> check_linkable(ByteView cubin, std::string_view architecture) {
  if (read_at<Elf64_Ehdr>(cubin, 0).e_type != ET_REL) {
    return fail(
        Errc::invalid_argument,
        "it is a finished cubin; compile it with relocatable_device_code, or nvcc -rdc=true");
  }
  const int own = architecture_number(SAFECU_TRY(check_cubin(cubin)));
  const int target = architecture_number(architecture);
  if (own / 10 == target / 10 && own <= target) return {};
  return fail(Errc::invalid_argument, "it cannot run on ", architecture);
}

}  // namespace

std::string describe_input(std::span<const ObjectCode> inputs, std::size_t index) {
  const Result<Image> image = check_image(inputs[index].code());
  return text("input ", index, " (", inputs[index].name(), ", ",
              image ? image->description : "LTO-IR", ")");
}

Result<void> check_link_inputs(std::span<const ObjectCode> inputs, std::string_view architecture) {
  std::unordered_map<std::string_view, std::size_t> defined_in;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const ByteView code = inputs[index].code();
    Symbols symbols;
    if (inputs[index].code_type() == CodeType::ptx) symbols = ptx_definitions(as_text(code));
    if (inputs[index].code_type() == CodeType::cubin) {
      if (const Result<void> linkable = check_linkable(code, architecture); !linkable) {
        return fail_in(linkable.error(), describe_input(inputs, index));
      }
      symbols = cubin_definitions(code);
    }
    for (const std::string_view symbol : symbols) {
      const std::size_t first = defined_in.emplace(symbol, index).first->second;
      if (first != index) {
        return fail(Errc::compile_failed, demangle(symbol), " is defined in both ",
                    describe_input(inputs, first), " and ", describe_input(inputs, index));
      }
    }
  }
  return {};
}

}  // namespace safecu::detail
