// safecu-info: lists the GPUs, or what the kernels in a file use.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <safecu/version.hpp>

#include "survey.hpp"

namespace {

struct Request {
  std::optional<std::string> file;
  std::optional<int> device;
  bool attributes = false;
  bool params = false;
  bool json = false;
};

safecu::Result<std::string> answer(const Request& request) {
  if (!request.file) {
    const auto machine = SAFECU_TRY(info::survey_machine(request.device, request.attributes));
    return request.json ? as_json(machine) : as_text(machine);
  }
  const auto image = SAFECU_TRY(info::survey_image(*request.file, request.device.value_or(0)));
  return request.json ? as_json(image) : as_text(image, request.params);
}

/// Prints one line, even where the message holds a compiler's log.
int complain(std::string message, int exit_code) {
  std::ranges::replace(message, '\n', ' ');
  std::cerr << "safecu-info: " << message << '\n';
  return exit_code;
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("Lists the GPUs and their memory, or what the kernels in a file use.",
               "safecu-info");
  Request request;
  std::string path;
  int ordinal = 0;
  CLI::Option* file = app.add_option("file", path, "A cubin, PTX or fatbin")->type_name("FILE");
  const CLI::Option* device =
      app.add_option("-d,--device", ordinal, "The device; by default all, or 0 for a file");
  app.add_flag("-a,--attributes", request.attributes, "List every device attribute")
      ->excludes(file);
  app.add_flag("-p,--params", request.params, "List each kernel's parameters")->needs(file);
  app.add_flag("--json", request.json, "Print JSON");
  app.set_version_flag("--version", "safecu-info " SAFECU_VERSION_STRING);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    return app.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    return complain(error.what() + std::string("; see --help"), 2);
  }
  if (*file) request.file = path;
  if (*device) request.device = ordinal;

  const auto text = answer(request);
  if (!text) return complain(text.error().message(), 1);
  return std::cout << *text << std::flush ? 0 : complain("cannot write the output", 1);
}
