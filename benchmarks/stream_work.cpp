// Launches and pool allocations. "raw_again" is a second baseline on a stream of its own: its ratio
// shows how small a difference the comparison can resolve.
#include "job.hpp"

namespace bench {
namespace {

// Far fewer than a stream's queue holds, so that the host never waits for the GPU.
constexpr int batch = 100;
constexpr unsigned addend = 3;

/// Times `operation` and then waits for the GPU. Each operation must add `adds` to the job's total.
template <class AnyJob, class Operation>
Contender contender(const char* name, const std::shared_ptr<AnyJob>& job, unsigned adds,
                    Operation operation) {
  const auto run_batch = [=] {
    constexpr int untimed = 10;  // The first calls after a wait are slower.
    AnyJob& target = *job;
    const unsigned before = target.read_total();
    time_each(untimed, [&] { operation(target); });
    const double ns = time_each(batch, [&] { operation(target); });
    verify_total(target.read_total() - before, (untimed + batch) * adds);
    return Sample{{"ns", ns}};
  };
  return {name, run_batch};
}

std::vector<Contender> kernel_launches(const Setting& setting) {
  const char* const name = "accumulate_from";
  const SharedCells cells = Cells::create(setting.device);
  const auto typed_job = std::make_shared<Job>(setting, name, cells);
  const auto raw = [](RawJob& job) {
    CUdeviceptr input = job.input(addend);
    job.launch(&input);
  };
  const auto checked = [](Job& job) {
    must(job.kernel.launch(job.stream, Job::one_thread, job.cells->total,
                           job.cells->inputs[addend]));
  };
  const auto typed = [kernel =
                          must(typed_job->kernel.to_owned<void(unsigned*, const unsigned*)>())](
                         Job& job) {
    must(kernel.launch(job.stream, Job::one_thread, job.cells->total, job.cells->inputs[addend]));
  };
  return {contender("raw", std::make_shared<RawJob>(setting, name, cells), addend, raw),
          contender("safecu", std::make_shared<Job>(setting, name, cells), addend, checked),
          contender("safecu_typed", typed_job, addend, typed),
          contender("raw_again", std::make_shared<RawJob>(setting, name, cells), addend, raw)};
}

std::vector<Contender> allocations(const Setting& setting) {
  constexpr std::size_t bytes = std::size_t{4} << 20;
  const char* const name = "accumulate_value";
  const SharedCells cells = Cells::create(setting.device);
  const auto raw = [](RawJob& job) {
    CUdeviceptr address = 0;
    must(driver.MemAllocAsync(&address, bytes, job.stream()));
    must(driver.MemFreeAsync(address, job.stream()));
  };
  const auto safecu = [](Job& job) { must(cu::Buffer<std::byte>::allocate(job.stream, bytes)); };
  return {contender("raw", std::make_shared<RawJob>(setting, name, cells), 0, raw),
          contender("safecu", std::make_shared<Job>(setting, name, cells), 0, safecu),
          contender("raw_again", std::make_shared<RawJob>(setting, name, cells), 0, raw)};
}

}  // namespace

void add_stream_work(Comparisons& all) {
  all.push_back({"launch", kernel_launches, 4});
  all.push_back({"allocate", allocations, 2});
}

}  // namespace bench
