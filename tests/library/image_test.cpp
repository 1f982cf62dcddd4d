#include "image/image.hpp"

#include <elf.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cstring>

#include "library/image_samples.hpp"

namespace {

using namespace std::string_literals;
using namespace safecu::detail;
using namespace test;
using safecu::Errc;

safecu::Result<Image> check(std::string_view contents) {
  // A block of exactly this size, so that AddressSanitizer sees any read past its end.
  const std::vector<std::byte> exact(bytes_of(contents).begin(), bytes_of(contents).end());
  Image image = SAFECU_TRY(check_image(exact));
  SAFECU_TRY(check_loadable(image));
  return image;
}

template <class... Text>
Verdict refused(std::string_view contents, const Text&... phrases) {
  return fails_with(check(contents), Errc::invalid_image, phrases...);
}

template <class T>
T field(const std::string& image, std::size_t offset) {
  T value{};
  std::memcpy(&value, &image.at(offset), sizeof value);
  return value;
}

template <class T>
std::string patched(std::string image, std::size_t offset, T value) {
  std::memcpy(&image.at(offset), &value, sizeof value);
  return image;
}

/// The offset of the header of the first section of this type that is not empty.
std::size_t section_header(const std::string& cubin, Elf64_Word type) {
  for (std::size_t at = field<Elf64_Ehdr>(cubin, 0).e_shoff;; at += sizeof(Elf64_Shdr)) {
    const auto section = field<Elf64_Shdr>(cubin, at);
    if (section.sh_type == type && section.sh_size != 0) return at;
  }
}

std::size_t section_start(const std::string& cubin, Elf64_Word type) {
  return field<Elf64_Shdr>(cubin, section_header(cubin, type)).sh_offset;
}

// Offsets in a fatbin, of the fields of its first entry.
constexpr std::size_t entry_header_size = 20;
constexpr std::size_t entry_payload_size = 24;
constexpr std::size_t entry_compressed_size = 32;
constexpr std::size_t entry_options = 36;
constexpr std::size_t entry_name_size = 52;
constexpr std::size_t entry_unpacked_size = 72;

std::size_t first_payload(const std::string& fatbin) {
  return 16 + field<std::uint32_t>(fatbin, entry_header_size);
}

}  // namespace

TEST_SUITE("library") {
  TEST_CASE("each form that nvcc writes passes the image check and is described") {
    struct Form {
      const char* name;
      ImageKind kind;
      const char* description;
    };
    for (const Form& form : std::initializer_list<Form>{
             {"lineinfo.ptx", ImageKind::ptx, " for sm_80"},
             {"debug.ptx", ImageKind::ptx, " for sm_80"},
             {"sm75.cubin", ImageKind::cubin, "a cubin for sm_75"},
             {"lineinfo.cubin", ImageKind::cubin, "a cubin for sm_90a"},
             {"debug.cubin", ImageKind::cubin, "a cubin for sm_90"},
             {"relocatable.cubin", ImageKind::cubin, "a relocatable cubin for sm_90"},
             {"compressed.fatbin", ImageKind::fatbin,
              "a cubin for sm_80, a cubin for sm_90 and PTX"},
             {"lz4.fatbin", ImageKind::fatbin,
              "a fatbin with a cubin for sm_80, a cubin for sm_90"},
         }) {
      CAPTURE(form.name);
      const std::string contents = sample(form.name);
      const Image image = must(check(contents));
      CHECK(image.kind == form.kind);
      CHECK(contains(image.description, {form.description}));
      CHECK(text_of(image.bytes) == contents + (form.kind == ImageKind::cubin ? ""s : "\0"s));
    }
  }

  TEST_CASE("a cubin or fatbin that lacks more than its last byte is named as cut short") {
    for (const std::string& whole : {sample("sm75.cubin"), sample("relocatable.cubin"),
                                     sample("compressed.fatbin"), sample("lz4.fatbin")}) {
      std::size_t named = 0;
      for (std::size_t size = 1; size < whole.size() - 1; ++size) {
        const auto image = check(std::string_view(whole).substr(0, size));
        named += !image && image.error().message().find("is cut short") != std::string::npos;
      }
      CHECK(named == whole.size() - 2);
    }
    CHECK(refused(sample("lz4.fatbin").substr(0, 100), "the fatbin is cut short", "100 bytes"));
    // Without its whole header, it may as well have been a program.
    CHECK(refused(sample("sm75.cubin").substr(0, 40), "the ELF file is cut short"));
  }

  TEST_CASE("a last byte that can only be zero is put back, and no other") {
    for (const std::string& whole :
         {sample("sm75.cubin"), sample("relocatable.cubin"), sample("unlinked-plain.fatbin"),
          text_of(kernel_bytes("names.fatbin"))}) {
      CHECK(text_of(must(check(whole.substr(0, whole.size() - 1))).contents()) == whole);
    }
    // One compressed entry, first with a byte of padding after its data, and then with none.
    const std::string fatbin = sample("unlinked-lz4.fatbin");
    const std::uint64_t packed = field<std::uint32_t>(fatbin, entry_compressed_size);
    const auto lacking_last = [&](std::uint64_t payload) {
      const std::uint64_t size = first_payload(fatbin) + payload;
      return patched(patched(fatbin, entry_payload_size, payload), 8, size - 16)
          .substr(0, size - 1);
    };
    CHECK(succeeds(check(lacking_last(packed + 1))));
    CHECK(refused(lacking_last(packed), "cut short"));
  }

  TEST_CASE("a cubin whose offsets, sizes or indices point outside it is refused") {
    const std::string cubin = sample("sm75.cubin");
    const std::size_t symbols = section_header(cubin, SHT_SYMTAB);
    const std::size_t code = section_header(cubin, SHT_PROGBITS);
    const auto names = field<Elf64_Shdr>(cubin, section_header(cubin, SHT_STRTAB));
    const std::size_t segments = field<Elf64_Ehdr>(cubin, 0).e_phoff;
    const std::uint64_t wraps = UINT64_MAX - 7;
    const std::uint32_t far = 1 << 30;

    CHECK(refused(patched(cubin, offsetof(Elf64_Ehdr, e_shoff), wraps), "section table"));
    CHECK(refused(patched(cubin, offsetof(Elf64_Ehdr, e_phoff), wraps), "segment table"));
    CHECK(refused(patched(cubin, offsetof(Elf64_Ehdr, e_shentsize), Elf64_Half{8}), "wrong sizes"));
    CHECK(refused(patched(cubin, offsetof(Elf64_Ehdr, e_shstrndx), Elf64_Half{999}), "string"));
    CHECK(refused(patched(cubin, EI_CLASS, char{ELFCLASS32}), "64-bit"));
    CHECK(refused(patched(cubin, segments + offsetof(Elf64_Phdr, p_filesz), wraps), "segment 0"));
    CHECK(refused(patched(cubin, code + offsetof(Elf64_Shdr, sh_offset), wraps), "section"));
    CHECK(refused(patched(cubin, code + offsetof(Elf64_Shdr, sh_size), wraps), "section"));
    CHECK(refused(patched(cubin, code + offsetof(Elf64_Shdr, sh_name), far), "name of section"));
    CHECK(refused(patched(cubin, symbols + offsetof(Elf64_Shdr, sh_link), far), "links"));
    CHECK(refused(patched(cubin, symbols + offsetof(Elf64_Shdr, sh_entsize), 0), "24-byte"));
    CHECK(refused(patched(cubin, names.sh_offset + names.sh_size - 1, 'x'), "ends in a NUL"));
    CHECK(refused(patched(cubin, section_start(cubin, SHT_SYMTAB), far), "symbol 0"));
    CHECK(refused(patched(cubin, section_start(cubin, SHT_REL), wraps), "relocation"));
    CHECK(refused(patched(cubin, section_start(cubin, SHT_REL) + 12, far), "relocation"));
    CHECK(refused(patched(cubin, section_start(cubin, SHT_LOPROC), 0xffff0004), "attribute"));
  }

  TEST_CASE("a cubin can keep its section count in its first section") {
    const std::string cubin = sample("sm75.cubin");
    const auto header = field<Elf64_Ehdr>(cubin, 0);
    const std::string extended = patched(cubin, offsetof(Elf64_Ehdr, e_shnum), Elf64_Half{0});
    const std::size_t count = header.e_shoff + offsetof(Elf64_Shdr, sh_size);
    CHECK(succeeds(check(patched<std::uint64_t>(extended, count, header.e_shnum))));
    CHECK(refused(patched<std::uint64_t>(extended, count, 1ULL << 58), "sections"));
  }

  TEST_CASE("a fatbin whose entries overrun it is refused") {
    const std::string fatbin = text_of(kernel_bytes("names.fatbin"));
    CHECK(refused(patched(fatbin, 8, UINT64_MAX), "cut short"));
    CHECK(refused(patched<std::uint64_t>(fatbin, 8, 0), "no code"));
    CHECK(refused(patched<std::uint64_t>(fatbin, 8, 24), "entry 0", "24 bytes are left"));
    CHECK(refused(patched(fatbin, entry_header_size, 0), "entry 0", "header of 0"));
    CHECK(refused(patched(fatbin, entry_payload_size, UINT64_MAX - 7), "entry 0"));
    CHECK(refused(patched(fatbin, entry_name_size, 4096), "entry 0", "name"));
    CHECK(refused(patched(fatbin, entry_options, 4096), "entry 0", "options"));
    const std::size_t sections = first_payload(fatbin) + offsetof(Elf64_Ehdr, e_shoff);
    const auto payload_size = field<std::uint64_t>(fatbin, entry_payload_size);
    CHECK(refused(patched(fatbin, sections, payload_size), "entry 0", "the cubin is cut short"));
  }

  TEST_CASE("a fatbin of another version, or with other code than it says, is refused") {
    const std::string fatbin = text_of(kernel_bytes("names.fatbin"));
    CHECK(refused(patched<std::uint16_t>(fatbin, 4, 2), "unknown layout", "version 2"));
    CHECK(refused(patched(fatbin, first_payload(fatbin), 0), "should be a cubin"));
    CHECK(contains(must(check(patched<std::uint16_t>(fatbin, 16, 77))).description, {"kind 77"}));
  }

  TEST_CASE("a cubin whose section count lies in a section that is missing is cut short") {
    const std::string cubin =
        patched<Elf64_Half>(sample("sm75.cubin"), offsetof(Elf64_Ehdr, e_shnum), 0);
    CHECK(refused(patched<Elf64_Off>(cubin, offsetof(Elf64_Ehdr, e_shoff), cubin.size()),
                  "cut short"));
  }

  TEST_CASE("a compressed entry must agree with the sizes that it states") {
    for (const std::string& fatbin : {sample("compressed.fatbin"), sample("lz4.fatbin")}) {
      const auto packed = field<std::uint32_t>(fatbin, entry_compressed_size);
      const auto unpacked = field<std::uint64_t>(fatbin, entry_unpacked_size);
      REQUIRE(packed != 0);
      CHECK(refused(patched(fatbin, entry_compressed_size, packed + 8), "compressed data takes"));
      CHECK(refused(patched(fatbin, entry_compressed_size, packed - 1), "does not unpack"));
      CHECK(refused(patched(fatbin, entry_unpacked_size, unpacked - 1), "does not unpack"));
      CHECK(refused(patched(fatbin, entry_unpacked_size, 1ULL << 40), "the limit"));
      // For LZ4 this is a copy from before the start; for Zstandard, no frame.
      CHECK(refused(patched(fatbin, first_payload(fatbin), 0x00ffff00), "does not unpack"));
    }
  }

  TEST_CASE("PTX in any encoding becomes the very bytes of the clean file") {
    const std::string ptx = sample("lineinfo.ptx");
    for (const Variant& variant : ptx_encodings_of(ptx)) {
      CAPTURE(variant.first);
      CHECK(text_of(must(check(variant.second)).bytes) == ptx + '\0');
    }
  }

  TEST_CASE("accents in PTX comments and paths become ASCII, and the lines stay where they were") {
    const std::string head = ".version 8.0\n.target sm_80\n";
    const auto cleaned = [&](const std::string& contents) {
      return replaced(text_of(must(check(contents)).bytes), head, "");
    };
    CHECK(cleaned(head + "// \xc3\xa9\n/* \xe9\r\n*/\n") == "// ??\n/* ?\n*/\n\0"s);
    CHECK(cleaned(head + ".file 1 \"\xc3\xa9.cu\"") == ".file 1 \"\\303\\251.cu\"\0"s);
    CHECK(cleaned(widened(head + ".file 1 \"\xe9", 2, false) + "\x3d\xd8\x80\xde\"\0"s) ==
          ".file 1 \"\\303\\251\\360\\237\\232\\200\"\0"s);
    for (const Variant& variant : edits_of(sample("lineinfo.ptx"))) {
      CAPTURE(variant.first);
      CHECK(contains(must(check(variant.second)).description, {"PTX ", " for sm_80"}));
    }
    CHECK(must(check("# 1 \"a.ptx\"\n.version\t8.4 .target  sm_90a, debug")).description ==
          "PTX 8.4 for sm_90a");
  }

  TEST_CASE("wide PTX with units that are no characters keeps all its code") {
    const std::string head = ".version 8.0\n.target sm_80\n//";
    const std::string tail = "\n.global .u32 last;";
    for (const auto& [width, units] : {std::pair(2U, "\x3d\xd8"s), std::pair(2U, "\x80\xde"s),
                                       std::pair(4U, "\xff\xff\xff\xff"s)}) {
      const std::string wide = widened(head, width, false) + units + widened(tail, width, false);
      CHECK(text_of(must(check(wide)).contents()) == head + tail);
      CHECK(text_of(must(check(wide + '\n')).contents()) == head + tail);
    }
  }

  TEST_CASE("a byte order mark inside a line does not join its neighbours") {
    const std::string head = ".version 8.0\n.target sm_80\n";
    CHECK(text_of(must(check(head + "/* *\xef\xbb\xbf/ */")).bytes) == head + "/* * / */\0"s);
    CHECK(contains(text_of(must(check(".version 8\xef\xbb\xbf.0 .target sm_80")).bytes), {"8 .0"}));
  }

  TEST_CASE("PTX that is cut inside a kernel is named as cut short") {
    const std::string ptx = text_of(kernel_bytes("names.ptx"));
    const std::size_t start = ptx.find(".visible .entry") + 1;
    const std::size_t end = ptx.find("\n}", start);
    for (std::size_t size = start; size <= end; ++size) {
      CHECK(refused(ptx.substr(0, size), "the PTX is cut short"));
    }
    CHECK(refused(ptx.substr(0, ptx.find(".target")), "no .target"));
    CHECK(refused(ptx.substr(0, ptx.find(".version")), "only blanks and comments"));
    CHECK(refused(ptx + "/* more", "comment", "never ends"));
    CHECK(refused(ptx + ".file 1 \"a.c", "ends in a string"));
  }

  TEST_CASE("a stray character in PTX code is named with its line") {
    const std::string head = ".version 8.0\r\n.target sm_80\r\n";
    CHECK(refused(head + ".global .u32 caf\xc3\xa9;", "line 3", "ASCII"));
    CHECK(refused(head + "\n\0.global .u32 hidden;"s, "line 4", "NUL"));
  }

  TEST_CASE("a relocatable cubin is refused for the indexes that would crash the linker") {
    const std::string fatbin = sample("definition.fatbin");
    const std::string cubin = fatbin.substr(fatbin.find(ELFMAG));
    const std::uint32_t beyond = 0x10000;
    // The attributes, the call graph and the prototypes.
    for (const Elf64_Word type : {SHT_LOPROC, SHT_LOPROC + 1, SHT_LOPROC + 2}) {
      const auto section = field<Elf64_Shdr>(cubin, section_header(cubin, type));
      const std::size_t symbol = section.sh_offset + (type == SHT_LOPROC ? 4 : 0);
      CHECK(refused(patched(cubin, symbol, beyond), "names no symbol"));
    }
    const std::size_t info = section_header(cubin, SHT_LOPROC);
    CHECK(refused(patched(cubin, info + offsetof(Elf64_Shdr, sh_info), beyond), "no function"));
    CHECK(refused(patched(cubin, info + offsetof(Elf64_Shdr, sh_addralign), 12), "alignment"));
  }

  TEST_CASE("what is not an image is named") {
    CHECK(refused("", "empty"));
    CHECK(refused(std::string(4096, '\0'), "zeros"));
    CHECK(refused("#include <cstdio>\n__global__ void k() {}\n", "CUDA C++ source", "Program"));
    CHECK(refused("\xff\xfe" + widened("__global__ void k() {}", 2, false), "CUDA C++ source"));
    CHECK(refused(sample("host.o"), "host object file"));
    CHECK(refused(text_of(must(read_image_file(test_driver_dir() + "/libcuda.so.1"))), "shared"));
    CHECK(refused(sample("lto.fatbin"), "a fatbin with LTO-IR for sm_90", "Linker"));
    CHECK(refused("\xed\x43\x4e\x7f\x01\x41", "LTO-IR", "Linker"));
    CHECK(refused("\xb1\x43\x62\x46\x01\0\0\0"s, "wrapper"));
    CHECK(refused("!<arch>\nkernels.o/", "static library"));
    CHECK(refused("\x1f\x8b\x08\0"s, "gzip"));
    CHECK(refused("; ModuleID = 'k'\ntarget triple = \"nvptx64\"\n", "LLVM IR"));
    CHECK(refused("version https://git-lfs.github.com/spec/v1\n", "Git LFS"));
    CHECK(refused(".target sm_80\n.entry k() { ret; }\n", "does not start with .version"));
    CHECK(refused("ptxas info\n" + sample("lineinfo.ptx"), "text before .version"));
    CHECK(refused("\x89PNG\r\n\x1a\n\0\0\0\rIHDR"s, "binary data"));
    CHECK(refused("\x1b[32m// Generated\x1b[0m\n" + sample("lineinfo.ptx"), "colour codes"));
    CHECK(refused("hello", "not a cubin, a fatbin or PTX"));
  }

  TEST_CASE("input over the size limit is refused without being read") {
    const std::size_t size = max_image_bytes + 1;
    void* unreadable = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(unreadable != MAP_FAILED);
    CHECK(fails_with(check_image({static_cast<const std::byte*>(unreadable), size}),
                     Errc::out_of_range, "2147483649", "2 GiB"));
    munmap(unreadable, size);

    const TemporaryFolder folder;
    const auto sparse = folder.write("huge.cubin", "");
    std::filesystem::resize_file(sparse, size);
    CHECK(fails_with(read_image_file(sparse), Errc::out_of_range, "2147483649"));
  }

  TEST_CASE("only regular files are read") {
    const TemporaryFolder folder;
    const auto file = folder.write("caf\xc3\xa9 one.txt", "a\0b"s);
    CHECK(text_of(must(read_image_file(file))) == "a\0b"s);
    CHECK(fails_with(read_image_file(folder.path() / "missing"), Errc::not_found));
    CHECK(fails_with(read_image_file(file / "below"), Errc::not_found));
    CHECK(fails_with(read_image_file(file.string() + "\0more"s), Errc::invalid_argument, "NUL"));
    CHECK(fails_with(read_image_file(folder.path()), Errc::invalid_image, "folder"));
    CHECK(fails_with(read_image_file("/dev/zero"), Errc::invalid_image, "device"));

    REQUIRE(mkfifo((folder.path() / "pipe").c_str(), 0600) == 0);
    CHECK(fails_with(read_image_file(folder.path() / "pipe"), Errc::invalid_image, "pipe"));
    std::filesystem::create_symlink("loop", folder.path() / "loop");
    CHECK(fails_with(read_image_file(folder.path() / "loop"), Errc::io_error, "cannot be read"));
  }
}
