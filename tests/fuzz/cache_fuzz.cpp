// Feeds bytes to the reader of a program cache's entries. Run it with tools/fuzz.
#include "compile/file_stamps.hpp"
#include "compile/program_store.hpp"
#include "core/checksum.hpp"
#include "require.hpp"

namespace {

using namespace safecu::detail;

/// Has one entry, whatever is asked for.
class OneEntry final : public ProgramStore {
 public:
  OneEntry() : ProgramStore(SIZE_MAX) {}
  safecu::Result<void> clear() override { return {}; }

  std::string entry;

 private:
  std::optional<std::string> read(std::uint64_t /*id*/) override { return entry; }
  void write(std::uint64_t /*id*/, std::string bytes) override { entry = std::move(bytes); }
};

/// What is read must be exactly what would be written.
void check_entry(const std::string& entry) {
  OneEntry store;
  store.entry = entry;
  const std::vector<std::string> fields = store.find("key");
  if (fields.empty()) return;
  static_cast<void>(FileStamps::hold(fields));
  store.add("key", fields);
  require(store.entry == entry);
}

}  // namespace

// A fuzzer cannot guess a checksum. So beside the input as it is, this tries it as the fields of an
// entry that is otherwise right, and as one field.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string input(data, data + size);
  check_entry(input);

  OneEntry store;
  store.add("key", {});
  std::string entry = store.entry.substr(0, store.entry.size() - 8) + input;
  const std::uint64_t sum = checksum(std::as_bytes(std::span(entry)));
  check_entry(entry.append(reinterpret_cast<const char*>(&sum), sizeof sum));

  store.add("key", {input});
  require(store.find("key") == std::vector{input} && store.find("other").empty());
  return 0;
}
