// Finding variables by their C++ names.
#include <safecu/library/unsafe.hpp>

#include "library/image_samples.hpp"
#include "support/fixture.hpp"
#include "symbol/name_index_guess.hpp"

using namespace safecu;
using namespace test;

TEST_SUITE("library") {
  TEST_CASE_FIXTURE(Rig, "a variable is found by its C++ name") {
    std::vector<std::string> forms{"variables.ptx", "variables.fatbin"};
    if (!simulated()) forms.emplace_back("variables-lz4.fatbin");
    for (const std::string& form : forms) {
      CAPTURE(form);
      const Library library = must(Library::load_file(device, sample_path(form)));
      const auto size_of = [&](const char* name) { return must(library.global(name)).size(); };
      CHECK(size_of("physics::steps") == 1);
      CHECK(size_of("_ZN7physics5stepsE") == 1);
      CHECK(size_of("&::physics::steps") == 1);
      CHECK(must(library.managed("physics::shared")).size() == 2);
      CHECK(size_of("physics::internal") == 3);
      CHECK(size_of("physics::table<char, 4>") == 4);
      CHECK(size_of("physics::table<char, (int)5>") == 5);
      CHECK(size_of("physics::versioned") == 6);
      CHECK(size_of("physics::v2::versioned") == 6);
      CHECK(size_of("physics::hidden") == 7);
      CHECK(size_of("use_all(char**)::local") == 8);

      CHECK(fails_with(library.global("physics::table"), Errc::ambiguous, "2 variables",
                       "physics::table<char, 5>"));
      CHECK(
          fails_with(library.global("physics::stpes"), Errc::not_found, "nearest: physics::steps"));
      CHECK(fails_with(library.managed("physics::steps"), Errc::not_found, "not __managed__"));
    }
  }

  TEST_CASE_FIXTURE(Rig, "a variable of code that safecu has not read is found by its C++ name") {
    const Library owner = must(Library::load_file(device, sample_path("variables.fatbin")));
    const Library library = must(unsafe::borrow_library(device, owner.native_handle()));
    CHECK(must(library.global("physics::steps")).size() == 1);
    CHECK(must(library.managed("physics::shared")).size() == 2);
    CHECK(must(library.global("physics::table<char, 5>")).size() == 5);
    CHECK(must(library.global("physics::v2::versioned")).size() == 6);
    CHECK(fails_with(library.global("physics::absent"), Errc::not_found, "physics::absent"));
  }

  TEST_CASE("a symbol is guessed only for names that spell it out") {
    using detail::guess_variable_symbol;
    CHECK(guess_variable_symbol("::counter") == "counter");
    CHECK(guess_variable_symbol("a :: b::c") == "_ZN1a1b1cE");
    CHECK(guess_variable_symbol("table<unsigned, -3>") == "_Z5tableIjLin3EE");
    for (const char* name : {"", "a::", "f()", "t<Pair>", "t<int", "t<>", "a b"}) {
      CAPTURE(name);
      CHECK(!guess_variable_symbol(name));
    }
  }
}
