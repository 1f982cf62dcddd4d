#include "device/lease.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/stat.h>

#include <array>
#include <map>

#include "resource/drop.hpp"

namespace safecu::detail {
namespace {

/// The leases that this process has granted, and has not yet seen end.
class GrantedLeases {
 public:
  static GrantedLeases& get() { return immortal<GrantedLeases>(); }

  Result<void> add(OwnedFile reader, const Ref<Resource>& resource) {
    epoll_event hang_up{};  // That event is reported without being asked for.
    hang_up.data.u64 = SAFECU_TRY(pipe_of(reader.fd()));
    const std::lock_guard lock(mutex_);
    if (!readers_) {
      const int made = epoll_create1(EPOLL_CLOEXEC);
      if (made < 0) return errno_failure("watching other processes");
      readers_ = OwnedFile(made);
    }
    if (epoll_ctl(readers_.fd(), EPOLL_CTL_ADD, reader.fd(), &hang_up) != 0) {
      return errno_failure("watching other processes");
    }
    by_pipe_.emplace(std::uint64_t{hang_up.data.u64}, Granted{std::move(reader), resource});
    set_drop_source(drop_ended);
    return {};
  }

  Result<bool> has(int lease) {
    const std::uint64_t pipe = SAFECU_TRY(pipe_of(lease));
    const std::lock_guard lock(mutex_);
    return by_pipe_.contains(pipe);
  }

  /// It costs one system call, however many are still out.
  static void drop_ended() noexcept {
    while (get().take_ended()) {
    }
  }

 private:
  struct Granted {
    OwnedFile reader;
    Ref<Resource> resource;
  };

  static Result<std::uint64_t> pipe_of(int end) {
    struct stat status{};
    if (fstat(end, &status) != 0) return errno_failure("reading a pipe's identity");
    return status.st_ino;
  }

  Ref<Resource> take_ended() {
    const std::lock_guard lock(mutex_);
    epoll_event ended{};
    if (by_pipe_.empty() || epoll_wait(readers_.fd(), &ended, 1, 0) != 1) return {};
    auto node = by_pipe_.extract(std::uint64_t{ended.data.u64});
    // Closing alone would leave it there while a forked child has a copy.
    epoll_ctl(readers_.fd(), EPOLL_CTL_DEL, node.mapped().reader.fd(), nullptr);
    if (by_pipe_.empty()) {
      set_drop_source(nullptr);
      readers_ = {};
    }
    return std::move(node.mapped().resource);
  }

  std::mutex mutex_;
  OwnedFile readers_;
  std::map<std::uint64_t, Granted> by_pipe_;
};

}  // namespace

Result<OwnedFile> grant_lease(Ref<Resource> resource) {
  GrantedLeases::drop_ended();
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return errno_failure("making a pipe");
  OwnedFile writer(ends[1]);
  const Ref<Resource> kept = std::move(resource);  // After a failure, it goes outside the lock.
  SAFECU_TRY(GrantedLeases::get().add(OwnedFile(ends[0]), kept));
  return writer;
}

Result<OwnedFile> take_lease(int lease) {
  if (SAFECU_TRY(GrantedLeases::get().has(lease))) {
    return fail(Errc::invalid_argument,
                "this process made the descriptor, and the driver lets only others import it");
  }
  SAFECU_TRY(require_exporter(lease));
  return OwnedFile::duplicate(lease);
}

Result<void> require_exporter(int lease) {
  pollfd request{.fd = lease, .events = POLLOUT, .revents = 0};
  while (poll(&request, 1, 0) < 0) {
    if (errno != EINTR) return errno_failure("asking about the process that shared it");
  }
  if ((request.revents & (POLLERR | POLLHUP)) == 0) return {};
  return fail(Errc::expired, "the process that shared it has exited");
}

}  // namespace safecu::detail
