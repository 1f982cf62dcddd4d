// Reads a cubin, and checks that every offset, size and index in its ELF structure stays inside it.
#include <algorithm>
#include <array>
#include <bit>
#include <unordered_map>
#include <vector>

#include "core/fail.hpp"
#include "image/elf.hpp"
#include "image/formats.hpp"

namespace safecu::detail {
namespace {

constexpr Elf64_Word nv_info_section = SHT_LOPROC;
constexpr Elf64_Word nv_call_graph_section = SHT_LOPROC + 1;
constexpr Elf64_Word nv_prototype_section = SHT_LOPROC + 2;
constexpr Elf64_Word nv_user_constant_section = SHT_LOPROC + 0x67;
constexpr Elf64_Word nv_compat_section = SHT_LOPROC + 0x86;

/// The symbol type of a relocatable cubin's variables, and the flag of those in shared memory.
constexpr unsigned nv_variable_symbol = STT_LOPROC;
constexpr unsigned nv_shared_symbol = 0x40;
constexpr unsigned nv_kernel_symbol = 0x10;

/// The head of a record in .nv.info and .nv.compat.
struct Attribute {
  std::uint8_t format;
  std::uint8_t name;
  std::uint16_t value;
};
constexpr std::uint8_t value_is_a_size = 4;
constexpr std::uint8_t compat_architecture_specific = 9;
/// A kernel's .nv.info has one of these for each parameter: the second where they are large.
constexpr std::uint8_t info_param = 0x17;
constexpr std::uint8_t info_large_param = 0x45;
/// It has this, with the size of all parameters, if there are any.
constexpr std::uint8_t info_param_bytes = 0x19;
/// These give a function's frame, least and most stack, and registers, as a `SymbolRecord`.
constexpr std::array<std::uint8_t, 4> infos_of_function{0x11, 0x12, 0x23, 0x2f};

/// A record of the call graph or the prototypes, or the value of some attributes.
struct SymbolRecord {
  std::uint32_t symbol;
  std::uint32_t value;
};

constexpr std::uint64_t largest_alignment = std::uint64_t{1} << 24;

Failure foreign_elf(const Elf64_Ehdr& header) {
  if (header.e_machine == EM_AMDGPU) return bad_image("it is code for an AMD GPU");
  return bad_image("it is a host ",
                   header.e_type == ET_REL ? "object file, not a cubin; give it to a Linker, or"
                                           : "program or shared library, not a cubin;",
                   " build the kernels with nvcc -fatbin, -cubin or -ptx");
}

class Cubin {
 public:
  Cubin(const ElfFile& elf, std::size_t input_size)
      : elf_(elf), sections_(elf.sections()), input_size_(input_size), unread_(input_size) {}

  Result<ImageInfo> check() {
    for (std::size_t index = 0; index < sections_.size(); ++index) {
      if (is_relocatable()) SAFECU_TRY(check_for_linking(index));
      SAFECU_TRY(check_contents(index));
    }
    return info();
  }

 private:
  bool is_relocatable() const { return elf_.header().e_type == ET_REL; }

  /// How many symbols the table has that the section at `index` links to.
  std::uint64_t symbol_count(std::size_t index) const {
    return elf_.contents(sections_[sections_[index].sh_link]).size() / sizeof(Elf64_Sym);
  }

  /// nvJitLink crashes where these fields are out of range.
  Result<void> check_for_linking(std::size_t index) const {
    const Elf64_Shdr& section = sections_[index];
    if (std::popcount(section.sh_addralign) > 1 || section.sh_addralign > largest_alignment) {
      return elf_.damaged("section ", index, " has an alignment of ", section.sh_addralign);
    }
    // Code names its function there, with the number of registers in the top byte.
    const bool is_code = section.sh_type == SHT_PROGBITS && (section.sh_flags & SHF_EXECINSTR) != 0;
    const bool names_section =
        section.sh_type == nv_info_section || (section.sh_flags & SHF_INFO_LINK) != 0;
    if (is_code ? (section.sh_info & 0xffffff) >= symbol_count(index)
                : names_section && section.sh_info >= sections_.size()) {
      return elf_.damaged("section ", index, " belongs to no function");
    }
    return {};
  }

  Result<void> check_symbol_records(std::size_t index, ByteView records) {
    if (!is_relocatable()) return {};
    for (std::size_t offset = 0; offset < records.size(); offset += sizeof(SymbolRecord)) {
      if (!holds(records, offset, sizeof(SymbolRecord)) ||
          read_at<SymbolRecord>(records, offset).symbol >= symbol_count(index)) {
        return elf_.damaged("a record in section ", index, " names no symbol");
      }
    }
    return {};
  }

  Result<void> check_contents(std::size_t index) {
    Result<void> (Cubin::*check_table)(std::size_t, ByteView) = nullptr;
    switch (sections_[index].sh_type) {
      case SHT_SYMTAB:
        check_table = &Cubin::check_symbols;
        break;
      case SHT_REL:
        check_table = &Cubin::check_relocations<Elf64_Rel>;
        break;
      case SHT_RELA:
        check_table = &Cubin::check_relocations<Elf64_Rela>;
        break;
      case SHT_NOTE:
        check_table = &Cubin::check_notes;
        break;
      case nv_info_section:
      case nv_compat_section:
        check_table = &Cubin::check_attributes;
        break;
      case nv_call_graph_section:
      case nv_prototype_section:
        check_table = &Cubin::check_symbol_records;
        break;
      default:
        return {};
    }
    // Tables that all cover the same bytes would make this check take quadratic time.
    const ByteView table = elf_.contents(sections_[index]);
    if (table.size() > unread_) return elf_.damaged("its tables overlap");
    unread_ -= table.size();
    return (this->*check_table)(index, table);
  }

  Result<void> check_record_size(std::size_t index, std::size_t size) const {
    if (sections_[index].sh_entsize == size && sections_[index].sh_size % size == 0) return {};
    return elf_.damaged("section ", index, " is not made of ", size, "-byte records");
  }

  Result<void> check_symbols(std::size_t index, ByteView table) {
    SAFECU_TRY(check_record_size(index, sizeof(Elf64_Sym)));
    const ByteView names = SAFECU_TRY(elf_.strings(sections_[index].sh_link));
    symbol_table_ = index;
    for (std::size_t offset = 0; offset < table.size(); offset += sizeof(Elf64_Sym)) {
      const auto symbol = read_at<Elf64_Sym>(table, offset);
      if (symbol.st_name >= names.size() ||
          (symbol.st_shndx >= sections_.size() && symbol.st_shndx < SHN_LORESERVE)) {
        return elf_.damaged("symbol ", offset / sizeof symbol,
                            " has a name or section out of range");
      }
    }
    return {};
  }

  template <class Relocation>
  Result<void> check_relocations(std::size_t index, ByteView table) {
    if (table.empty()) return {};
    SAFECU_TRY(check_record_size(index, sizeof(Relocation)));
    const Elf64_Shdr& section = sections_[index];
    if (section.sh_info >= sections_.size())
      return elf_.damaged("section ", index, " patches nothing");
    const std::uint64_t symbols = symbol_count(index);
    const Elf64_Word patched = sections_[section.sh_info].sh_type;
    const bool patches_data =
        patched == nv_initialized_global_section || patched == nv_user_constant_section;
    for (std::size_t offset = 0; offset < table.size(); offset += sizeof(Relocation)) {
      const auto relocation = read_at<Relocation>(table, offset);
      if (ELF64_R_SYM(relocation.r_info) >= symbols ||
          relocation.r_offset > sections_[section.sh_info].sh_size) {
        return elf_.damaged("a relocation in section ", index,
                            " has a symbol or offset out of range");
      }
      if (patches_data) in_data_.push_back(ELF64_R_SYM(relocation.r_info));
    }
    return {};
  }

  Result<void> check_notes(std::size_t index, ByteView table) {
    for (std::uint64_t offset = 0; holds(table, offset, sizeof(Elf64_Nhdr));) {
      const auto note = read_at<Elf64_Nhdr>(table, offset);
      const std::uint64_t size = sizeof note + (note.n_namesz + 3ULL) / 4 * 4 + note.n_descsz;
      if (!holds(table, offset, size)) return elf_.damaged("a note overruns section ", index);
      offset += (size + 3) / 4 * 4;
    }
    return {};
  }

  Result<void> check_attributes(std::size_t index, ByteView table) {
    std::size_t params = 0;
    bool has_param_bytes = false;
    for (std::uint64_t offset = 0; holds(table, offset, sizeof(Attribute));) {
      const auto attribute = read_at<Attribute>(table, offset);
      const std::size_t size = attribute.format == value_is_a_size ? attribute.value : 0;
      offset += sizeof attribute + size;
      if (offset > table.size()) return elf_.damaged("an attribute overruns section ", index);
      if (is_relocatable() && sections_[index].sh_type == nv_info_section &&
          std::ranges::count(infos_of_function, attribute.name) != 0) {
        if (size < sizeof(SymbolRecord))
          return elf_.damaged("an attribute in section ", index, " has no value");
        SAFECU_TRY(check_symbol_records(index, table.subspan(offset - size, sizeof(SymbolRecord))));
      }
      if (sections_[index].sh_type == nv_compat_section &&
          attribute.name == compat_architecture_specific) {
        architecture_specific_ = attribute.value != 0;
      }
      if (attribute.name == info_param || attribute.name == info_large_param) ++params;
      if (attribute.name == info_param_bytes && attribute.value != 0) has_param_bytes = true;
    }
    // A later compiler may describe parameters in a way that is not known here.
    if (sections_[index].sh_type == nv_info_section && (params != 0 || !has_param_bytes)) {
      param_counts_[sections_[index].sh_info] = params;
    }
    return {};
  }

  std::vector<ImageSymbol> symbols() {
    using Linkage = ImageSymbol::Linkage;
    std::vector<ImageSymbol> found;
    if (sections_[symbol_table_].sh_type != SHT_SYMTAB) return found;
    const ByteView table = elf_.contents(sections_[symbol_table_]);
    const char* names = as_text(elf_.contents(sections_[sections_[symbol_table_].sh_link])).data();
    std::ranges::sort(in_data_);
    // Symbols that all share one long name would take quadratic time and memory.
    std::size_t name_bytes = 0;
    for (std::size_t index = 0; index < table.size() / sizeof(Elf64_Sym); ++index) {
      const auto symbol = read_at<Elf64_Sym>(table, index * sizeof(Elf64_Sym));
      const std::string_view name = names + symbol.st_name;
      name_bytes += name.size();
      if (name_bytes > 4 * input_size_) break;
      const unsigned type = ELF64_ST_TYPE(symbol.st_info);
      const bool is_global = ELF64_ST_BIND(symbol.st_info) == STB_GLOBAL;
      const bool is_data = type == STT_OBJECT || type == nv_variable_symbol;
      const bool is_shared = is_data && (symbol.st_other & nv_shared_symbol) != 0;
      Linkage linkage = Linkage::repeatable;
      if (symbol.st_shndx == SHN_UNDEF) {
        if (!is_global || is_shared || driver_provides(name)) continue;
        linkage = Linkage::undefined;
      } else if (is_global && symbol.st_shndx != SHN_COMMON) {
        linkage = Linkage::unique;
      } else if (type != STT_FUNC && (!is_data || is_shared)) {
        continue;
      }
      found.push_back({std::string(name), linkage, is_data && !is_shared,
                       std::ranges::binary_search(in_data_, index)});
      found.back().is_local = ELF64_ST_BIND(symbol.st_info) == STB_LOCAL;
      const auto count = param_counts_.find(symbol.st_shndx);
      if (type == STT_FUNC && (symbol.st_other & nv_kernel_symbol) != 0 &&
          linkage != Linkage::undefined && symbol.st_shndx < SHN_LORESERVE &&
          count != param_counts_.end()) {
        found.back().param_count = count->second;
      }
    }
    return found;
  }

  ImageInfo info() {
    const Elf64_Ehdr& header = elf_.header();
    // ABI version 8 moved the architecture and its "a" flag.
    const bool moved = header.e_ident[EI_ABIVERSION] >= 8;
    const auto number = static_cast<int>((header.e_flags >> (moved ? 8 : 0)) & 0xff);
    const bool specific = architecture_specific_ || (header.e_flags & (moved ? 0x8 : 0x800)) != 0;
    ImageInfo out;
    out.architectures = {{ImageKind::cubin, number, specific ? "a" : ""}};
    out.symbols = symbols();
    out.relocatable = is_relocatable();
    out.input_size = elf_.size();
    out.description = text(out.relocatable ? "a relocatable cubin" : "a cubin", " for sm_", number,
                           out.architectures[0].suffix);
    return out;
  }

  const ElfFile& elf_;
  std::span<const Elf64_Shdr> sections_;
  std::size_t input_size_;
  std::size_t unread_;
  bool architecture_specific_ = false;
  std::size_t symbol_table_ = 0;
  /// The positions of the symbols whose addresses are in variables' initial values.
  std::vector<std::uint64_t> in_data_;
  std::unordered_map<std::size_t, std::size_t> param_counts_;  // By the section of the code.
};

}  // namespace

Result<ImageInfo> check_cubin(ByteView bytes) {
  const auto header = elf_header(bytes);
  if (header && header->e_machine != EM_CUDA) return foreign_elf(*header);
  const ElfFile elf = SAFECU_TRY(ElfFile::read(bytes, header ? "cubin" : "ELF file"));
  return Cubin(elf, bytes.size()).check();
}

}  // namespace safecu::detail
