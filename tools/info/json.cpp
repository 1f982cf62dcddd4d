// The survey as JSON. Scripts rely on these keys: add to them, but rename none.
#include <nlohmann/json.hpp>

#include "survey.hpp"

namespace info {
namespace {

using Json = nlohmann::ordered_json;

Json device_json(const DeviceFacts& device) {
  Json json;
  json["ordinal"] = device.ordinal;
  json["name"] = device.name;
  json["uuid"] = device.uuid;
  json["pci_bus_id"] = device.pci_bus_id;
  json["compute_capability"] = dotted(device.compute_capability);
  json["multiprocessor_count"] = device.multiprocessors;
  json["free_bytes"] = device.memory.free_bytes;
  json["total_bytes"] = device.memory.total_bytes;
  for (const auto& each : device.attributes)
    json["attributes"][std::string(each.name)] = each.value;
  return json;
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json place_json(const Place& place) {
  return {{"member", text_or_null(place.member)}, {"offset", place.offset}};
}

Json kernel_json(const KernelFacts& kernel) {
  Json json;
#define FIELD(name) json[#name] = kernel.info.name
  FIELD(name);
  FIELD(demangled_name);
  FIELD(max_threads_per_block);
  FIELD(shared_size_bytes);
  FIELD(const_size_bytes);
  FIELD(local_size_bytes);
  FIELD(num_regs);
  FIELD(ptx_version);
  FIELD(binary_version);
  FIELD(cache_mode_ca);
  FIELD(max_dynamic_shared_size_bytes);
  FIELD(preferred_shared_memory_carveout);
  FIELD(cluster_size_must_be_set);
  FIELD(required_cluster_width);
  FIELD(required_cluster_height);
  FIELD(required_cluster_depth);
  FIELD(non_portable_cluster_size_allowed);
  FIELD(cluster_scheduling_policy_preference);
  FIELD(estimated_local_reservation_bytes);
#undef FIELD
  json["best_launch"] = nullptr;
  if (kernel.best) {
    json["best_launch"] = {{"block_size", kernel.best->block_size},
                           {"blocks_per_multiprocessor", kernel.best->blocks_per_multiprocessor},
                           {"occupancy", kernel.best->occupancy}};
  }
  json["params"] = Json::array();
  for (const auto& [offset, size] : kernel.info.params) {
    json["params"].push_back({{"offset", offset}, {"size", size}});
  }
  json["image"] = place_json(kernel.place);
  return json;
}

Json failures_json(const std::vector<LoadFailure>& failures) {
  Json json = Json::array();
  for (const LoadFailure& failure : failures) {
    json.push_back({{"image", place_json(failure.place)},
                    {"kernel", text_or_null(failure.kernel)},
                    {"error", failure.cause.message()}});
  }
  return json;
}

// A file's name need not be UTF-8.
std::string print(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

std::string as_json(const Machine& machine) {
  Json json;
  json["driver_version"] = dotted(machine.driver_version);
  for (const DeviceFacts& device : machine.devices) json["devices"].push_back(device_json(device));
  return print(json);
}

std::string as_json(const FileSurvey& survey) {
  Json json;
  json["file"] = survey.file;
  json["device"] = device_json(survey.device);
  json["kernels"] = Json::array();
  for (const KernelFacts& kernel : survey.kernels) json["kernels"].push_back(kernel_json(kernel));
  json["failures"] = failures_json(survey.failures);
  json["unlinked"] = failures_json(survey.unlinked);
  json["image_count"] = survey.image_count;
  json["images_without_code"] = survey.images_without_code;
  return print(json);
}

std::string as_json(const ImageList& list) {
  Json json;
  json["file"] = list.file;
  for (const auto& [place, size, description] : list.images) {
    Json image = place_json(place);
    image["size"] = size;
    image["description"] = description ? Json(*description) : Json();
    image["error"] = description ? Json() : Json(description.error().message());
    json["images"].push_back(std::move(image));
  }
  return print(json);
}

}  // namespace info
