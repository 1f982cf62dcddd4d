// The survey as aligned tables.
#include <algorithm>
#include <cmath>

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
      const std::string padding(widths[at] - row[at].size(), ' ');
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
          kernel.best ? to_string(std::lround(kernel.best->occupancy * 100)) + "%" : "-",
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

}  // namespace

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

std::string as_text(const Image& image, bool params) {
  std::string text = image.file + " on device " + to_string(image.device.ordinal) + ", " +
                     image.device.name + "\n\n";
  if (image.kernels.empty()) return text + "No kernels.\n";

  // The name comes last, as a template's can be wider than the screen.
  std::vector<Row> rows{
      {"Registers", "Shared", "Constant", "Local", "Reserved", "Block", "Occupancy", "Kernel"}};
  for (const KernelFacts& kernel : image.kernels) rows.push_back(kernel_row(kernel));
  text += table(rows, ">>>>>>><");
  text +=
      "\nSizes are in bytes: Shared for a block, Local for a thread. Reserved estimates the device"
      "\nmemory that Local takes. Block is the size with the best occupancy.\n";
  if (params) {
    for (const KernelFacts& kernel : image.kernels) {
      text += "\n" + kernel.info.demangled_name + "\n" + parameters(kernel.info);
    }
  }
  return text;
}

}  // namespace info
