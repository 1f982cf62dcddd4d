#include "support/listener.hpp"

#include <iostream>
#include <safecu/resource/drop.hpp>

#include "support/test.hpp"

namespace test {
namespace {

using LiveObjects = std::array<std::int64_t, test_driver::object_names.size()>;

struct Case {
  const doctest::TestCaseData* data = nullptr;
  LiveObjects live_before{};
  std::string skip_reason;
  bool may_leak = false;
};

Case current;
int passed = 0;
int failed = 0;
int skipped = 0;

LiveObjects live_objects() {
  LiveObjects live{};
  for (std::size_t kind = 0; simulated() && kind < live.size(); ++kind) {
    live[kind] = driver().live(static_cast<Object>(kind));
  }
  return live;
}

std::vector<std::string> clean_up() {
  std::vector<std::string> problems;
  const auto collect = [&] {
    if (const auto done = safecu::collect(); !done) problems.push_back(done.error().message());
  };
  if (!simulated()) {
    collect();
    return problems;
  }

  driver().stop_failing();
  driver().fail_patches(0);
  // Destroying a graph makes the driver's thread queue more drops, so go on until nothing changes.
  LiveObjects live = live_objects();
  for (LiveObjects earlier{-1}; live != earlier; earlier = std::exchange(live, live_objects())) {
    collect();
    driver().finish_work();
    collect();
  }
  for (const std::string& violation : driver().take_violations()) {
    problems.push_back("violation: " + violation);
  }
  for (std::size_t kind = 0; !current.may_leak && kind < live.size(); ++kind) {
    if (const std::int64_t leaked = live[kind] - current.live_before[kind]; leaked > 0) {
      problems.push_back("leaked: " + std::to_string(leaked) + " " +
                         test_driver::object_names[kind]);
    }
  }
  return problems;
}

struct Listener : doctest::IReporter {
  explicit Listener(const doctest::ContextOptions& /*options*/) {}

  void test_case_start(const doctest::TestCaseData& data) override {
    current = {&data, live_objects(), "", false};
  }

  void test_case_end(const doctest::CurrentTestCaseStats& stats) override {
    // After a crash this runs in a signal handler, where any lock may be held.
    const bool crashed = (stats.failure_flags & doctest::TestCaseFailureReason::Crash) != 0;
    const std::vector<std::string> problems = crashed ? std::vector<std::string>() : clean_up();
    for (const std::string& problem : problems) {
      std::cout << current.data->m_file << ':' << current.data->m_line << ": ERROR after \""
                << current.data->m_name << "\": " << problem << '\n';
    }
    if (!stats.testCaseSuccess || !problems.empty()) {
      ++failed;
    } else if (!current.skip_reason.empty()) {
      ++skipped;
      std::cout << "skipped (" << current.skip_reason << "): " << current.data->m_name << '\n';
    } else {
      ++passed;
    }
  }

  void test_run_end(const doctest::TestRunStats& /*stats*/) override { std::cout.flush(); }

  void report_query(const doctest::QueryData& /*query*/) override {}
  void test_run_start() override {}
  void test_case_reenter(const doctest::TestCaseData& /*data*/) override {}
  void test_case_exception(const doctest::TestCaseException& /*exception*/) override {}
  void subcase_start(const doctest::SubcaseSignature& /*signature*/) override {}
  void subcase_end() override {}
  void log_assert(const doctest::AssertData& /*assertion*/) override {}
  void log_message(const doctest::MessageData& /*message*/) override {}
  void test_case_skipped(const doctest::TestCaseData& /*data*/) override {}
};

}  // namespace

void mark_skipped(std::string_view reason) { current.skip_reason = reason; }

void allow_leaks() { current.may_leak = true; }

void add_listener() { doctest::registerReporter<Listener>("safecu", 0, false); }

bool print_totals() {
  std::cout << passed << " passed, " << failed << " failed, " << skipped << " skipped\n";
  return failed == 0;
}

}  // namespace test
