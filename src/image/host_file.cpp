#include "image/host_file.hpp"

#include "image/archive.hpp"
#include "image/elf.hpp"

namespace safecu::detail {
namespace {

constexpr std::string_view finished_section = ".nv_fatbin";
constexpr std::string_view relocatable_section = "__nv_relfatbin";

/// The magic number, version 1 and the size of the header.
constexpr std::string_view fatbin_start("\x50\xed\x55\xba\x01\0\x10\0", 8);
constexpr std::size_t fatbin_header_size = 16;

/// The first fatbin in `bytes` that is all there, or else the empty range at their end.
ByteView next_fatbin(ByteView bytes) {
  for (std::size_t start = as_text(bytes).find(fatbin_start); start != std::string_view::npos;
       start = as_text(bytes).find(fatbin_start, start + 1)) {
    if (const auto size = fatbin_size(bytes.subspan(start))) return bytes.subspan(start, *size);
  }
  return bytes.last(0);
}

/// Collects the images of one file.
class ImageSearch {
 public:
  explicit ImageSearch(ByteView file) : file_(file) {}

  Result<std::vector<EmbeddedImage>> in_elf() && {
    SAFECU_TRY(search_elf(file_));
    if (!found_.empty()) return std::move(found_);
    return bad_image(
        "it is a host ",
        host_kind(file_) == HostKind::object ? "object file" : "program or shared library",
        " with no device code");
  }

  Result<std::vector<EmbeddedImage>> in_archive() && {
    const std::vector<ArchiveMember> members = SAFECU_TRY(read_archive(file_));
    if (members.empty()) return bad_image("it is an empty archive");
    for (const ArchiveMember& member : members) search_member(member);
    if (!found_.empty()) return std::move(found_);
    return bad_image("it is an archive with no device code in its ", members.size(),
                     members.size() == 1 ? " member" : " members",
                     "; only objects, cubins and fatbins in it are read");
  }

 private:
  void search_member(const ArchiveMember& member) {
    member_ = member.name;
    const ByteView bytes = member.contents;
    const bool is_elf = as_text(bytes).starts_with(elf_magic);
    const auto header = elf_header(bytes);
    if (as_text(bytes).starts_with(fatbin_magic)) {
      split_fatbins(bytes, true);
    } else if (header && header->e_machine == EM_CUDA) {
      add(bytes, header->e_type == ET_REL, bytes);
    } else if (const Result<void> searched = is_elf ? search_elf(bytes) : Result<void>();
               !searched) {
      add(bytes, true, Failure(searched.error()));
    }
  }

  Result<void> search_elf(ByteView bytes) {
    const bool is_program = host_kind(bytes) == HostKind::program;
    const ElfFile elf =
        SAFECU_TRY(ElfFile::read(bytes, is_program ? "program or shared library" : "object file"));
    // A program keeps the inputs of its device link beside the result.
    const bool is_linked =
        is_program && std::ranges::any_of(elf.sections(), [&](const Elf64_Shdr& section) {
          return elf.is_named(section, finished_section);
        });
    std::size_t unread = bytes.size();
    for (const Elf64_Shdr& section : elf.sections()) {
      const bool for_linking = elf.is_named(section, relocatable_section);
      const bool is_data = (section.sh_flags & (SHF_ALLOC | SHF_EXECINSTR)) == SHF_ALLOC;
      if (!is_data || (for_linking && is_linked)) continue;
      // Sections that all cover the same bytes would take quadratic time and memory.
      const ByteView contents = elf.contents(section);
      if (contents.size() > unread) return elf.damaged("its sections overlap");
      unread -= contents.size();
      if (for_linking || elf.is_named(section, finished_section)) {
        split_fatbins(contents, for_linking);
      } else {
        search_data(contents);
      }
    }
    return {};
  }

  /// For bytes that hold only fatbins and zeros. After damage it goes on at the next whole fatbin.
  void split_fatbins(ByteView section, bool for_linking) {
    const std::string_view letters = as_text(section);
    for (std::size_t start = letters.find_first_not_of('\0'); start != std::string_view::npos;) {
      const ByteView fatbin = next_fatbin(section.subspan(start));
      const ByteView before(section.subspan(start).data(), fatbin.data());
      if (!before.empty()) {
        add(before, for_linking,
            bad_image("the device code is damaged: ", before.size(), " bytes are no whole fatbin"));
      }
      if (!fatbin.empty()) add(fatbin, for_linking, fatbin);
      start = letters.find_first_not_of('\0', start + before.size() + fatbin.size());
    }
  }

  /// Programs that load their kernels themselves, as cuBLASLt does, keep fatbins among other data.
  void search_data(ByteView data) {
    for (ByteView fatbin = next_fatbin(data); !fatbin.empty(); fatbin = next_fatbin(data)) {
      if (fatbin.size() > fatbin_header_size) add(fatbin, false, fatbin);
      data = ByteView(fatbin.end(), data.end());
    }
  }

  void add(ByteView place, bool for_linking, Result<ByteView> bytes) {
    const auto offset = static_cast<std::size_t>(place.data() - file_.data());
    found_.push_back({member_, offset, for_linking, std::move(bytes)});
  }

  ByteView file_;
  std::string_view member_;
  std::vector<EmbeddedImage> found_;
};

}  // namespace

std::optional<HostKind> host_kind(ByteView bytes) {
  if (as_text(bytes).starts_with(archive_magic) || as_text(bytes).starts_with(thin_archive_magic)) {
    return HostKind::archive;
  }
  const auto header = elf_header(bytes);
  if (!header || header->e_machine == EM_CUDA || header->e_machine == EM_AMDGPU) return {};
  return header->e_type == ET_REL ? HostKind::object : HostKind::program;
}

std::string EmbeddedImage::label() const {
  return member.empty() ? text("the image at byte ", offset) : text("member ", member);
}

Result<std::vector<EmbeddedImage>> find_embedded_images(ByteView bytes) {
  return host_kind(bytes) == HostKind::archive ? ImageSearch(bytes).in_archive()
                                               : ImageSearch(bytes).in_elf();
}

}  // namespace safecu::detail
