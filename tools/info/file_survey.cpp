// Goes through the images of a file, one at a time.
#include <algorithm>
#include <safecu/compile/linker.hpp>
#include <safecu/library/library.hpp>

#include "code_file.hpp"
#include "image/image.hpp"
#include "progress.hpp"
#include "survey.hpp"
#include "symbol/mangled_name.hpp"

namespace info {
namespace {

using safecu::Device;
using safecu::Result;
using safecu::detail::during;
using safecu::detail::Failure;
using safecu::detail::Image;

Place place_of(const EmbeddedImage& image) { return {std::string(image.member), image.offset}; }

Result<BestLaunch> best_launch(const safecu::KernelOccupancy& queries, const Device& device) {
  const int block = SAFECU_TRY(queries.max_potential_block_size(0, 0, device)).max_block_size;
  const int blocks = SAFECU_TRY(queries.max_active_blocks_per_multiprocessor(block, 0, device));
  const int warp = SAFECU_TRY(device.properties().warp_size());
  const int room = SAFECU_TRY(device.properties().max_threads_per_multiprocessor());
  const int warps = blocks * ((block + warp - 1) / warp);
  return BestLaunch{block, blocks, static_cast<double>(warps * warp) / room};
}

Result<safecu::ObjectCode> link_alone(safecu::detail::ByteView bytes, const Device& device) {
  const auto code = SAFECU_TRY(safecu::ObjectCode::from_data(bytes));
  return SAFECU_TRY(safecu::Linker::create({code}, {.arch = device})).link();
}

/// Loads each image, asks about its kernels and drops it, so that only one is loaded at a time.
class Surveyor {
 public:
  Surveyor(Device device, const Selection& selection, std::size_t images)
      : device_(std::move(device)),
        architecture_(device_.compute_capability().major * 10 + device_.compute_capability().minor),
        selection_(selection),
        progress_(images) {
    survey_.image_count = images;
  }

  void visit(const EmbeddedImage& image) {
    progress_.start_image();
    if (const Result<void> done = survey_image(image); !done) {
      survey_.failures.push_back({place_of(image), {}, done.error()});
    }
  }

  /// Fails if nothing at all could be read.
  Result<FileSurvey> finish() && {
    if (has_answers_) {
      selection_.arrange(survey_.kernels);
      survey_.is_filtered = selection_.filters();
      return std::move(survey_);
    }
    if (survey_.failures.empty()) {
      return safecu::detail::bad_image("none of its ", survey_.image_count,
                                       " images has code for sm_", architecture_,
                                       "; --images lists them");
    }
    const LoadFailure& first = survey_.failures[0];
    if (survey_.image_count == 1 && survey_.failures.size() == 1) return Failure(first.cause);
    return safecu::detail::fail_in(first.cause, "nothing in it can be loaded; first, ",
                                   label(first));
  }

 private:
  Result<void> survey_image(const EmbeddedImage& embedded) {
    const auto bytes = SAFECU_TRY(embedded.bytes);
    const Result<Image> image = safecu::detail::check_image(bytes);
    // The driver has the last word on a file's only image.
    if (survey_.image_count > 1) {
      if (!image) return Failure(image.error());
      if (!is_worth_loading(*image)) return {};
    }
    const bool must_link = image && is_relocatable(*image);
    const auto library = SAFECU_TRY(must_link ? load_relocatable(bytes, place_of(embedded))
                                              : safecu::Library::load_data(device_, bytes));
    const auto kernels = SAFECU_TRY(library.kernels());
    has_answers_ = has_answers_ || kernels.empty();
    for (const safecu::LibraryKernel& kernel : kernels) {
      const std::string symbol = SAFECU_TRY(kernel.name());
      const Result<void> done =
          selection_.wants_name(symbol) ? survey_kernel(kernel, embedded) : Result<void>();
      has_answers_ = has_answers_ || done;
      if (!done) survey_.failures.push_back({place_of(embedded), symbol, done.error()});
    }
    return {};
  }

  /// A link is what settles the shared and local memory of relocatable code.
  Result<safecu::Library> load_relocatable(safecu::detail::ByteView bytes, const Place& place) {
    const auto linked = link_alone(bytes, device_);
    if (linked) return linked->load(device_);
    auto library = SAFECU_TRY(safecu::Library::load_data(device_, bytes));
    survey_.unlinked.push_back({place, {}, linked.error()});
    return library;
  }

  bool is_relocatable(const Image& image) const {
    const auto code = safecu::detail::code_for(image, architecture_);
    return code && code->relocatable;
  }

  bool is_worth_loading(const Image& image) {
    if (image.only_ltoir || !image.suits(architecture_)) {
      ++survey_.images_without_code;
      return false;
    }
    if (selection_.patterns.empty()) return true;
    const auto code = safecu::detail::code_for(image, architecture_);
    const bool is_wanted = !code || std::ranges::any_of(code->symbols, [&](const auto& symbol) {
      return !symbol.is_variable && selection_.wants_name(symbol.name);
    });
    has_answers_ = has_answers_ || !is_wanted;
    return is_wanted;
  }

  Result<void> survey_kernel(const safecu::LibraryKernel& kernel, const EmbeddedImage& image) {
    progress_.count_kernel();
    KernelFacts facts{SAFECU_TRY(kernel.info(device_)), std::nullopt, place_of(image)};
    if (const auto best = best_launch(kernel.occupancy(), device_)) facts.best = *best;
    if (selection_.wants_figures(facts)) survey_.kernels.push_back(std::move(facts));
    return {};
  }

  Device device_;
  int architecture_;
  const Selection& selection_;
  Progress progress_;
  FileSurvey survey_;
  /// Whether any kernel or image was measured, or is known to be of no interest.
  bool has_answers_ = false;
};

}  // namespace

std::string label(const LoadFailure& failure) {
  std::string image = EmbeddedImage{failure.place.member, failure.place.offset, {}, {}}.label();
  if (failure.kernel.empty()) return image;
  return safecu::detail::short_name(failure.kernel) + " in " + image;
}

Result<FileSurvey> survey_file(const std::filesystem::path& path, int ordinal,
                               const Selection& selection) {
  const Device device = SAFECU_TRY(Device::open(ordinal));
  const CodeFile file = SAFECU_TRY(during(CodeFile::open(path), "reading ", path.native()));
  DeviceFacts facts = SAFECU_TRY(survey_device(device, false));
  Surveyor surveyor(device, selection, file.images().size());
  for (const EmbeddedImage& image : file.images()) surveyor.visit(image);
  FileSurvey survey = SAFECU_TRY(during(std::move(surveyor).finish(), path.native()));
  survey.file = path.string();
  survey.device = std::move(facts);
  return survey;
}

Result<ImageList> list_images(const std::filesystem::path& path) {
  const CodeFile file = SAFECU_TRY(during(CodeFile::open(path), "reading ", path.native()));
  ImageList list{path.string(), {}};
  Progress progress(file.images().size());
  for (const EmbeddedImage& embedded : file.images()) {
    progress.start_image();
    const Result<Image> image = embedded.bytes.and_then(safecu::detail::check_image);
    list.images.push_back({place_of(embedded), embedded.bytes ? embedded.bytes->size() : 0,
                           image.map([](const Image& checked) { return checked.description; })});
  }
  return list;
}

}  // namespace info
