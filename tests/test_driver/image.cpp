// Cubins and fatbins.
#include "test_driver/image.hpp"

#include <elf.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace test_driver {
namespace {

constexpr std::string_view elf_magic = ELFMAG;
constexpr std::string_view fatbin_magic = "\x50\xed\x55\xba";

struct FatbinHeader {
  std::uint32_t magic;
  std::uint16_t version;
  std::uint16_t header_size;
  std::uint64_t size;
};

struct FatbinEntry {
  std::uint16_t kind;  // 1 for PTX, 2 for a cubin.
  std::uint16_t version;
  std::uint32_t header_size;
  std::uint64_t size;
  std::array<std::uint32_t, 3> unused;
  std::int32_t architecture;
  std::uint64_t name;
  std::uint64_t flags;
};

// The records of a .nv.info section that matter here.
enum Info : std::uint8_t {
  max_threads = 0x05,
  required_threads = 0x10,
  stack_size = 0x12,
  parameter = 0x17,
  register_count = 0x2f,
  cluster_size = 0x3d,
  explicit_cluster = 0x3e,
  large_parameter = 0x45,
};

std::string_view part(std::string_view bytes, std::size_t offset, std::size_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) {
    throw BadImage{CUDA_ERROR_INVALID_IMAGE, ""};
  }
  return bytes.substr(offset, size);
}

template <class T>
T read(std::string_view bytes, std::size_t offset = 0) {
  T value;
  const std::string_view source = part(bytes, offset, sizeof value);
  std::memcpy(&value, source.data(), source.size());
  return value;
}

std::string string_at(std::string_view table, std::size_t offset) {
  const std::string_view rest = part(table, offset, table.size() - offset);
  return std::string(rest.substr(0, rest.find('\0')));
}

bool runs_on(int cubin, int device) { return cubin / 10 == device / 10 && cubin <= device; }

template <class Visit>
void for_each_record(std::string_view info, const Visit& visit) {
  for (std::size_t at = 0; at < info.size();) {
    const bool has_body = read<std::uint8_t>(info, at) == 4;
    const std::size_t size = has_body ? read<std::uint16_t>(info, at + 2) : 0;
    visit(read<std::uint8_t>(info, at + 1), part(info, at + 4, size));
    at += 4 + size;
  }
}

void read_kernel_info(std::string_view info, KernelImage& kernel) {
  for_each_record(info, [&](std::uint8_t kind, std::string_view body) {
    if (kind == parameter || kind == large_parameter) {
      const std::size_t index = read<std::uint16_t>(body, 4);
      const auto size = read<std::uint32_t>(body, 8);
      kernel.parameters.resize(std::max(kernel.parameters.size(), index + 1));
      kernel.parameters[index] = {read<std::uint16_t>(body, 6),
                                  kind == parameter ? size >> 18 : size & 0xffff};
    } else if (kind == max_threads || kind == required_threads) {
      const auto [x, y, z] = read<Dim>(body);
      kernel.max_threads = static_cast<int>(x * y * z);
    } else if (kind == cluster_size) {
      kernel.cluster = read<Dim>(body);
    } else if (kind == explicit_cluster) {
      kernel.needs_cluster = true;
    }
  });
}

// The real driver crashes where an initial value points to a function that nothing defines, and
// fails where it points to such a variable.
void check_initial_values(std::string_view relocations, std::string_view symbols) {
  for (std::size_t at = 0; at < relocations.size(); at += sizeof(Elf64_Rela)) {
    const std::size_t index = ELF64_R_SYM(read<Elf64_Rela>(relocations, at).r_info);
    const auto symbol = read<Elf64_Sym>(symbols, index * sizeof(Elf64_Sym));
    if (symbol.st_shndx != SHN_UNDEF) continue;
    if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC) std::abort();
    throw BadImage{CUDA_ERROR_NOT_FOUND, ""};
  }
}

Module read_cubin(std::string_view image, int architecture) {
  const auto header = read<Elf64_Ehdr>(image);
  if (header.e_machine != EM_CUDA) throw BadImage{CUDA_ERROR_INVALID_IMAGE, ""};
  Module module;
  const unsigned flags = header.e_flags >> (header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0);
  module.binary_version = module.ptx_version = static_cast<int>(flags & 0xff);
  if (!runs_on(module.binary_version, architecture)) {
    throw BadImage{CUDA_ERROR_NO_BINARY_FOR_GPU, ""};
  }

  const auto section_at = [&](std::size_t index) {
    return read<Elf64_Shdr>(image, header.e_shoff + index * sizeof(Elf64_Shdr));
  };
  const auto contents = [&](const Elf64_Shdr& of) { return part(image, of.sh_offset, of.sh_size); };
  std::map<std::string, Elf64_Shdr> sections;  // A missing one reads as empty.
  for (std::size_t i = 0; i < header.e_shnum; ++i) {
    const Elf64_Shdr section = section_at(i);
    sections[string_at(contents(section_at(header.e_shstrndx)), section.sh_name)] = section;
  }
  module.constant_bytes = static_cast<int>(sections[".nv.constant3"].sh_size);

  std::map<std::uint32_t, KernelImage*> by_symbol;
  const std::string_view symbols = contents(sections[".symtab"]);
  check_initial_values(contents(sections[".rela.nv.global.init"]), symbols);
  for (std::uint32_t i = 0; i < symbols.size() / sizeof(Elf64_Sym); ++i) {
    const auto symbol = read<Elf64_Sym>(symbols, i * sizeof(Elf64_Sym));
    const std::string name = string_at(contents(sections[".strtab"]), symbol.st_name);
    if (symbol.st_shndx == SHN_UNDEF) continue;
    if (ELF64_ST_TYPE(symbol.st_info) == STT_OBJECT && symbol.st_size > 0) {
      module.variables[name] = {symbol.st_size, (symbol.st_other & 4) != 0};
    } else if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && (symbol.st_other & 0x10) != 0) {
      KernelImage& kernel = *(by_symbol[i] = &module.kernels[name]);
      read_kernel_info(contents(sections[".nv.info." + name]), kernel);
      // From sm_90 on, the section includes the kilobyte that the system reserves.
      const auto shared = static_cast<int>(sections[".nv.shared." + name].sh_size);
      kernel.shared_bytes = std::max(0, shared - (module.binary_version >= 90 ? 1024 : 0));
    }
  }
  for_each_record(contents(sections[".nv.info"]), [&](std::uint8_t kind, std::string_view body) {
    if (kind != register_count && kind != stack_size) return;
    if (KernelImage* kernel = by_symbol[read<std::uint32_t>(body)]) {
      (kind == stack_size ? kernel->local_bytes : kernel->registers) = read<int>(body, 4);
    }
  });
  return module;
}

Module read_fatbin(std::string_view image, int architecture) {
  constexpr std::uint64_t compressed = 0x2000 | 0x8000;
  const auto header = read<FatbinHeader>(image);
  const std::string_view entries = part(image, header.header_size, header.size);
  std::string_view best;
  int best_rank = 0;
  bool passed_over = false;
  for (std::size_t at = 0; at < entries.size();) {
    const auto entry = read<FatbinEntry>(entries, at);
    if (entry.header_size < sizeof entry) throw BadImage{CUDA_ERROR_INVALID_IMAGE, ""};
    const std::string_view code = part(entries, at + entry.header_size, entry.size);
    at += entry.header_size + entry.size;
    const bool fits = entry.kind == 2 ? runs_on(entry.architecture, architecture)
                                      : entry.kind == 1 && entry.architecture <= architecture;
    const int rank = entry.kind * 1000 + entry.architecture;
    if (fits && (entry.flags & compressed) != 0) {
      passed_over = true;
    } else if (fits && rank > best_rank) {
      best = code;
      best_rank = rank;
    }
  }
  if (best.starts_with(elf_magic)) return read_cubin(best, architecture);
  if (!best.empty()) return read_ptx(best, architecture);
  if (!passed_over) throw BadImage{CUDA_ERROR_NO_BINARY_FOR_GPU, ""};
  throw BadImage{CUDA_ERROR_NOT_SUPPORTED, "the test driver cannot read a compressed fatbin"};
}

}  // namespace

std::size_t image_size(const char* data) {
  const std::string_view start(data, strnlen(data, 4));
  if (start == fatbin_magic) {
    const auto header = read<FatbinHeader>({data, sizeof(FatbinHeader)});
    return header.header_size + header.size;
  }
  if (start != elf_magic) return std::strlen(data) + 1;
  const auto header = read<Elf64_Ehdr>({data, sizeof(Elf64_Ehdr)});
  return std::max(header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr),
                  header.e_phoff + header.e_phnum * sizeof(Elf64_Phdr));
}

Module read_image(std::string_view image, int architecture) {
  if (image.starts_with(fatbin_magic)) return read_fatbin(image, architecture);
  if (image.starts_with(elf_magic)) return read_cubin(image, architecture);
  return read_ptx(image, architecture);
}

}  // namespace test_driver
