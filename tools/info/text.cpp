// The survey as aligned tables.
#include <algorithm>

#include "survey.hpp"

namespace info {
namespace {

using Row = std::vector<std::string>;
using std::to_string;

/// `sides` has '<' or '>' for each column.
std::string table(const std::vector<Row>& rows, std::string_view sides) {
  std::vector<std::size_t> widths(sides.size());
  for (const Row& row : rows) {
    for (std::size_t at = 0; at < row.size(); ++at) {
      widths[at] = std::max(widths[at], row[at].size());
    }
  }
  std::string text;
  for (const Row& row : rows) {
    for (std::size_t at = 0; at < row.size(); ++at) {
      const bool ends_line = sides[at] == '<' && at + 1 == row.size();
      const std::string padding(ends_line ? 0 : widths[at] - row[at].size(), ' ');
      text += sides[at] == '<' ? row[at] + padding : padding + row[at];
      text += "  ";
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

constexpr std::uint64_t mebibyte = 1 << 20;

std::string in_mebibytes(std::uint64_t bytes) {
  return to_string((bytes + mebibyte / 2) / mebibyte) + " MiB";
}

Row kernel_row(const KernelFacts& kernel) {
  const safecu::KernelInfo& info = kernel.info;
  const std::uint64_t reserved = info.estimated_local_reservation_bytes;
  return {to_string(info.num_regs),
          to_string(info.shared_size_bytes),
          to_string(info.const_size_bytes),
          to_string(info.local_size_bytes),
          reserved < mebibyte ? to_string(reserved) : in_mebibytes(reserved),
          kernel.best ? to_string(kernel.best->block_size) : "-",
          kernel.best ? to_string(kernel.best->percent()) + "%" : "-",
          info.demangled_name};
}

std::string parameters(const safecu::KernelInfo& info) {
  if (info.params.empty()) return "No parameters.\n";
  std::vector<Row> rows{{"Parameter", "Offset", "Size"}};
  for (const auto& [offset, size] : info.params) {
    rows.push_back({to_string(rows.size() - 1), to_string(offset), to_string(size)});
  }
  return table(rows, ">>>");
}

/// The name comes last, as a template's can be wider than the screen.
std::string kernel_table(const FileSurvey& survey) {
  std::vector<Row> rows{
      {"Registers", "Shared", "Constant", "Local", "Reserved", "Block", "Occupancy", "Kernel"}};
  const bool names_images = survey.image_count > 1;
  if (names_images) rows[0].insert(rows[0].end() - 1, "Image");
  for (const KernelFacts& kernel : survey.kernels) {
    Row& row = rows.emplace_back(kernel_row(kernel));
    const auto& [member, offset] = kernel.place;
    if (names_images) row.insert(row.end() - 1, member.empty() ? to_string(offset) : member);
  }
  return table(rows, names_images ? ">>>>>>>><" : ">>>>>>><");
}

std::string failure_line(const LoadFailure& failure) {
  return "  " + label(failure) + ": " + one_line(failure.cause.message()) + "\n";
}

std::string left_out(const FileSurvey& survey) {
  std::string text;
  if (survey.images_without_code != 0) {
    text += "\nImages with no code for this device: " + to_string(survey.images_without_code) +
            " of " + to_string(survey.image_count) + ". --images lists all.\n";
  }
  if (!survey.unlinked.empty() && !survey.kernels.empty()) {
    text += "\nRelocatable images that could not be linked alone: " +
            to_string(survey.unlinked.size()) + ". Their figures can be too low. The first:\n" +
            failure_line(survey.unlinked[0]);
  }
  if (!survey.failures.empty()) text += "\nCould not be loaded:\n";
  for (const LoadFailure& failure : survey.failures) text += failure_line(failure);
  return text;
}

}  // namespace

std::string one_line(std::string message) {
  std::ranges::replace(message, '\n', ' ');
  return message;
}

std::string as_text(const Machine& machine) {
  std::vector<Row> rows{{"Device", "Name", "Capability", "SMs", "Free", "Total", "PCI", "UUID"}};
  std::string attributes;
  for (const DeviceFacts& device : machine.devices) {
    rows.push_back({to_string(device.ordinal), device.name, dotted(device.compute_capability),
                    to_string(device.multiprocessors), in_mebibytes(device.memory.free_bytes),
                    in_mebibytes(device.memory.total_bytes), device.pci_bus_id, device.uuid});
    if (device.attributes.empty()) continue;
    std::vector<Row> values;
    values.reserve(device.attributes.size());
    for (const auto& each : device.attributes) {
      values.push_back({std::string(each.name), to_string(each.value)});
    }
    attributes +=
        "\nAttributes of device " + to_string(device.ordinal) + "\n" + table(values, "<>");
  }
  return "Driver for CUDA " + dotted(machine.driver_version) + "\n\n" + table(rows, "><>>>><<") +
         attributes;
}

std::string as_text(const FileSurvey& survey, bool params) {
  std::string text = survey.file + " on device " + to_string(survey.device.ordinal) + ", " +
                     survey.device.name + "\n\n";
  if (survey.kernels.empty()) {
    text += survey.is_filtered ? "No kernels match" : "No kernels";
    return text + (survey.failures.empty() ? ".\n" : " in what could be loaded.\n") +
           left_out(survey);
  }

  text += kernel_table(survey);
  text +=
      "\nSizes are in bytes: Shared for a block, Local for a thread. Reserved estimates the device"
      "\nmemory that Local takes. Block is the size with the best occupancy.\n";
  if (params) {
    for (const KernelFacts& kernel : survey.kernels) {
      text += "\n" + kernel.info.demangled_name + "\n" + parameters(kernel.info);
    }
  }
  return text + left_out(survey);
}

std::string as_text(const ImageList& list) {
  const bool is_archive = !list.images[0].place.member.empty();
  std::vector<Row> rows{{"Offset", "Size", "Contents"}};
  if (is_archive) rows[0].insert(rows[0].end() - 1, "Member");
  for (const auto& [place, size, description] : list.images) {
    Row& row = rows.emplace_back(Row{to_string(place.offset), to_string(size)});
    if (is_archive) row.push_back(place.member);
    row.push_back(description ? *description : description.error().message());
  }
  return list.file + "\n\n" + table(rows, is_archive ? ">><<" : ">><");
}

}  // namespace info
