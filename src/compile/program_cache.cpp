// Where a ProgramCache keeps its entries: in memory, or in a folder.
#include <algorithm>
#include <list>
#include <mutex>
#include <safecu/compile/program_cache.hpp>
#include <unordered_map>

#include "compile/files.hpp"
#include "compile/flags.hpp"
#include "compile/program_store.hpp"
#include "core/fail.hpp"

namespace safecu {

using namespace detail;
namespace fs = std::filesystem;

namespace {

class MemoryStore final : public ProgramStore {
 public:
  using ProgramStore::ProgramStore;

  Result<void> clear() override {
    const std::lock_guard lock(mutex_);
    while (!entries_.empty()) erase(entries_.begin());
    return {};
  }

 private:
  using Entries = std::list<std::pair<std::uint64_t, std::string>>;

  std::optional<std::string> read(std::uint64_t id) override {
    const std::lock_guard lock(mutex_);
    const auto found = by_id_.find(id);
    if (found == by_id_.end()) return std::nullopt;
    entries_.splice(entries_.end(), entries_, found->second);
    return found->second->second;
  }

  void write(std::uint64_t id, std::string entry) override {
    const std::lock_guard lock(mutex_);
    if (const auto old = by_id_.find(id); old != by_id_.end()) erase(old->second);
    size_ += entry.size();
    by_id_[id] = entries_.emplace(entries_.end(), id, std::move(entry));
    while (size_ > max_size()) erase(entries_.begin());
  }

  void erase(Entries::iterator entry) {
    size_ -= entry->second.size();
    by_id_.erase(entry->first);
    entries_.erase(entry);
  }

  std::mutex mutex_;
  Entries entries_;  // The least recently used first.
  std::unordered_map<std::uint64_t, Entries::iterator> by_id_;
  std::size_t size_ = 0;
};

/// A file for each entry, whose time is that of its last use. Files are only ever replaced whole,
/// so processes need no lock.
class FolderStore final : public ProgramStore {
 public:
  FolderStore(fs::path folder, std::size_t max_size)
      : ProgramStore(max_size), folder_(std::move(folder)) {}

  Result<void> clear() override {
    std::error_code error;
    for (const File& file : list(error)) {
      if (!error) fs::remove(file.path, error);
    }
    if (!error || error == std::errc::no_such_file_or_directory) return {};
    return fail(Errc::io_error, "clearing the cache in ", folder_.native(), ": ", error.message());
  }

 private:
  static constexpr std::string_view extension = ".safecu-program";

  struct File {
    fs::file_time_type used;
    std::uintmax_t size;
    fs::path path;
  };

  fs::path path_of(std::uint64_t id) const { return folder_ / text(id, extension); }

  /// The system's own stamps can be the same for many milliseconds.
  static void mark_used(const fs::path& path) {
    std::error_code ignored;
    fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  }

  std::optional<std::string> read(std::uint64_t id) override {
    mark_used(path_of(id));
    return contents_of_file(path_of(id), max_size());
  }

  void write(std::uint64_t id, std::string entry) override {
    std::error_code ignored;
    fs::create_directories(folder_, ignored);
    fs::remove(path_of(id), ignored);  // Were it a link, its target would be replaced.
    if (replace_file(path_of(id), entry)) mark_used(path_of(id));
    std::vector<File> files = list(ignored);
    std::ranges::sort(files, std::ranges::greater(), &File::used);
    std::uintmax_t total = 0;
    for (const File& file : files) {
      total += file.size;
      if (total > max_size()) fs::remove(file.path, ignored);
    }
  }

  /// The entries. It also removes what killed writers have left.
  std::vector<File> list(std::error_code& error) const {
    const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(1);
    std::vector<File> files;
    for (fs::directory_iterator each(folder_, error); !error && each != fs::directory_iterator();
         each.increment(error)) {
      std::error_code gone;
      const std::string name = each->path().filename();
      const bool is_entry = name.ends_with(extension);
      if (!is_entry && !name.starts_with(unfinished_prefix)) continue;
      File file{each->last_write_time(gone), each->file_size(gone), each->path()};
      if (gone) continue;
      if (is_entry) {
        files.push_back(std::move(file));
      } else if (file.used < long_ago) {
        fs::remove(file.path, gone);
      }
    }
    return files;
  }

  const fs::path folder_;
};

Result<fs::path> default_cache_folder() {
  for (const auto& [variable, below] :
       {std::pair("XDG_CACHE_HOME", ""), std::pair("HOME", ".cache")}) {
    const char* home = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
    if (home != nullptr && home[0] == '/') return fs::path(home) / below / "safecu/program-cache";
  }
  return fail(Errc::not_found,
              "no folder was given, and neither XDG_CACHE_HOME nor HOME names one");
}

Result<fs::path> cache_folder(const fs::path& given) {
  if (given.empty()) return default_cache_folder();
  SAFECU_TRY(check_no_nul(given.native(), "the folder"));
  std::error_code error;
  fs::path folder = fs::absolute(given, error);  // The program may change its working folder.
  if (error) return fail(Errc::io_error, error.message());
  return folder;
}

}  // namespace

ProgramCache ProgramCache::in_memory(std::size_t max_size_bytes) {
  return ProgramCache(std::make_shared<MemoryStore>(max_size_bytes));
}

Result<ProgramCache> ProgramCache::on_disk(const fs::path& folder, std::size_t max_size_bytes) {
  fs::path whole = SAFECU_TRY(during(cache_folder(folder), "opening a program cache"));
  return ProgramCache(std::make_shared<FolderStore>(std::move(whole), max_size_bytes));
}

ProgramCacheStatistics ProgramCache::statistics() const noexcept {
  return {store_->hits, store_->misses, store_->bypasses};
}

Result<void> ProgramCache::clear() const { return store_->clear(); }

}  // namespace safecu
