#include "compile/link_thread.hpp"

#include <pthread.h>
#include <unistd.h>

#include <condition_variable>
#include <future>
#include <memory>
#include <mutex>

#include "core/fail.hpp"

namespace safecu::detail {
namespace {

/// A thread with no exception for a failure to start, which `std::thread` would throw.
class Worker {
 public:
  Worker() = default;
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() {
    if (!started_) return;
    post(Task());
    pthread_join(thread_, nullptr);
  }

  bool start() {
    const auto entry = [](void* self) -> void* {
      static_cast<Worker*>(self)->serve();
      return nullptr;
    };
    started_ = pthread_create(&thread_, nullptr, entry, this) == 0;
    return started_;
  }

  bool run(const std::function<bool()>& job) {
    Task task(job);
    std::future<bool> result = task.get_future();
    post(std::move(task));
    return result.get();
  }

  bool is_in_this_process() const { return process_ == getpid(); }

 private:
  using Task = std::packaged_task<bool()>;

  /// An empty task ends the thread.
  void post(Task task) {
    const std::lock_guard lock(mutex_);
    next_ = std::move(task);
    posted_ = true;
    changed_.notify_one();
  }

  void serve() {
    for (Task task = take(); task.valid(); task = take()) task();
  }

  Task take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return posted_; });
    posted_ = false;
    return std::move(next_);
  }

  const pid_t process_ = getpid();
  pthread_t thread_{};
  bool started_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  Task next_;
  bool posted_ = false;
};

}  // namespace

Result<void> run_on_link_thread(const std::function<bool()>& job) {
  static constinit std::mutex one_at_a_time;
  static constinit Worker* kept = nullptr;
  const std::lock_guard lock(one_at_a_time);
  if (kept != nullptr) {
    if (!kept->is_in_this_process()) {
      return fail(Errc::invalid_state, "nvJitLink is unusable in a child forked after a bad link");
    }
    kept->run(job);
    return {};
  }
  auto worker = std::make_unique<Worker>();
  if (!worker->start()) return fail(Errc::invalid_state, "no thread could be started to link on");
  if (worker->run(job)) kept = worker.release();
  return {};
}

}  // namespace safecu::detail
