// safecu-info: lists the GPUs, or what the kernels in a file use.
#include <CLI/CLI.hpp>
#include <iostream>
#include <safecu/version.hpp>

#include "survey.hpp"

namespace {

struct Request {
  std::optional<std::string> file;
  std::optional<int> device;
  bool attributes = false;
  bool params = false;
  bool images = false;
  bool json = false;
  info::Selection selection;
};

safecu::Result<std::string> answer(const Request& request) {
  if (!request.file) {
    const auto machine = SAFECU_TRY(info::survey_machine(request.device, request.attributes));
    return request.json ? as_json(machine) : as_text(machine);
  }
  if (request.images) {
    const auto list = SAFECU_TRY(info::list_images(*request.file));
    return request.json ? as_json(list) : as_text(list);
  }
  const auto survey =
      SAFECU_TRY(info::survey_file(*request.file, request.device.value_or(0), request.selection));
  return request.json ? as_json(survey) : as_text(survey, request.params);
}

int complain(const std::string& message, int exit_code) {
  std::cerr << "safecu-info: " << info::one_line(message) << '\n';
  return exit_code;
}

CLI::Option* add_bounds(CLI::App& app, const std::string& flag, std::vector<info::Bound>& bounds,
                        const std::string& help) {
  const auto store = [&bounds, flag](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) {
      const auto bound = info::Bound::parse(text);
      if (!bound) {
        throw CLI::ValidationError(
            flag, text + " is not RESOURCE=NUMBER, with one of " + info::Resource::all_names());
      }
      bounds.push_back(*bound);
    }
  };
  return app.add_option_function<std::vector<std::string>>(flag, store, help)
      ->type_name("RESOURCE=N")
      ->allow_extra_args(false);
}

/// Returns the options that it adds.
std::vector<CLI::Option*> add_selection(CLI::App& app, info::Selection& selection) {
  const auto sort_by = [&selection](const std::string& key) {
    selection.order = info::Resource::named(key);
    if (selection.order != nullptr || key == "name") return;
    throw CLI::ValidationError("--sort", key + " is none of name, " + info::Resource::all_names());
  };
  const auto keep_top = [&selection](int count) {
    if (count < 1) throw CLI::ValidationError("--top", "it takes 1 or more");
    selection.top = count;
  };
  app.footer("A RESOURCE is one of " + info::Resource::all_names() + ".");
  return {
      app.add_option("-k,--kernel", selection.patterns,
                     "Only kernels with this in their names; * and ? are wildcards")
          ->allow_extra_args(false),
      add_bounds(app, "--min", selection.least, "Only kernels with at least this much"),
      add_bounds(app, "--max", selection.most, "Only kernels with at most this much"),
      app.add_option_function<std::string>("-s,--sort", sort_by,
                                           "By name, or by a RESOURCE with the largest first"),
      app.add_flag("-r,--reverse", selection.reverse, "In the opposite order"),
      app.add_option_function<int>("--top", keep_top, "Only the first so many kernels"),
  };
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("Lists the GPUs and their memory, or what the kernels in a file use.",
               "safecu-info");
  Request request;
  std::string path;
  int ordinal = 0;
  CLI::Option* file =
      app.add_option("file", path, "A program, library, object, archive, cubin, PTX or fatbin")
          ->type_name("FILE");
  CLI::Option* device =
      app.add_option("-d,--device", ordinal, "The device; by default all, or 0 for a file");
  app.add_flag("-a,--attributes", request.attributes, "List every device attribute")
      ->excludes(file);
  CLI::Option* images =
      app.add_flag("--images", request.images, "List the file's images instead; needs no GPU")
          ->needs(file)
          ->excludes(device);
  app.add_flag("-p,--params", request.params, "List each kernel's parameters")
      ->needs(file)
      ->excludes(images);
  for (CLI::Option* option : add_selection(app, request.selection)) {
    option->needs(file)->excludes(images);
  }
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
