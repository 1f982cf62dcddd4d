#include "view/matrix.hpp"

namespace view_test {
namespace {

template <class T>
struct Flag : Rig {
  Flag() { set(0); }
  ~Flag() { set(release); }  // No failed check leaves the stream waiting.

  void set(T value) const { std::atomic_ref(word.span()[0]).store(value); }
  T get() const { return std::atomic_ref(word.span()[0]).load(); }

  /// Whether the stream stays busy.
  bool is_held() const {
    for (int polls = 0; polls < 50; ++polls) {
      if (must(stream.is_done())) return false;
      if (!simulated()) std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    return true;
  }

  T release = 0;
  PinnedBuffer<T> word = must(PinnedBuffer<T>::allocate(device, 1));
};

}  // namespace

TEST_SUITE("view") {
  TEST_CASE_TEMPLATE("a stream waits until a word meets each kind of condition", T, std::uint32_t,
                     std::uint64_t) {
    constexpr T top = T{1} << (8 * sizeof(T) - 2);
    struct Case {
      ValueCondition condition;
      T value, holds, frees;
    };
    Flag<T> flag;
    for (const Case& each : {Case{ValueCondition::at_least, top, top - 1, top + 1},
                             Case{ValueCondition::at_least, ~T{1}, ~T{2}, 3},
                             Case{ValueCondition::equal, top, top + 1, top},
                             Case{ValueCondition::any_set, top | 2, 5, top},
                             Case{ValueCondition::any_clear, ~top, top, 1}}) {
      flag.set(each.holds);
      flag.release = each.frees;
      must(wait_value(flag.stream, flag.word.as_const(), each.value, each.condition));
      CHECK(flag.is_held());
      flag.set(each.frees);
      must(flag.stream.sync());
    }
    must(write_value(flag.stream, flag.word, top + 7));
    must(flag.stream.sync());
    CHECK(flag.get() == top + 7);
  }

  TEST_CASE_FIXTURE(Flag<int>, "value nodes can be added, captured and updated") {
    const auto out = must(Buffer<std::int64_t>::allocate_plain(device, 2));
    const auto slot = [&](std::size_t index) { return must(out.slice(index, 1)); };
    release = 100;
    for (const bool captured : {false, true}) {
      set(0);
      auto graph = must(Graph::create(device));
      if (captured) {
        auto capture = must(GraphCapture::begin(stream));
        must(wait_value(stream, word, 1));
        must(write_value(stream, slot(0), -5));
        graph = must(capture.end());
      } else {
        must(graph.add_write_value({must(graph.add_wait_value({}, word, 1))}, slot(0), -5));
      }
      const std::vector<GraphNode> nodes = must(graph.nodes());
      CHECK(to_string(must(graph.kind(nodes.at(0)))) == "value");
      auto executable = must(graph.instantiate());
      const auto run = [&](int awaited) {
        must(executable.launch(stream));
        CHECK(is_held());
        set(awaited);
        return read(out);
      };
      CHECK(run(1)[0] == -5);
      must(executable.set_wait_value(nodes[0], word, 100, ValueCondition::equal));
      must(executable.set_write_value(nodes[1], slot(1), 6));
      set(101);
      CHECK(run(100)[1] == 6);

      CHECK(fails_with(executable.set_write_value(nodes[0], word, 1), Errc::update_refused));
      CHECK(fails_with(executable.set_write_value(nodes[1], word, 1), Errc::update_refused));
      CHECK(fails_with(executable.set_write_value(nodes[1], zeros<std::int64_t>(), 1),
                       Errc::not_supported, "from a pool"));
      must(graph.set_write_value(nodes[0], word, 9));
      must(must(graph.instantiate()).launch(stream));
      must(stream.sync());
      CHECK(get() == 9);
    }
  }

  TEST_CASE_FIXTURE(Flag<unsigned>, "a value's word is checked, and kept alive") {
    const auto two = must(Buffer<unsigned>::allocate_plain(device, 2));
    CHECK(fails_with(write_value(stream, two, 1), Errc::out_of_range, "2 elements"));
    CHECK(fails_with(write_value(stream, zeros(), 1), Errc::not_supported, "allocate_plain"));
    CHECK(fails_with(wait_value(stream, must(ManagedBuffer<unsigned>::allocate(device, 1)), 1),
                     Errc::not_supported, "managed memory"));
    CHECK(fails_with(wait_value(stream, word, 0, not_an_enumerator<ValueCondition>()),
                     Errc::invalid_argument, "99"));
    auto graph = must(Graph::create(device));
    auto branch = must(graph.add_if({}, must(graph.create_condition())));
    CHECK(fails_with(branch.bodies[0].add_write_value({}, word, 1), Errc::not_supported, "body"));

    Watch watch;
    release = 1;
    must(wait_value(stream, must(unsafe::borrow_memory(device, word.data(), 1, watch.token())), 1));
    CHECK(is_held());
    must(new_stream().sync());
    CHECK(watch.alive());
    set(1);
    must(collect());
    CHECK_FALSE(watch.alive());
  }

  TEST_CASE("SAFECU_DEBUG=sync does not wait for a wait, as a node either") {
    const auto body = [] {
      const Flag<unsigned> flag;
      auto graph = must(Graph::create(flag.device));
      must(graph.add_wait_value({}, flag.word, 2));
      auto executable = must(graph.instantiate());
      must(wait_value(flag.stream, flag.word, 1));
      flag.set(1);
      must(executable.launch(flag.stream));
      CHECK(flag.is_held());
      flag.set(2);
      must(flag.stream.sync());
    };
    CHECK(run_child(body, {"SAFECU_DEBUG=sync"}).passed());
  }

  TEST_CASE_FIXTURE(Flag<unsigned>, "a write in a replay's body comes after the work before it") {
    auto replay = must(Replay::create(device));
    const Stream other = new_stream();
    const auto data = zeros();
    for (unsigned step = 1; step < 5; ++step) {
      release = step;
      must(replay.run(stream, [&] {
        must(data.fill(stream, step));
        must(write_value(stream, word, step));
        if (simulated()) return;  // It runs no work of one stream for another's wait for a value.
        must(wait_value(other, word, step));
        CHECK(must(data.to_vector(other)).at(0) == step);
      }));
      CHECK(contains(must(replay.statistics()).reason, {"split by a wait for a value"}));
    }
  }
}

}  // namespace view_test
