// Launches and pool allocations. "raw_again" is a second baseline on a stream of its own: its ratio
// shows how small a difference the comparison can resolve.
#include <numeric>

#include "job.hpp"
#include "kernels.hpp"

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
    unwrap(job.kernel.launch(job.stream, Job::one_thread, job.cells->total,
                             job.cells->inputs[addend]));
  };
  const auto typed = [kernel =
                          unwrap(typed_job->kernel.to_owned<void(unsigned*, const unsigned*)>())](
                         Job& job) {
    unwrap(kernel.launch(job.stream, Job::one_thread, job.cells->total, job.cells->inputs[addend]));
  };
  return {contender("raw", std::make_shared<RawJob>(setting, name, cells), addend, raw),
          contender("safecu", std::make_shared<Job>(setting, name, cells), addend, checked),
          contender("safecu_typed", typed_job, addend, typed),
          contender("raw_again", std::make_shared<RawJob>(setting, name, cells), addend, raw)};
}

/// Launches with a struct, while `live` buffers have had their addresses taken.
std::vector<Contender> struct_launches(const Setting& setting, std::size_t live) {
  const char* const name = "accumulate_layer";
  const SharedCells cells = Cells::create(setting.device);
  const auto job = std::make_shared<Job>(setting, name, cells);
  const auto others = std::make_shared<std::vector<cu::Buffer<unsigned>>>();
  // Its address is far from a pool's, so that the struct's pairs of sizes lie between the two.
  use(others->emplace_back(unwrap(cu::Buffer<unsigned>::allocate_plain(setting.device, 1))).data());
  while (others->size() + 2 < live) {
    use(others->emplace_back(unwrap(cu::Buffer<unsigned>::allocate(job->stream, 1))).data());
  }
  unwrap(job->stream.sync());
  LayerParams layer{cells->total.data(), {cells->inputs[addend].data()}, {}, {}};
  for (std::size_t i = 1; i < std::size(layer.inputs); ++i) {
    layer.inputs[i] = (*others)[i * others->size() / std::size(layer.inputs)].data();
  }
  std::iota(std::begin(layer.sizes), std::end(layer.sizes), 4096);
  std::ranges::fill(layer.scales, 0.125F);
  const auto raw = [layer, others](RawJob& on) {
    void* argument = const_cast<LayerParams*>(&layer);
    on.launch_with(&argument);
  };
  const auto checked = [layer](Job& on) {
    unwrap(on.kernel.launch(on.stream, Job::one_thread, layer));
  };
  return {contender("raw", std::make_shared<RawJob>(setting, name, cells), addend, raw),
          contender("safecu", job, addend, checked),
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
  const auto safecu = [](Job& job) { unwrap(cu::Buffer<std::byte>::allocate(job.stream, bytes)); };
  return {contender("raw", std::make_shared<RawJob>(setting, name, cells), 0, raw),
          contender("safecu", std::make_shared<Job>(setting, name, cells), 0, safecu),
          contender("raw_again", std::make_shared<RawJob>(setting, name, cells), 0, raw)};
}

/// 32 rows of 256 bytes. The views are made anew for each copy, as they are where a target moves.
std::vector<Contender> pitched_copies(const Setting& setting) {
  constexpr std::size_t rows = 32;
  constexpr std::size_t width = 64;
  constexpr std::size_t pitch = 256;
  const char* const name = "accumulate_value";
  const SharedCells cells = Cells::create(setting.device);
  const auto job = std::make_shared<Job>(setting, name, cells);
  const auto filled = [&](std::size_t count) {
    const cu::BufferSlice<float> made = unwrap(cu::Buffer<float>::allocate(job->stream, count));
    unwrap(made.fill(job->stream, 1));
    return made;
  };
  const auto source = filled(rows * width);
  const auto target = filled(rows * pitch);
  unwrap(job->stream.sync());
  const auto raw = [from = source.native_handle(), to = target.native_handle()](RawJob& on) {
    CUDA_MEMCPY3D copy{};
    copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
    copy.srcDevice = from;
    copy.dstDevice = to;
    copy.WidthInBytes = copy.srcPitch = width * sizeof(float);
    copy.dstPitch = pitch * sizeof(float);
    copy.Height = copy.srcHeight = copy.dstHeight = rows;
    copy.Depth = 1;
    must(driver.Memcpy3DAsync(&copy, on.stream()));
  };
  const auto safecu = [=](Job& on) {
    using View = cu::StridedView<float>;
    unwrap(unwrap(View::create(target, {rows, width}, {pitch, 1}))
               .copy_from(on.stream, unwrap(View::create(source, {rows, width}))));
  };
  return {contender("raw", std::make_shared<RawJob>(setting, name, cells), 0, raw),
          contender("safecu", job, 0, safecu)};
}

}  // namespace

void add_stream_work(Comparisons& all) {
  all.push_back({"launch", kernel_launches, 4});
  for (const std::size_t live : {10, 100'000}) {
    all.push_back({"launch_struct/buffers:" + std::to_string(live),
                   [live](const Setting& setting) { return struct_launches(setting, live); }, 4});
  }
  all.push_back({"allocate", allocations, 2});
  all.push_back({"pitched_copy", pitched_copies});
}

}  // namespace bench
