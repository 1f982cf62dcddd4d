// The format: a Preamble, an IpcSubject, a FileRecord for each file, and a checksum of all those.
#include "device/ipc_descriptor.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cstring>

#include "core/checksum.hpp"

namespace safecu {
namespace detail {
namespace {

constexpr std::array<char, 8> ipc_magic{'s', 'a', 'f', 'e', 'c', 'u', 'I', 'P'};
constexpr std::uint32_t ipc_version = 1;
constexpr std::size_t most_ipc_files = std::size_t{1} << 20;

/// A file keeps its device and inode on its way to another process.
struct FileRecord {
  std::uint64_t device;
  std::uint64_t inode;
  std::uint64_t size;
};

Result<FileRecord> record_of(const IpcFile& file) {
  struct stat status{};
  if (fstat(file.file.fd(), &status) != 0) return errno_failure("reading a file's identity");
  return FileRecord{status.st_dev, status.st_ino, file.size};
}

template <class T>
void append_field(std::vector<std::byte>& bytes, const T& field) {
  static_assert(std::has_unique_object_representations_v<T>);
  bytes.resize(bytes.size() + sizeof field);
  std::memcpy(&bytes[bytes.size() - sizeof field], &field, sizeof field);
}

template <class T>
T take_field(std::span<const std::byte>& bytes) {
  T field;
  std::memcpy(&field, bytes.data(), sizeof field);
  bytes = bytes.subspan(sizeof field);
  return field;
}

bool is_consistent(const IpcSubject& subject, const std::vector<IpcFile>& files) {
  if (subject.offset > subject.whole_size || subject.size > subject.whole_size - subject.offset) {
    return false;
  }
  std::uint64_t chunks = 0;
  for (const IpcFile& file : files) {
    if (__builtin_add_overflow(chunks, file.size, &chunks)) return false;
  }
  using enum IpcSubject::Kind;
  switch (subject.kind) {
    case empty:
      return files.empty();
    case plain:
    case event:
      return files.size() == 1;
    case device_pool:
    case pinned_pool:
      return files.size() == 2;
    case virtual_memory:
      return chunks != 0 && chunks == subject.whole_size;
  }
  return false;
}

}  // namespace

Result<IpcDescriptor> DescriptorState::make(const IpcSubject& subject, std::vector<IpcFile> files) {
  auto state = make_ref<DescriptorState>();
  state->subject = subject;
  state->files = std::move(files);
  const auto count = static_cast<std::uint32_t>(state->files.size());
  append_field(state->bytes, Preamble{ipc_magic, ipc_version, count});
  append_field(state->bytes, subject);
  for (const IpcFile& file : state->files) {
    append_field(state->bytes, SAFECU_TRY(record_of(file)));
    state->fds.push_back(file.file.fd());
  }
  append_field(state->bytes, checksum(state->bytes));
  return Access::make<IpcDescriptor>(std::move(state));
}

Result<IpcDescriptor> DescriptorState::make(const IpcSubject& subject, OwnedFile lease) {
  std::vector<IpcFile> files;
  files.push_back({std::move(lease)});
  return make(subject, std::move(files));
}

Result<std::size_t> DescriptorState::length(const Preamble& preamble) {
  if (preamble.magic != ipc_magic) {
    return fail(Errc::invalid_argument, "the bytes are not those of an IpcDescriptor");
  }
  if (preamble.version != ipc_version) {
    return fail(Errc::not_supported, "its format has version ", preamble.version,
                ", and this safecu reads version ", ipc_version);
  }
  if (preamble.file_count > most_ipc_files) {
    return fail(Errc::invalid_argument, "it is damaged: it counts ", preamble.file_count, " files");
  }
  return sizeof(Preamble) + sizeof(IpcSubject) + preamble.file_count * sizeof(FileRecord) +
         sizeof(std::uint64_t);
}

Result<IpcDescriptor> DescriptorState::parse(std::span<const std::byte> bytes,
                                             std::vector<OwnedFile> files) {
  if (bytes.size() < sizeof(Preamble)) {
    return fail(Errc::invalid_argument, bytes.size(), " bytes are too few for an IpcDescriptor");
  }
  std::span<const std::byte> rest = bytes;
  const auto preamble = take_field<Preamble>(rest);
  if (const std::size_t expected = SAFECU_TRY(length(preamble)); bytes.size() != expected) {
    return fail(Errc::invalid_argument, "it is damaged: it has ", bytes.size(), " bytes, not ",
                expected);
  }
  std::span<const std::byte> sum = bytes.last(sizeof(std::uint64_t));
  const std::uint64_t actual = checksum(bytes.first(bytes.size() - sum.size()));
  if (take_field<std::uint64_t>(sum) != actual) {
    return fail(Errc::invalid_argument, "it is damaged: its checksum is wrong");
  }
  if (files.size() != preamble.file_count) {
    return fail(Errc::invalid_argument, "it needs ", preamble.file_count,
                " file descriptors, and came with ", files.size());
  }
  const auto subject = take_field<IpcSubject>(rest);
  std::vector<IpcFile> checked;
  for (OwnedFile& file : files) {
    const auto expected = take_field<FileRecord>(rest);
    checked.push_back({std::move(file), expected.size});
    const FileRecord found = SAFECU_TRY(record_of(checked.back()));
    if (found.device != expected.device || found.inode != expected.inode) {
      return fail(Errc::invalid_argument, "its file descriptor at index ", checked.size() - 1,
                  " is of another file; their numbers mean nothing in another process");
    }
  }
  if (!is_consistent(subject, checked)) {
    return fail(Errc::invalid_argument, "it is damaged: its fields contradict each other");
  }
  return make(subject, std::move(checked));
}

Result<IpcSubject> subject_on(const Context& context, IpcSubject::Kind kind) {
  IpcSubject subject{.kind = kind};
  SAFECU_TRY(check(api().DeviceGetUuid(&subject.device, context.ordinal())));
  return subject;
}

Result<int> home_of(const IpcSubject& subject) {
  for (int ordinal = 0; ordinal < api().device_count; ++ordinal) {
    CUuuid uuid{};
    SAFECU_TRY(check(api().DeviceGetUuid(&uuid, ordinal)));
    if (std::ranges::equal(uuid.bytes, subject.device.bytes)) return ordinal;
  }
  return fail(Errc::not_found, "it is of a GPU that is not among the ", api().device_count,
              " that this process sees (is CUDA_VISIBLE_DEVICES hiding it?)");
}

}  // namespace detail

using namespace detail;

Result<IpcDescriptor> IpcDescriptor::from_bytes(std::span<const std::byte> bytes,
                                                std::span<const int> fds) {
  const auto read = [&]() -> Result<IpcDescriptor> {
    std::vector<OwnedFile> files;
    for (const int fd : fds) {
      if (fcntl(fd, F_GETFD) < 0) {
        return fail(Errc::invalid_argument, "file descriptor ", fd, " is not open");
      }
      files.push_back(SAFECU_TRY(OwnedFile::duplicate(fd)));
    }
    return DescriptorState::parse(bytes, std::move(files));
  };
  return during(read(), "reading a descriptor");
}

std::span<const std::byte> IpcDescriptor::bytes() const& noexcept { return state_->bytes; }

std::span<const int> IpcDescriptor::fds() const& noexcept { return state_->fds; }

std::size_t IpcDescriptor::size_bytes() const noexcept { return state_->subject.size; }

}  // namespace safecu
