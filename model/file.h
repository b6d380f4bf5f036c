// A File owns an open file descriptor, and names the file in its errors.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace banyan::model {

class File {
 public:
  // Returns NotFound for a missing file. Only regular files are accepted, so that no read blocks.
  static absl::StatusOr<File> Open(const std::filesystem::path& path);
  static absl::StatusOr<File> Create(const std::filesystem::path& path);
  // Opens a file for reading and writing. A missing one is created, for its owner alone.
  static absl::StatusOr<File> Edit(const std::filesystem::path& path);
  // The next two make a sparse file of zeros, which can be read and written.
  static absl::StatusOr<File> CreateSized(const std::filesystem::path& path, uint64_t size);
  static absl::StatusOr<File> InMemory(uint64_t size);
  // Makes a folder's entries last through a power cut.
  static absl::Status SyncFolder(const std::filesystem::path& path);

  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  uint64_t size() const { return size_; }
  // Returns DataLoss if the file ends before `out` is full.
  absl::Status Read(uint64_t offset, std::span<std::byte> out) const;
  absl::StatusOr<std::string> ReadText(uint64_t offset, uint64_t bytes) const;
  absl::Status Append(std::string_view bytes);
  absl::Status Write(uint64_t offset, std::span<const std::byte> bytes) const;
  absl::Status Resize(uint64_t size);
  // Has the disk start on what has been written, so that Sync has little left to do.
  void StartSync() const;
  // Waits for the writes that StartSync began. Sync will not report the same error again.
  absl::Status AwaitStartedSync() const;
  absl::Status Sync() const;
  // Returns whether another process has the lock. If none has, takes it until the file is closed.
  bool IsLockedElsewhere() const;
  // Takes or drops a shared lock that others can ask about without taking one. Closing drops it.
  absl::Status MarkInUse(bool in_use) const;
  // Returns whether `path` still leads to this file, which has been neither removed nor replaced.
  bool IsAt(const std::filesystem::path& path) const;
  // Returns a value that changes when anybody writes to the file.
  std::pair<int64_t, int64_t> Revision() const;
  // Returns true only if it is certain that nobody else has the file open, mapped or hard-linked.
  bool IsUnshared() const;
  const std::string& name() const { return name_; }
  int descriptor() const { return descriptor_; }

 private:
  File(int descriptor, std::string name) : descriptor_(descriptor), name_(std::move(name)) {}

  static absl::StatusOr<File> Sized(File file, uint64_t size);

  int descriptor_;
  std::string name_;
  uint64_t size_ = 0;
};

// Returns the error "cannot ACT PATH: REASON" for an errno.
absl::Status FileError(int error, std::string_view act, const std::filesystem::path& path);
// Returns the names of a folder's entries, in no order.
absl::StatusOr<std::vector<std::string>> NamesInFolder(const std::filesystem::path& folder);

}  // namespace banyan::model
