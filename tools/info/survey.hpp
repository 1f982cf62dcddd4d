// What safecu-info finds out, and the two ways in which it prints that.
#pragma once

#include <cmath>
#include <filesystem>
#include <optional>
#include <safecu/device/properties.hpp>
#include <safecu/library/kernel_info.hpp>
#include <string>
#include <vector>

#include "selection.hpp"

namespace info {

struct DeviceFacts {
  int ordinal = 0;
  std::string name;
  std::string uuid;
  std::string pci_bus_id;
  safecu::ComputeCapability compute_capability;
  int multiprocessors = 0;
  safecu::MemoryInfo memory;
  std::vector<safecu::DeviceAttributeValue> attributes;  ///< Empty unless asked for.
};

struct Machine {
  int driver_version = 0;
  std::vector<DeviceFacts> devices;
};

/// The launch with the highest occupancy, with no dynamic shared memory.
struct BestLaunch {
  int block_size = 0;
  int blocks_per_multiprocessor = 0;
  double occupancy = 0;  ///< The share of a multiprocessor's warps that are resident.

  long percent() const { return std::lround(occupancy * 100); }
};

/// Where an image lies in the file.
struct Place {
  std::string member;  ///< Empty unless the file is an archive.
  std::size_t offset = 0;
};

struct KernelFacts {
  safecu::KernelInfo info;
  std::optional<BestLaunch> best;  ///< Empty where the driver has no answer.
  Place place;
};

/// An image or a kernel that could not be loaded, or linked.
struct LoadFailure {
  Place place;
  std::string kernel;  ///< Its symbol, or empty for a whole image.
  safecu::Status cause;
};

struct FileSurvey {
  std::string file;
  DeviceFacts device;
  std::vector<KernelFacts> kernels;  ///< As selected.
  bool is_filtered = false;
  std::vector<LoadFailure> failures;
  std::vector<LoadFailure> unlinked;  ///< Relocatable images that were measured without a link.
  std::size_t image_count = 0;
  std::size_t images_without_code = 0;  ///< Those for other GPUs, or with only LTO-IR.
};

struct ImageFacts {
  Place place;
  std::size_t size = 0;
  safecu::Result<std::string> description;
};

struct ImageList {
  std::string file;
  std::vector<ImageFacts> images;
};

[[nodiscard]] safecu::Result<DeviceFacts> survey_device(const safecu::Device& device,
                                                        bool attributes);

/// One device, or all of them.
[[nodiscard]] safecu::Result<Machine> survey_machine(std::optional<int> ordinal, bool attributes);

/// Loads the file's kernels on one device, and launches none. Fails if none can be loaded.
[[nodiscard]] safecu::Result<FileSurvey> survey_file(const std::filesystem::path& path, int ordinal,
                                                     const Selection& selection);

/// Needs no driver.
[[nodiscard]] safecu::Result<ImageList> list_images(const std::filesystem::path& path);

/// "member a.o", or "axpy in the image at byte 4096".
std::string label(const LoadFailure& failure);

/// "9.0".
std::string dotted(safecu::ComputeCapability capability);

/// "13.0" for 13000.
std::string dotted(int cuda_version);

/// For a message that holds a compiler's log.
std::string one_line(std::string message);

std::string as_text(const Machine& machine);
std::string as_text(const FileSurvey& survey, bool params);
std::string as_text(const ImageList& list);
std::string as_json(const Machine& machine);
std::string as_json(const FileSurvey& survey);
std::string as_json(const ImageList& list);

}  // namespace info
