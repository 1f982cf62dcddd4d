// Opening the driver, on machines that lack something.
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iostream>

#include "driver/api.hpp"
#include "support/child.hpp"

namespace {

namespace fs = std::filesystem;

std::string outcome_with(const std::string& folder, const std::string& setting = "UNUSED=") {
  const test::Child child = test::run_child(
      [] {
        const safecu::Result<void> opened = safecu::detail::open_driver();
        if (opened) std::cout << "opened";
        if (!opened)
          std::cout << to_string(opened.error().code()) << ' ' << opened.error().message();
      },
      {"LD_LIBRARY_PATH=" + folder, setting});
  CHECK(child.exit_code == 0);
  return child.output;
}

std::string outcome_on_test_driver(const std::string& setting) {
  return outcome_with(test::test_driver_dir(), "SAFECU_TEST_DRIVER_" + setting);
}

// With no file to link to, libcuda.so.1 is empty, which stops the loader's search.
std::string outcome_with_library(const fs::path& file) {
  const fs::path folder = fs::temp_directory_path() / ("safecu-driver-" + std::to_string(getpid()));
  fs::create_directory(folder);
  if (file.empty()) {
    std::ofstream(folder / "libcuda.so.1").close();
  } else {
    fs::create_symlink(file, folder / "libcuda.so.1");
  }
  std::string outcome = outcome_with(folder);
  fs::remove_all(folder);
  return outcome;
}

}  // namespace

TEST_SUITE("driver") {
  using test::contains;

  TEST_CASE("with no driver to load, opening says that none is installed") {
    CHECK(contains(outcome_with_library({}), {"no_driver", "no NVIDIA driver"}));
  }

  TEST_CASE("the toolkit's stub is named as such") {
    SKIP_UNLESS(fs::exists(SAFECU_TEST_STUB_DRIVER), "needs the toolkit's stub driver");
    CHECK(contains(outcome_with_library(SAFECU_TEST_STUB_DRIVER), {"no_driver", "stub"}));
  }

  TEST_CASE("a 12.3 driver is refused with both versions, and a 12.4 driver opens") {
    CHECK(contains(outcome_on_test_driver("VERSION=12030"), {"no_driver", "12.3", "12.4"}));
    CHECK(outcome_on_test_driver("VERSION=12040") == "opened");
  }

  TEST_CASE("a missing entry point is named") {
    CHECK(contains(outcome_on_test_driver("HIDE=cuKernelGetParamInfo"),
                   {"no_driver", "lacks cuKernelGetParamInfo"}));
  }

  TEST_CASE("a driver with no GPU is told apart from no driver") {
    CHECK(contains(outcome_on_test_driver("DEVICES=0"), {"no_device", "no GPU"}));
    CHECK(outcome_on_test_driver("DEVICES=1") == "opened");
  }

  TEST_CASE("opening works after an attempt that failed") {
    SIMULATED_ONLY();
    CHECK(test::run_child([] {
            test::driver().fail_call("cuInit", CUDA_ERROR_SYSTEM_DRIVER_MISMATCH);
            CHECK(test::fails_with(safecu::detail::open_driver(), safecu::Errc::no_driver,
                                   "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"));
            CHECK(test::succeeds(safecu::detail::open_driver()));
          }).passed());
  }
}
