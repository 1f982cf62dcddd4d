// The contents of an IpcDescriptor, and its format.
#pragma once

#include <array>
#include <safecu/device/ipc_descriptor.hpp>
#include <vector>

#include "device/owned_file.hpp"
#include "resource/context.hpp"

namespace safecu::detail {

/// What a descriptor names. It is stored as it is, so a change needs a new version of the format.
struct IpcSubject {
  /// Each says which files come with it.
  enum class Kind : std::uint32_t {
    empty,           ///< None.
    plain,           ///< A lease.
    device_pool,     ///< A lease and the pool.
    pinned_pool,     ///< The same.
    virtual_memory,  ///< Its chunks, in order.
    event,           ///< A lease.
  };

  Kind kind = Kind::empty;
  std::uint32_t writable = 0;
  CUuuid device{};
  std::uint64_t whole_size = 0;  ///< Of the allocation, or of the chunks together.
  std::uint64_t offset = 0;      ///< Of the slice within that.
  std::uint64_t size = 0;
  std::uint64_t pool = 0;  ///< Tells the pool, or for plain memory the process, from all others.
  std::uint64_t allocation = 0;  ///< Tells the allocation from all others of that.
  std::array<std::byte, CU_IPC_HANDLE_SIZE> handle{};  ///< The driver's.
};

struct IpcFile {
  OwnedFile file;
  std::uint64_t size = 0;  ///< That of a chunk, and otherwise 0.
};

/// It never changes.
class DescriptorState final : public Shared {
 public:
  /// The bytes begin with this in every version.
  struct Preamble {
    std::array<char, 8> magic;
    std::uint32_t version;
    std::uint32_t file_count;
  };

  [[nodiscard]] static Result<IpcDescriptor> make(const IpcSubject& subject,
                                                  std::vector<IpcFile> files);
  /// The same with a lease as its one file.
  [[nodiscard]] static Result<IpcDescriptor> make(const IpcSubject& subject, OwnedFile lease);
  /// Checks bytes and files from outside.
  [[nodiscard]] static Result<IpcDescriptor> parse(std::span<const std::byte> bytes,
                                                   std::vector<OwnedFile> files);
  /// The number of bytes of a descriptor that begins with `preamble`.
  [[nodiscard]] static Result<std::size_t> length(const Preamble& preamble);

  IpcSubject subject;
  std::vector<IpcFile> files;
  std::vector<int> fds;
  std::vector<std::byte> bytes;
};

inline const DescriptorState& contents_of(const IpcDescriptor& descriptor) {
  return *Access::state(descriptor);
}

/// A subject that belongs to the device of `context`.
[[nodiscard]] Result<IpcSubject> subject_on(const Context& context, IpcSubject::Kind kind);

/// The ordinal that the subject's device has in this process, or `not_found`.
[[nodiscard]] Result<int> home_of(const IpcSubject& subject);

}  // namespace safecu::detail
