// Feeds bytes to IpcDescriptor::from_bytes. Run it with tools/fuzz.
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "core/checksum.hpp"
#include "device/ipc_descriptor.hpp"
#include "require.hpp"

namespace {

using namespace safecu;
using namespace safecu::detail;

void check_descriptor(std::span<const std::byte> bytes, std::span<const int> fds) {
  const auto read = IpcDescriptor::from_bytes(bytes, fds);
  if (!read) {
    const Errc code = read.error().code();
    return require(code == Errc::invalid_argument || code == Errc::not_supported);
  }
  require(std::ranges::equal(read->bytes(), bytes) && read->fds().size() == fds.size());
  const IpcSubject& subject = contents_of(*read).subject;
  require(subject.size <= subject.whole_size &&
          subject.offset <= subject.whole_size - subject.size);
}

template <class T>
void append(std::vector<std::byte>& bytes, const T& field) {
  std::ranges::copy(std::as_bytes(std::span(&field, 1)), std::back_inserter(bytes));
}

}  // namespace

// A fuzzer cannot guess a checksum or an inode. So beside the input as it is, this tries it as a
// subject and the sizes of its files, in a descriptor that is otherwise right.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const auto input = std::as_bytes(std::span(data, size));
  check_descriptor(input, {});
  if (size < sizeof(IpcSubject)) return 0;

  const std::vector<int> fds((size - sizeof(IpcSubject)) / 8, STDERR_FILENO);
  struct stat status{};
  require(fstat(STDERR_FILENO, &status) == 0);
  std::vector<std::byte> bytes;
  append(bytes,
         DescriptorState::Preamble{
             {'s', 'a', 'f', 'e', 'c', 'u', 'I', 'P'}, 1, static_cast<std::uint32_t>(fds.size())});
  bytes.insert(bytes.end(), input.begin(), input.begin() + sizeof(IpcSubject));
  for (std::size_t file = 0; file < fds.size(); ++file) {
    std::array<std::uint64_t, 3> record{status.st_dev, status.st_ino, 0};
    std::memcpy(&record[2], &input[sizeof(IpcSubject) + 8 * file], 8);
    append(bytes, record);
  }
  append(bytes, checksum(bytes));
  check_descriptor(bytes, fds);
  // All zeros name an empty slice, so this shows that the checks behind the checksum are reached.
  if (fds.empty() && std::ranges::count(input, std::byte{}) == std::ssize(input)) {
    require(IpcDescriptor::from_bytes(bytes, fds).has_value());
  }
  return 0;
}
