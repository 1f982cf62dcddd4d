// The header and the sections of an ELF file, which cubins and host files have in common.
#pragma once

#include <elf.h>

#include <vector>

#include "image/formats.hpp"

namespace safecu::detail {

/// The section type of a relocatable cubin's initialized variables.
inline constexpr Elf64_Word nv_initialized_global_section = SHT_LOPROC + 8;

/// The header, if `bytes` start with a whole one. Before `ElfFile::read` has accepted the file,
/// only its type and its machine can be trusted.
std::optional<Elf64_Ehdr> elf_header(ByteView bytes);

/// A view of a 64-bit little-endian ELF file whose sections and segments lie inside it.
class ElfFile {
 public:
  /// `noun` is a literal that names the file in messages, such as "cubin". The file may lack its
  /// last byte where that can only be a zero.
  [[nodiscard]] static Result<ElfFile> read(ByteView bytes, std::string_view noun);

  const Elf64_Ehdr& header() const { return header_; }
  const std::vector<Elf64_Shdr>& sections() const { return sections_; }

  /// How many bytes belong to the file, which counts a last one that is missing.
  std::uint64_t size() const { return end_; }

  /// Empty for a section that takes no space in the file.
  ByteView contents(const Elf64_Shdr& section) const;

  bool is_named(const Elf64_Shdr& section, std::string_view name) const;

  /// The contents of the section at `index`, if it is a string table that ends in a NUL.
  [[nodiscard]] Result<ByteView> strings(std::uint64_t index) const;

  template <class... Parts>
  Failure damaged(const Parts&... parts) const {
    return bad_image("the ", noun_, " is damaged: ", parts...);
  }

 private:
  ElfFile(ByteView bytes, std::string_view noun) : bytes_(bytes), noun_(noun) {}

  Result<void> read_header();
  Result<void> read_sections();
  Result<void> check_segments();
  Result<void> read_names();
  bool claim(std::uint64_t offset, std::uint64_t size);
  bool claim_table(std::uint64_t offset, std::uint64_t size);
  Failure cut_short(std::uint64_t offset, std::uint64_t size, std::string_view what) const;

  ByteView bytes_;
  std::string_view noun_;
  std::uint64_t end_ = sizeof(Elf64_Ehdr);
  Elf64_Ehdr header_{};
  std::vector<Elf64_Shdr> sections_;
  ByteView names_;
};

}  // namespace safecu::detail
