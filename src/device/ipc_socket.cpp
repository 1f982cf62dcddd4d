// An IpcDescriptor on a socket: its bytes, and then one more byte for each batch of its files.
#include <sys/socket.h>

#include <cstring>

#include "device/ipc_descriptor.hpp"

namespace safecu {

using namespace detail;

namespace {

/// Linux takes at most 253 in a message.
constexpr std::size_t files_per_message = 250;

/// A message of one byte, with room for files.
class FileMessage {
 public:
  explicit FileMessage(std::size_t count) {
    header.msg_iov = &data_;
    header.msg_iovlen = 1;
    header.msg_control = control_.data();
    header.msg_controllen = CMSG_SPACE(count * sizeof(int));
  }
  FileMessage(const FileMessage&) = delete;
  FileMessage& operator=(const FileMessage&) = delete;

  /// Room for these files, and for the credentials that a socket may be set to add.
  static constexpr std::size_t most = files_per_message + 16;

  msghdr header{};

 private:
  char byte_ = 0;
  iovec data_{&byte_, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(most * sizeof(int))> control_{};
};

/// Makes a call that moves at least one byte, again if a signal interrupts it.
template <class Call>
Result<std::size_t> move_bytes(Call call) {
  ssize_t moved = call();
  while (moved < 0 && errno == EINTR) moved = call();
  if (moved < 0) return errno_failure("the socket failed");
  if (moved == 0) return fail(Errc::io_error, "the other end has closed the socket");
  return static_cast<std::size_t>(moved);
}

Result<void> send_files(int socket, std::span<const int> fds) {
  FileMessage message(fds.size());
  auto* rights = static_cast<cmsghdr*>(message.header.msg_control);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(fds.size_bytes());
  std::memcpy(CMSG_DATA(rights), fds.data(), fds.size_bytes());
  SAFECU_TRY(move_bytes([&] { return sendmsg(socket, &message.header, MSG_NOSIGNAL); }));
  return {};
}

/// Returns false if the system has dropped some.
Result<bool> receive_files(int socket, std::vector<OwnedFile>& files) {
  FileMessage message(FileMessage::most);
  msghdr& header = message.header;
  SAFECU_TRY(move_bytes([&] { return recvmsg(socket, &header, MSG_CMSG_CLOEXEC); }));
  for (cmsghdr* part = CMSG_FIRSTHDR(&header); part != nullptr; part = CMSG_NXTHDR(&header, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    for (std::size_t at = 0; at < part->cmsg_len - CMSG_LEN(0); at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(part) + at, sizeof fd);
      files.emplace_back(fd);
    }
  }
  return (header.msg_flags & MSG_CTRUNC) == 0;
}

Result<void> receive_exactly(int socket, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const auto receive = [&] { return recv(socket, bytes.data(), bytes.size(), 0); };
    bytes = bytes.subspan(SAFECU_TRY(move_bytes(receive)));
  }
  return {};
}

/// Any other kind would drop the part of a message that has not been read yet.
Result<void> require_stream_socket(int socket) {
  int type = 0;
  socklen_t size = sizeof type;
  if (getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &size) != 0) {
    return errno_failure("the socket failed");
  }
  if (type == SOCK_STREAM) return {};
  return fail(Errc::invalid_argument, "the socket's type is not SOCK_STREAM");
}

Result<void> send_descriptor(int socket, const DescriptorState& descriptor) {
  SAFECU_TRY(require_stream_socket(socket));
  for (std::span<const std::byte> bytes = descriptor.bytes; !bytes.empty();) {
    const auto send_rest = [&] { return send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL); };
    bytes = bytes.subspan(SAFECU_TRY(move_bytes(send_rest)));
  }
  for (std::span<const int> fds = descriptor.fds; !fds.empty();) {
    const std::size_t count = std::min(fds.size(), files_per_message);
    SAFECU_TRY(send_files(socket, fds.first(count)));
    fds = fds.subspan(count);
  }
  return {};
}

Result<IpcDescriptor> receive_descriptor(int socket) {
  SAFECU_TRY(require_stream_socket(socket));
  DescriptorState::Preamble preamble{};
  SAFECU_TRY(receive_exactly(socket, std::as_writable_bytes(std::span(&preamble, 1))));
  std::vector<std::byte> bytes(SAFECU_TRY(DescriptorState::length(preamble)));
  std::memcpy(bytes.data(), &preamble, sizeof preamble);
  SAFECU_TRY(receive_exactly(socket, std::span(bytes).subspan(sizeof preamble)));
  std::vector<OwnedFile> files;
  bool has_all = true;  // All messages are read even so, which leaves the socket usable.
  for (std::size_t asked = 0; asked < preamble.file_count; asked += files_per_message) {
    has_all = SAFECU_TRY(receive_files(socket, files)) && has_all;
  }
  if (!has_all) {
    return fail(Errc::io_error, "only ", files.size(), " of its ", preamble.file_count,
                " file descriptors could be opened (raise the limit with ulimit -n)");
  }
  return DescriptorState::parse(bytes, std::move(files));
}

}  // namespace

Result<void> IpcDescriptor::send(int socket) const {
  return during(send_descriptor(socket, *state_), "sending a descriptor");
}

Result<IpcDescriptor> IpcDescriptor::receive(int socket) {
  return during(receive_descriptor(socket), "receiving a descriptor");
}

}  // namespace safecu
