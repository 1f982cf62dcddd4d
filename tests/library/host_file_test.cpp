#include "image/host_file.hpp"

#include <elf.h>

#include <algorithm>
#include <cstring>

#include "image/elf.hpp"
#include "image/image.hpp"
#include "library/archive_samples.hpp"

namespace {

using namespace std::string_literals;
using namespace safecu::detail;
using namespace test;
using safecu::Errc;
using Lines = std::vector<std::string>;

/// A line for each image: its member, and what it is or why it cannot be read.
safecu::Result<Lines> images_in(std::string_view file) {
  // A block of exactly this size, so that AddressSanitizer sees any read past its end.
  const std::vector<std::byte> exact(bytes_of(file).begin(), bytes_of(file).end());
  REQUIRE(host_kind(exact));
  const std::vector<EmbeddedImage> found = SAFECU_TRY(find_embedded_images(exact));
  Lines lines;
  for (const EmbeddedImage& each : found) {
    if (each.bytes) CHECK(each.bytes->data() == exact.data() + each.offset);
    const auto image = each.bytes.and_then(check_image);
    lines.push_back(text(each.member, each.for_linking ? " to link: " : " finished: ",
                         image ? image->description : image.error().message()));
  }
  return lines;
}

/// `object` with `contents` in place of its relocatable code, in `copies` sections.
std::string with_device_code(std::string object, const std::string& contents, int copies = 1) {
  const ElfFile elf = must(ElfFile::read(bytes_of(object), "object"));
  Elf64_Ehdr header = elf.header();
  std::vector<Elf64_Shdr> sections = elf.sections();
  const auto code = std::ranges::find_if(
      sections, [&](const Elf64_Shdr& each) { return elf.is_named(each, "__nv_relfatbin"); });
  REQUIRE(code != sections.end());
  code->sh_offset = object.size();
  code->sh_size = contents.size();
  sections.insert(sections.end(), copies - 1, Elf64_Shdr(*code));
  header.e_shoff = object.size() + contents.size();
  header.e_shnum = static_cast<Elf64_Half>(sections.size());
  std::memcpy(object.data(), &header, sizeof header);
  return object + contents + text_of(std::as_bytes(std::span(sections)));
}

constexpr const char* for_sm90 = " to link: a fatbin with a cubin for sm_90";

}  // namespace

TEST_SUITE("library") {
  TEST_CASE("host files are told from images") {
    CHECK(host_kind(bytes_of(sample("definition.o"))) == HostKind::object);
    CHECK(host_kind(must(read_image_file("/proc/self/exe"))) == HostKind::program);
    CHECK(host_kind(bytes_of(gnu_archive({}))) == HostKind::archive);
    for (const char* form : {"relocatable.cubin", "lz4.fatbin", "debug.ptx"}) {
      CHECK(!host_kind(bytes_of(sample(form))));
    }
  }

  TEST_CASE("an object gives its device code, and says whether that is for linking") {
    CHECK(must(images_in(sample("definition.o"))) == Lines{for_sm90});
    CHECK(contains(must(images_in(sample("host.o"))).at(0), {" finished: a fatbin with PTX"}));
    CHECK(fails_with(images_in(sample("no-device.o")), Errc::invalid_image,
                     "host object file with no device code"));
  }

  TEST_CASE("a section gives each of its fatbins, past zeros and damage") {
    const std::string fatbin = sample("definition.fatbin");
    const std::string section = fatbin + "\0\0\0"s + "junk" + fatbin + fatbin.substr(0, 100);
    const std::string damage = " to link: the device code is damaged: ";
    CHECK(must(images_in(with_device_code(sample("definition.o"), section))) ==
          Lines{for_sm90, damage + "4 bytes are no whole fatbin", for_sm90,
                damage + "100 bytes are no whole fatbin"});
    CHECK(fails_with(images_in(with_device_code(sample("definition.o"), fatbin, 100)),
                     Errc::invalid_image, "overlap"));
  }

  TEST_CASE("a fatbin among other data is found") {
    const std::string fatbin = sample("definition.fatbin");
    const std::string object =
        with_device_code(sample("definition.o"), "data" + fatbin + fatbin.substr(0, 100));
    CHECK(must(images_in(replaced(object, "__nv_relfatbin", ".rodata.others"))) ==
          Lines{" finished: a fatbin with a cubin for sm_90"});
  }

  TEST_CASE("an archive's members are named, in GNU's layout and in BSD's") {
    const std::string object = sample("definition.o");
    const std::vector<Variant> members{{"odd.txt", "odd"},
                                       {"a.o", object},
                                       {"a_name_of_more_than_fifteen_letters.o", object},
                                       {"host.o", sample("no-device.o")},
                                       {"another long name, with blanks.o", object},
                                       {"b.cubin", sample("relocatable.cubin")},
                                       {"c.fatbin", sample("definition.fatbin")}};
    const Lines expected{"a.o"s + for_sm90, members[2].first + for_sm90,
                         members[4].first + for_sm90,
                         "b.cubin to link: a relocatable cubin for sm_90", "c.fatbin"s + for_sm90};
    CHECK(must(images_in(gnu_archive(members))) == expected);
    CHECK(must(images_in(bsd_archive(members))) == expected);
  }

  TEST_CASE("a damaged member does not hide the others") {
    const std::string object = sample("definition.o");
    const Lines lines =
        must(images_in(gnu_archive({{"cut.o", object.substr(0, 999)}, {"whole.o", object}})));
    REQUIRE(lines.size() == 2);
    CHECK(contains(lines[0], {"cut.o", "the object file is cut short"}));
    CHECK(lines[1] == "whole.o"s + for_sm90);
  }

  TEST_CASE("an archive that cannot be read is refused with the cause") {
    const std::string magic = gnu_archive({});
    const std::string good = gnu_archive({{"a.o", sample("definition.o")}});
    for (const Variant& bad : std::initializer_list<Variant>{
             {"empty archive", magic},
             {"empty archive", bsd_archive({})},
             {"thin archive", "!<thin>\n"},
             {"no device code in its 1 member", gnu_archive({{"a.o", sample("no-device.o")}})},
             {"no member's header at offset 8", replaced(good, "`\n", "  ")},
             {"no member's header at offset 8", std::string(good).replace(56, 1, "-")},
             {"long name", magic + member_record("/0", "")},
             {"long name", magic + member_record("//", "a.o/\n") + member_record("/5", "")},
             {"long name", magic + member_record("#1/9", "a.o")},
             {"index names a member at offset 256",
              magic + member_record("/", "\0\0\0\1\0\0\1\0"s)},
         }) {
      CHECK(fails_with(images_in(bad.second), Errc::invalid_image, bad.first));
    }
  }

  TEST_CASE("an object or an archive that is cut anywhere is refused") {
    const std::string object = sample("definition.o");
    // An object may lack its last byte, as a cubin may.
    for (const std::string& whole : {object, gnu_archive({{"a.o", object}})}) {
      for (std::size_t size = sizeof(Elf64_Ehdr); size + 1 < whole.size(); size += 7) {
        CAPTURE(size);
        CHECK(fails_with(images_in(whole.substr(0, size)), Errc::invalid_image, "cut short"));
      }
    }
  }
}
