// Buffers and events in a second process.
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <safecu/memory/virtual_buffer.hpp>

#include "support/fixture.hpp"
#include "support/latch.hpp"

using namespace safecu;
using namespace test;

namespace {

using Words = BufferSlice<unsigned>;

enum class Shareable { plain, pool, pinned_pool, virtual_memory };

constexpr std::array all_shareable{Shareable::plain, Shareable::pool, Shareable::pinned_pool,
                                   Shareable::virtual_memory};

/// Four words that lie inside their allocation, and span two chunks of a virtual buffer.
Words shareable(const Rig& rig, Shareable kind, unsigned value) {
  constexpr std::size_t count = mib + 2;
  const auto whole = [&]() -> Words {
    if (kind == Shareable::plain) return must(Buffer<unsigned>::allocate_plain(rig.device, count));
    if (kind == Shareable::virtual_memory) {
      auto made = must(VirtualBuffer<unsigned>::reserve(rig.device, count,
                                                        {.chunk_size = 1, .ipc_enabled = true}));
      must(made.resize(count));
      return made;
    }
    const MemoryKind place = kind == Shareable::pool ? MemoryKind::pool : MemoryKind::pinned;
    const auto pool = must(MemoryPool::create(rig.device, {.kind = place, .ipc_enabled = true}));
    return must(Buffer<unsigned>::allocate(rig.stream, count, pool));
  };
  Words words = must(whole().slice(count - 4, 4));
  must(words.fill(rig.stream, value));
  must(rig.stream.sync());
  return words;
}

template <class Handle>
void send_to(const Line& line, const Handle& handle) {
  must(must(handle.ipc_descriptor()).send(line.socket));
}

template <class Handle = Words>
Handle import_from(const Line& line, const Device& device) {
  return must(Handle::from_ipc_descriptor(device, must(IpcDescriptor::receive(line.socket))));
}

/// What this process has not freed, after it has had the chance.
std::size_t owned_bytes(const Device& device) {
  must(collect());
  const MemoryReport report = must(memory_report(device));
  return report.plain_buffer_bytes + report.pool_buffer_bytes + report.pinned_buffer_bytes +
         report.virtual_buffer_bytes;
}

std::ptrdiff_t open_files() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

struct SocketPair {
  explicit SocketPair(int type = SOCK_STREAM) {
    REQUIRE(socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()) == 0);
  }
  SocketPair(const SocketPair&) = delete;
  SocketPair& operator=(const SocketPair&) = delete;
  ~SocketPair() {
    for (const int end : ends) close(end);
  }
  std::array<int, 2> ends{};
};

}  // namespace

TEST_SUITE("memory") {
  TEST_CASE_FIXTURE(Rig, "each kind of shared memory is read and written by both processes") {
    const Partner other([] {
      const Rig rig;
      const Line line = line_to_parent();
      for (std::size_t left = all_shareable.size(); left > 0; --left) {
        const IpcDescriptor descriptor = must(IpcDescriptor::receive(line.socket));
        CHECK(descriptor.size_bytes() == 16);
        auto once = must(Words::from_ipc_descriptor(rig.device, descriptor));
        const auto twice = must(Words::from_ipc_descriptor(rig.device, descriptor));
        CHECK(rig.read(once) == std::vector<unsigned>(4, 5));
        CHECK(must(memory_report(rig.device)).imported_buffer_bytes >= 4 * mib);
        CHECK(must(allocation_info(once.data())).offset > 0);
        CHECK(fails_with(once.ipc_descriptor(), Errc::invalid_argument, "in this process"));
        drop(once);
        must(collect());
        must(rig.kernel("step_indirect")
                 .launch(rig.stream, one_thread, kernels::Indirect{twice.data() + 3, 1}));
        must(rig.stream.sync());
        line.signal();
      }
      must(collect());
      CHECK(must(memory_report(rig.device)).imported_buffer_bytes == 0);
    });
    for (const Shareable kind : all_shareable) {
      INFO("kind ", static_cast<int>(kind));
      const Words words = shareable(*this, kind, 5);
      send_to(other, words);
      other.await();
      CHECK(read(words) == std::vector<unsigned>{5, 5, 5, kernels::step(5, 1)});
    }
  }

  TEST_CASE_FIXTURE(Rig, "memory that its exporter drops stays until the importer's work is done") {
    const Partner other([] {
      const Rig rig;
      const Line line = line_to_parent();
      const auto copy = rig.zeros(4);
      for (std::size_t left = all_shareable.size(); left > 0; --left) {
        line.await();  // The exporter has only the descriptor on its way left.
        auto words = import_from(line_to_parent(), rig.device);
        Latch latch(rig.stream.native_handle());
        must(copy.copy_from(rig.stream, words));
        drop(words);
        line.signal();
        line.await();
        latch.open();
        CHECK(rig.read(copy) == std::vector<unsigned>(4, 6));
        must(collect());
        line.signal();
      }
    });
    const std::size_t before = owned_bytes(device);
    for (const Shareable kind : all_shareable) {
      INFO("kind ", static_cast<int>(kind));
      {
        const IpcDescriptor descriptor = must(shareable(*this, kind, 6).ipc_descriptor());
        must(collect());
        other.signal();
        must(descriptor.send(other.socket));
      }
      other.await();
      // The driver itself keeps a chunk for the other process.
      CHECK((owned_bytes(device) > before) == (kind != Shareable::virtual_memory));
      other.signal();
      other.await();
      CHECK(owned_bytes(device) == before);
    }
  }

  TEST_CASE_FIXTURE(Rig, "an importer that is killed lets go of what it had") {
    Partner other([] {
      const Rig rig;
      const auto plain = import_from(line_to_parent(), rig.device);
      const auto pooled = import_from(line_to_parent(), rig.device);
      line_to_parent().signal();
      line_to_parent().await();
      std::raise(SIGKILL);
    });
    const std::size_t before = owned_bytes(device);
    send_to(other, shareable(*this, Shareable::plain, 1));
    send_to(other, shareable(*this, Shareable::pool, 1));
    other.await();
    CHECK(owned_bytes(device) >= before + 8 * mib);
    other.signal();
    CHECK(other.finish().exit_code == 128 + SIGKILL);
    CHECK(owned_bytes(device) == before);
  }

  TEST_CASE_FIXTURE(Rig, "virtual memory outlives its exporter, and other descriptors expire") {
    Partner other([] {
      const Rig rig;
      for (const Shareable kind : all_shareable) send_to(line_to_parent(), shareable(rig, kind, 7));
      send_to(line_to_parent(), must(rig.stream.record({.ipc_enabled = true})));
      line_to_parent().await();
    });
    std::vector<IpcDescriptor> descriptors;
    while (descriptors.size() < 5)
      descriptors.push_back(must(IpcDescriptor::receive(other.socket)));
    std::vector<Words> early;
    while (early.size() < 4) {
      early.push_back(must(Words::from_ipc_descriptor(device, descriptors[early.size()])));
    }
    Event event = must(Event::from_ipc_descriptor(device, descriptors[4]));
    must(event.sync());
    other.signal();
    REQUIRE(other.finish().passed());

    CHECK(read(early[3]) == std::vector<unsigned>(4, 7));
    CHECK(first(must(Words::from_ipc_descriptor(device, descriptors[3]))) == 7);
    for (std::size_t i = 0; i < 3; ++i) {
      CHECK(
          fails_with(Words::from_ipc_descriptor(device, descriptors[i]), Errc::expired, "exited"));
    }
    CHECK(fails_with(Event::from_ipc_descriptor(device, descriptors[4]), Errc::expired, "exited"));
    CHECK(fails_with(stream.wait(event), Errc::expired, "exited"));
    CHECK(fails_with(stream.record(event), Errc::expired, "exited"));
    CHECK(fails_with(event.is_done(), Errc::expired, "exited"));
    early.clear();
    drop(event);
    CHECK(succeeds(collect()));
  }

  TEST_CASE_FIXTURE(Rig, "a shared event orders two processes, after its exporter has dropped it") {
    const Partner other([] {
      const Rig rig;
      const Line line = line_to_parent();
      const auto state = import_from(line, rig.device);
      const auto ready = import_from<Event>(line, rig.device);
      const auto done = import_from<Event>(line, rig.device);
      line.await();
      must(rig.stream.wait(ready));
      must(rig.kernel("step_scalar").launch(rig.stream, one_thread, state, 2U));
      must(rig.stream.record(done));
      line.signal();
      line.await();
      auto capture = must(GraphCapture::begin(rig.stream));
      CHECK(fails_with(rig.stream.wait(ready), Errc::invalid_state, "capturing"));
      CHECK(succeeds(capture.end()));
    });
    const Words state = shareable(*this, Shareable::virtual_memory, 0);
    Event ready = must(Event::create(device, {.ipc_enabled = true}));
    const Event done = must(Event::create(device, {.ipc_enabled = true}));
    send_to(other, state);
    send_to(other, ready);
    send_to(other, done);
    must(kernel("spin").launch(stream, one_thread, simulated() ? 0U : 100U, state));
    must(stream.record(ready));
    drop(ready);
    other.signal();
    other.await();
    must(stream.wait(done));
    CHECK(first(state) == kernels::step(1, 2));
    other.signal();
  }

  TEST_CASE_FIXTURE(Rig, "the buffers of one pool are imported through one pool, on a peer too") {
    const Partner other([] {
      const Rig rig(open_device(device_count() > 1 && simulated() ? 1 : 0));
      std::vector<Words> all;
      while (all.size() < 3) all.push_back(import_from(line_to_parent(), rig.device));
      for (unsigned i = 0; i < 3; ++i) {
        must(rig.kernel("step_scalar").launch(rig.stream, one_thread, all[i], 1U));
        CHECK(rig.first(all[i]) == kernels::step(i, 1));
      }
      if (simulated()) CHECK(driver().calls("cuMemPoolImportFromShareableHandle") == 1);
      line_to_parent().signal();
    });
    const auto pool = must(MemoryPool::create(device, {.ipc_enabled = true}));
    for (unsigned i = 0; i < 3; ++i) {
      const auto word = must(Buffer<unsigned>::allocate(stream, 1, pool));
      const IpcDescriptor descriptor = must(word.ipc_descriptor());
      must(word.fill(stream, i));
      must(stream.sync());
      must(descriptor.send(other.socket));
    }
    other.await();
  }

  TEST_CASE_FIXTURE(Rig, "imports of one allocation share a file, and stay on one device") {
    const Partner other([] {
      const Rig rig;
      const Stream busy = rig.new_stream();
      for (int kind = 0; kind < 3; ++kind) {
        const IpcDescriptor descriptor = must(IpcDescriptor::receive(line_to_parent().socket));
        const auto kept = must(Words::from_ipc_descriptor(rig.device, descriptor));
        if (device_count() > 1) {
          CHECK(fails_with(Words::from_ipc_descriptor(open_device(1), descriptor),
                           Errc::invalid_state, "on device 0"));
        }
        const Latch latch(busy.native_handle());
        const std::ptrdiff_t files = open_files();
        for (int i = 0; i < 20; ++i) must(Words::from_ipc_descriptor(rig.device, descriptor));
        CHECK(open_files() <= files);
      }
      line_to_parent().signal();
    });
    for (const Shareable kind : std::span(all_shareable).first(3)) {
      send_to(other, shareable(*this, kind, 1));
    }
    other.await();
  }

  TEST_CASE_FIXTURE(Rig, "the hosts of both processes use a shared pinned buffer") {
    const Partner other([] {
      const auto pinned = import_from<PinnedBuffer<unsigned>>(line_to_parent(), open_device());
      REQUIRE(pinned.span().size() == 1);
      ++pinned.span()[0];
      line_to_parent().signal();
    });
    const auto pool =
        must(MemoryPool::create(device, {.kind = MemoryKind::pinned, .ipc_enabled = true}));
    const auto pinned = must(PinnedBuffer<unsigned>::allocate(pool, 1));
    pinned.span()[0] = 41;
    send_to(other, pinned);
    other.await();
    CHECK(pinned.span()[0] == 42);
  }

  TEST_CASE_FIXTURE(Rig, "a descriptor of a GPU that a process does not see is refused") {
    SIMULATED_ONLY();
    const Partner other(
        [] {
          const IpcDescriptor descriptor = must(IpcDescriptor::receive(line_to_parent().socket));
          CHECK(fails_with(Words::from_ipc_descriptor(open_device(), descriptor), Errc::not_found,
                           "CUDA_VISIBLE_DEVICES"));
        },
        {"SAFECU_TEST_DRIVER_DEVICES=1"});
    send_to(other, shareable(Rig(open_device(1)), Shareable::plain, 0));
  }

  TEST_CASE_FIXTURE(Rig, "a descriptor is rebuilt from its bytes and files, unless it is damaged") {
    const Words words = shareable(*this, Shareable::virtual_memory, 3);
    const IpcDescriptor descriptor = must(words.ipc_descriptor());
    const auto fds = descriptor.fds();
    REQUIRE(fds.size() == 2);
    CHECK(fcntl(fds[0], F_GETFD) == FD_CLOEXEC);
    std::vector<std::byte> bytes(descriptor.bytes().begin(), descriptor.bytes().end());
    CHECK(first(must(Words::from_ipc_descriptor(
              device, must(IpcDescriptor::from_bytes(bytes, fds))))) == 3);

    const std::ptrdiff_t files = open_files();
    for (std::size_t i = 0; i < bytes.size(); ++i) {
      const bool is_version = i >= 8 && i < 12;
      bytes[i] ^= std::byte{2};
      CHECK(fails_with(IpcDescriptor::from_bytes(bytes, fds),
                       is_version ? Errc::not_supported : Errc::invalid_argument));
      bytes[i] ^= std::byte{2};
      CHECK(fails_with(IpcDescriptor::from_bytes(std::span(bytes).first(i), fds),
                       Errc::invalid_argument));
    }
    const auto with = [&](const std::vector<int>& others) {
      return IpcDescriptor::from_bytes(bytes, others);
    };
    CHECK(fails_with(with({fds[0]}), Errc::invalid_argument, "needs 2", "with 1"));
    CHECK(fails_with(with({fds[0], -1}), Errc::invalid_argument, "-1 is not open"));
    CHECK(fails_with(with({fds[0], STDERR_FILENO}), Errc::invalid_argument, "index 1", "another"));
    CHECK(open_files() == files);
  }

  TEST_CASE_FIXTURE(Rig, "a socket carries any number of files, and its failures are returned") {
    constexpr std::size_t count = 2 * mib * 252;
    auto large =
        must(VirtualBuffer<char>::reserve(device, count, {.chunk_size = 1, .ipc_enabled = true}));
    must(large.resize(count));
    const SocketPair sockets;
    const auto [near, far] = sockets.ends;
    send_to({near}, large);
    const IpcDescriptor received = must(IpcDescriptor::receive(far));
    CHECK((received.fds().size() == 252 && received.size_bytes() == count));

    const std::string text = "this is something else";
    REQUIRE(write(near, text.data(), 16) == 16);
    CHECK(fails_with(IpcDescriptor::receive(far), Errc::invalid_argument, "not those of"));
    REQUIRE(write(near, received.bytes().data(), 20) == 20);
    shutdown(near, SHUT_RDWR);
    CHECK(fails_with(IpcDescriptor::receive(far), Errc::io_error, "closed"));
    CHECK(fails_with(received.send(far), Errc::io_error, "Broken pipe"));
    CHECK(fails_with(IpcDescriptor::receive(-1), Errc::io_error));
    const SocketPair packets(SOCK_SEQPACKET);
    CHECK(fails_with(received.send(packets.ends[0]), Errc::invalid_argument, "SOCK_STREAM"));
    CHECK(fails_with(IpcDescriptor::receive(packets.ends[1]), Errc::invalid_argument));
  }

  TEST_CASE_FIXTURE(Rig, "what cannot be shared or imported says why, and leaves no file open") {
    const Words words = shareable(*this, Shareable::virtual_memory, 3);
    Words plain = shareable(*this, Shareable::plain, 3);
    const Event event = must(Event::create(device, {.ipc_enabled = true}));
    const auto check_refusals = [&] {
      const auto refused = [](const auto& result, const char* phrase) {
        return fails_with(result, Errc::invalid_argument, phrase);
      };
      auto closed = must(VirtualBuffer<char>::reserve(device, 1));
      must(closed.resize(1));
      CHECK(refused(closed.ipc_descriptor(), "ipc_enabled"));
      CHECK(refused(zeros().ipc_descriptor(), "ipc_enabled"));
      CHECK(refused(must(PinnedBuffer<char>::allocate(device, 1)).ipc_descriptor(), "ipc_enabled"));
      CHECK(refused(must(Event::create(device)).ipc_descriptor(), "ipc_enabled"));
      CHECK(refused(Event::create(device, {.enable_timing = true, .ipc_enabled = true}), "timed"));

      const IpcDescriptor of_words = must(words.as_const().ipc_descriptor());
      const IpcDescriptor of_plain = must(plain.ipc_descriptor());
      const IpcDescriptor of_event = must(event.ipc_descriptor());
      CHECK(refused(Words::from_ipc_descriptor(device, of_words), "read-only"));
      CHECK(first(must(BufferSlice<const unsigned>::from_ipc_descriptor(device, of_words))) == 3);
      CHECK(refused(BufferSlice<const std::array<char, 3>>::from_ipc_descriptor(device, of_words),
                    "left over"));
      CHECK(refused(Words::from_ipc_descriptor(device, of_plain), "this process made"));
      CHECK(refused(PinnedBuffer<char>::from_ipc_descriptor(device, of_plain), "device memory"));
      CHECK(refused(Words::from_ipc_descriptor(device, of_event), "an event"));
      CHECK(refused(Event::from_ipc_descriptor(device, of_plain), "a buffer"));
      CHECK(refused(Event::from_ipc_descriptor(device, of_event), "this process made"));
      const IpcDescriptor of_nothing = must(must(plain.slice(0, 0)).ipc_descriptor());
      CHECK(must(Words::from_ipc_descriptor(device, of_nothing)).empty());
    };
    const auto files_afterwards = [&] {
      check_refusals();
      must(collect());
      return open_files();
    };
    const std::ptrdiff_t files = files_afterwards();  // The driver may open some at first use.
    CHECK(files_afterwards() == files);
    drop(plain);
    CHECK(fails_with(plain.ipc_descriptor(), Errc::expired));
  }
}
