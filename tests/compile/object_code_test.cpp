#include <iterator>

#include "compile/sources.hpp"

using namespace safecu;
using namespace test;
namespace fs = std::filesystem;

TEST_SUITE("compile") {
  TEST_CASE("object code takes its type from its content, and saves the plain image") {
    const TemporaryFolder folder;
    for (const auto& [form, type] :
         {std::pair("lineinfo.ptx", CodeType::ptx), std::pair("sm75.cubin", CodeType::cubin),
          std::pair("lz4.fatbin", CodeType::fatbin), std::pair("lto.fatbin", CodeType::fatbin)}) {
      const std::string contents = sample(form);
      const ObjectCode object = must(ObjectCode::from_data(bytes_of(contents), {{"a", "b"}}));
      CHECK(object.code_type() == type);
      CHECK(object.symbol_mapping().at(0).symbol == "b");

      const fs::path path = folder.path() / "saved code";
      must(object.save(path));
      CHECK(fs::file_size(path) == contents.size());
      const ObjectCode again = must(ObjectCode::from_file(path));
      CHECK(again.name() == path.native());
      CHECK(text_of(again.code()) == contents);
    }
    CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 1);
  }

  TEST_CASE("object code is checked and cleaned like any image") {
    const std::string ptx = sample("lineinfo.ptx");
    CHECK(text_of(must(ObjectCode::from_data(bytes_of(widened(ptx, 2, false)))).code()) == ptx);
    for (const char* form : {"sm75.cubin", "lto.fatbin"}) {
      CHECK(fails_with(ObjectCode::from_data(bytes_of(sample(form).substr(0, 500))),
                       Errc::invalid_image, "cut short"));
    }
    CHECK(fails_with(ObjectCode::from_data({}), Errc::invalid_image, "empty"));
    CHECK(fails_with(ObjectCode::from_file("no/such.ptx"), Errc::not_found, "no/such.ptx"));
  }

  TEST_CASE("saving follows a link, and refuses what is not a file") {
    const ObjectCode object = must(ObjectCode::from_file(sample_path("sm75.cubin")));
    const TemporaryFolder folder;
    const fs::path file = folder.write("file", "old");
    fs::create_symlink(file, folder.path() / "link");
    must(object.save(folder.path() / "link"));
    CHECK(fs::file_size(file) == object.code().size());

    CHECK(fails_with(object.save(folder.path()), Errc::io_error, "folder"));
    CHECK(fails_with(object.save(folder.path() / "no/such"), Errc::io_error, "no/such"));
    CHECK(fails_with(object.save(folder.path() / std::string(300, 'x')), Errc::io_error));
    CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 2);
  }

  TEST_CASE("object code that was moved from still has its code") {
    // NOLINTBEGIN(bugprone-use-after-move,performance-move-const-arg,misc-const-correctness)
    ObjectCode object = must(ObjectCode::from_file(sample_path("sm75.cubin")));
    const ObjectCode moved = std::move(object);
    CHECK(object.code().data() == moved.code().data());
    // NOLINTEND(bugprone-use-after-move,performance-move-const-arg,misc-const-correctness)
  }
}
