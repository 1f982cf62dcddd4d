// Allocations and pools. Device memory is host memory, so AddressSanitizer watches it too.
#pragma once

#include "test_driver/stream.hpp"

namespace test_driver {

enum class Memory {
  plain,
  managed,
  pinned,
  registered,
  pool,
  graph,
  variable,
  managed_variable,
  mapped,
  imported
};

inline constexpr std::size_t page_size = 4096;

struct Pool {
  static constexpr const char* noun = "memory pool";
  static constexpr CUresult bad_handle = CUDA_ERROR_INVALID_VALUE;

  CUmemoryPool handle = nullptr;
  CUdevice device = 0;
  Memory kind = Memory::pool;  ///< Or pinned, or managed.
  CUmemLocation location{};
  bool is_default = false;
  bool shareable = false;
  bool imported = false;
  std::size_t max_size = 0;
  std::array<std::uint64_t, 9> values{0, 1, 1, 1};  ///< By CUmemPool_attribute.
  std::array<bool, 2> open_to{};                    ///< By device.
  std::vector<Point> unseen_frees;                  ///< No synchronization has seen these end.
  /// What cuMemFree has freed, which the driver still reports as used.
  std::size_t miscounted = 0;

  /// The statistics follow the calls, not the stream: a pool reuses what is queued to be freed.
  void take(std::size_t bytes);
  void give(std::size_t bytes);
  void trim(std::size_t bytes_to_keep);
};

Ref<Pool> default_pool(CUdevice device);
/// What a synchronization does to pools: it sees the frees up to `point` on that stream, or with
/// null all that have ended, and trims every pool.
void synchronize_pools(const Point* point);

struct Allocation : std::enable_shared_from_this<Allocation> {
  /// `existing` is for registered, mapped and imported memory. The allocation cannot be used until
  /// `begin`.
  Allocation(Memory memory, CUdevice on, std::size_t bytes, void* existing = nullptr,
             bool shareable = false);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  /// The start and the end of its life on the device.
  void begin();
  void end();

  CUdeviceptr address() const { return reinterpret_cast<CUdeviceptr>(data); }
  Memory place() const { return pool != nullptr ? pool->kind : kind; }
  bool is_host() const { return place() == Memory::pinned || kind == Memory::registered; }
  bool is_managed() const { return place() == Memory::managed || kind == Memory::managed_variable; }

  Memory kind;
  CUdevice device;
  std::size_t size;
  bool owns_data;
  bool whole_pages;  ///< So that it can be shared.
  void* data;
  int file = -1;  ///< Holds its pages once it has been.
  std::uint64_t id = tick();
  Ref<Context> context;  ///< Null for what outlives contexts.
  Ref<Pool> pool;
  std::array<bool, 2> open_to{};  ///< For graph and mapped memory, by device.
  bool usable = false;            ///< On the device: after `begin` and before `end`.
  bool ended = false;
  bool outstanding = false;  ///< On the host: allocated, and no free has been asked for.
  bool has_free_node = false;
  Point freed_at;

  // What managed memory has been told.
  bool read_mostly = false;
  CUmemLocation preferred{};
  CUmemLocation prefetched{};
  std::set<int> accessed_by;

 private:
  Ref<Allocation> self_;
};

/// The allocation that holds `address`. Recently freed ones are found too.
Allocation* allocation_at(CUdeviceptr address);

/// Checks an operand of a copy or fill when it is submitted. Null for ordinary host memory.
Allocation* operand_at(CUdeviceptr address, std::size_t bytes);

/// Checks an access by the running operation, and records a violation if it is not allowed. Without
/// a `context` it is a copy, which reaches all devices and ordinary host memory.
bool may_touch(const std::string& who, const Context* context, CUdeviceptr address,
               std::size_t bytes);

/// `cuMemcpy3DAsync` with an array on one side, all of which it must copy.
CUresult copy_with_array(const CUDA_MEMCPY3D& copy, CUstream stream);

/// Accounting alone. Taking fails when the device is full.
void take_memory(CUdevice device, std::size_t bytes);
void give_memory(CUdevice device, std::size_t bytes);
std::size_t free_memory(CUdevice device);

/// Returns how many of the caller's allocations there were.
std::size_t destroy_memory(const Context& context);

// Files in memory, which are what processes share. Without `where`, the system picks an address.
int new_memory_file(std::size_t size);
int duplicate_file(int fd);
void* map_memory_file(int fd, std::size_t size, void* where);
CUresult close_import(CUdeviceptr address, bool from_pool);

/// Memory for an allocation node.
Ref<Allocation> make_graph_memory(CUdevice device, std::size_t bytes);

/// Notes a change in what graphs use on a device.
void note_graph_memory(CUdevice device, std::int64_t change);

}  // namespace test_driver
