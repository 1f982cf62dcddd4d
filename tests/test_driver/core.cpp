#include "test_driver/core.hpp"

#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <thread>

namespace test_driver {
namespace {

struct Job {
  CUhostFn function;
  void* data;
  std::function<void()> after;
};

struct DriverThread {
  std::deque<Job> jobs;  // The first stays here while it runs.
  std::condition_variable_any has_jobs;
  std::condition_variable_any did_job;
  bool started = false;
};

constinit thread_local bool is_driver_thread = false;

void serve_jobs() {
  is_driver_thread = true;
  auto& self = the<DriverThread>();
  std::unique_lock lock(the<Driver>().mutex);
  while (true) {
    self.has_jobs.wait(lock, [&] { return !self.jobs.empty(); });
    const Job job = self.jobs.front();
    lock.unlock();
    job.function(job.data);
    lock.lock();
    job.after();
    self.jobs.pop_front();
    self.did_job.notify_all();
  }
}

std::string setting(const char* name, const std::string& otherwise) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value == nullptr ? otherwise : value;
}

}  // namespace

Driver::Driver()
    : version(std::stoi(setting("SAFECU_TEST_DRIVER_VERSION", std::to_string(CUDA_VERSION)))),
      device_count(std::min(2, std::stoi(setting("SAFECU_TEST_DRIVER_DEVICES", "2")))),
      hidden_symbol(setting("SAFECU_TEST_DRIVER_HIDE", "")),
      lacking_attribute(std::stoi(setting("SAFECU_TEST_DRIVER_LACKS", "0"))) {}

void violation(const std::string& what) {
  // One mistake in a loop would otherwise bury the report.
  if (the<Driver>().violations.size() < 20) the<Driver>().violations.push_back(what);
}

void refuse(const std::string& what, CUresult code) {
  violation(std::string(this_thread().call) + ": " + what);
  throw Failure{code};
}

Thread& this_thread() {
  static constinit thread_local Thread* self = nullptr;
  if (self == nullptr) self = &the<std::deque<Thread>>().emplace_back();
  return *self;
}

void call_on_driver_thread(CUhostFn function, void* data, std::function<void()> after) {
  auto& thread = the<DriverThread>();
  thread.jobs.push_back({function, data, std::move(after)});
  if (!thread.started) std::thread(serve_jobs).detach();
  thread.started = true;
  thread.has_jobs.notify_one();
}

bool on_driver_thread() { return is_driver_thread; }

bool driver_thread_is_idle() { return the<DriverThread>().jobs.empty(); }

void block_until(const std::function<bool()>& done) {
  if (done()) return;
  const auto deadline = std::chrono::steady_clock::now() + the<Driver>().deadlock_timeout;
  do {
    if (std::chrono::steady_clock::now() > deadline) {
      refuse("a deadlock: it waits for a latch or a callback that nobody ends", CUDA_ERROR_TIMEOUT);
    }
    // A latch opens by a plain store, so this has to poll.
    the<DriverThread>().did_job.wait_for(the<Driver>().mutex, std::chrono::milliseconds(1));
  } while (!done());
}

}  // namespace test_driver
