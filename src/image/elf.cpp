#include "image/elf.hpp"

namespace safecu::detail {
namespace {

/// Relocatable cubins give zeroed global, shared and local memory section types of their own.
bool takes_file_space(const Elf64_Shdr& section) {
  if (section.sh_type == SHT_NULL || section.sh_type == SHT_NOBITS) return false;
  return section.sh_type < SHT_LOPROC || section.sh_type == nv_initialized_global_section ||
         (section.sh_flags & SHF_WRITE) == 0;
}

}  // namespace

std::optional<Elf64_Ehdr> elf_header(ByteView bytes) {
  if (!as_text(bytes).starts_with(elf_magic) || bytes.size() < sizeof(Elf64_Ehdr)) return {};
  return read_at<Elf64_Ehdr>(bytes, 0);
}

Result<ElfFile> ElfFile::read(ByteView bytes, std::string_view noun) {
  ElfFile file(bytes, noun);
  SAFECU_TRY(file.read_header());
  SAFECU_TRY(file.read_sections());
  SAFECU_TRY(file.check_segments());
  SAFECU_TRY(file.read_names());
  return file;
}

ByteView ElfFile::contents(const Elf64_Shdr& section) const {
  return takes_file_space(section) ? bytes_.subspan(section.sh_offset, section.sh_size)
                                   : ByteView();
}

bool ElfFile::is_named(const Elf64_Shdr& section, std::string_view name) const {
  const std::string_view from = as_text(names_).substr(section.sh_name);
  return from.starts_with(name) && from[name.size()] == '\0';
}

Result<ByteView> ElfFile::strings(std::uint64_t index) const {
  if (index < sections_.size() && sections_[index].sh_type == SHT_STRTAB) {
    const ByteView table = contents(sections_[index]);
    if (!table.empty() && table.back() == std::byte{0}) return table;
  }
  return damaged("section ", index, " should be a string table that ends in a NUL");
}

Result<void> ElfFile::read_header() {
  if (!holds(bytes_, 0, sizeof header_)) return cut_short(0, sizeof header_, "its header");
  header_ = read_at<Elf64_Ehdr>(bytes_, 0);
  if (!as_text(bytes_).starts_with(elf_magic)) return damaged("it does not start as ELF does");
  if (header_.e_ident[EI_CLASS] != ELFCLASS64 || header_.e_ident[EI_DATA] != ELFDATA2LSB) {
    return bad_image("it is not a 64-bit little-endian ", noun_);
  }
  if (header_.e_shoff == 0) return bad_image("the ", noun_, " has no section table");
  if (header_.e_ehsize != sizeof header_ || header_.e_shentsize != sizeof(Elf64_Shdr) ||
      (header_.e_phnum != 0 && header_.e_phentsize != sizeof(Elf64_Phdr))) {
    return damaged("its header gives wrong sizes for ELF's records");
  }
  return {};
}

Result<void> ElfFile::read_sections() {
  const std::uint64_t start = header_.e_shoff;
  std::uint64_t count = header_.e_shnum;
  // A count that does not fit the header is kept in the first section.
  if (count == 0 && holds(bytes_, start, sizeof(Elf64_Shdr))) {
    count = read_at<Elf64_Shdr>(bytes_, start).sh_size;
  } else if (count == 0) {
    count = 1;
  }
  if (count == 0 || count > UINT32_MAX) return damaged("it claims ", count, " sections");
  if (!claim_table(start, count * sizeof(Elf64_Shdr))) {
    return cut_short(start, count * sizeof(Elf64_Shdr), "its section table");
  }
  sections_.resize(count);
  for (std::size_t index = 0; index < count; ++index) {
    const auto section = read_padded<Elf64_Shdr>(bytes_, start + index * sizeof(Elf64_Shdr));
    if (takes_file_space(section) && !claim(section.sh_offset, section.sh_size)) {
      return cut_short(section.sh_offset, section.sh_size, text("section ", index));
    }
    if (section.sh_link >= count) return damaged("section ", index, " links to no section");
    sections_[index] = section;
  }
  return {};
}

Result<void> ElfFile::check_segments() {
  const std::uint64_t size = header_.e_phnum * sizeof(Elf64_Phdr);
  if (!claim_table(header_.e_phoff, size)) {
    return cut_short(header_.e_phoff, size, "its segment table");
  }
  for (std::size_t index = 0; index < header_.e_phnum; ++index) {
    const auto segment =
        read_padded<Elf64_Phdr>(bytes_, header_.e_phoff + index * sizeof(Elf64_Phdr));
    // Segments cover the segment table too, and with it a last byte that is missing.
    const bool claimed = segment.p_offset <= end_ && segment.p_filesz <= end_ - segment.p_offset;
    if (!claimed && !claim(segment.p_offset, segment.p_filesz)) {
      return cut_short(segment.p_offset, segment.p_filesz, text("segment ", index));
    }
  }
  return {};
}

Result<void> ElfFile::read_names() {
  names_ = SAFECU_TRY(
      strings(header_.e_shstrndx == SHN_XINDEX ? sections_[0].sh_link : header_.e_shstrndx));
  for (std::size_t index = 0; index < sections_.size(); ++index) {
    if (sections_[index].sh_name >= names_.size()) {
      return damaged("the name of section ", index, " lies outside its string table");
    }
  }
  return {};
}

/// Counts a range as part of the file, if it is there.
bool ElfFile::claim(std::uint64_t offset, std::uint64_t size) {
  if (!holds(bytes_, offset, size)) return false;
  end_ = std::max(end_, offset + size);
  return true;
}

/// Both header tables end with the top byte of a small number. Tools that take a cubin for a C
/// string, as CuPy does, drop that zero.
bool ElfFile::claim_table(std::uint64_t offset, std::uint64_t size) {
  if (size == 0) return claim(offset, 0);
  if (!claim(offset, size - 1)) return false;
  end_ = std::max(end_, offset + size);
  return true;
}

Failure ElfFile::cut_short(std::uint64_t offset, std::uint64_t size, std::string_view what) const {
  return bad_image("the ", noun_, " is cut short: it has ", bytes_.size(), " bytes, and ", what,
                   " takes ", size, " at offset ", offset);
}

}  // namespace safecu::detail
