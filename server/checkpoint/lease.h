// A FolderLease decides which run owns a checkpoint folder. The run's lead shard holds a lock on
// the file `.owner`, which ends with its process. Some file systems keep locks to one host, so the
// lead also renews a time in the file. All of this blocks on the disk, and is for one thread.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "model/file.h"

namespace banyan::server {

struct FolderOwner {
  // Reads the folder's `.owner` file. Returns NotFound where there is none.
  static absl::StatusOr<FolderOwner> Read(const std::filesystem::path& folder);

  std::string job;
  uint64_t run = 0;  // The run is 0 where the file names none.
  std::string host;
  std::string mount;       // Holders with the same mount see the same locks.
  int64_t renewed_ms = 0;  // The time counts from 1970, and is 0 once the holder has let go.
  uint64_t epoch = 0;      // The holder was its run's lead in this epoch.
};

// Fails where another run has taken the folder since this one did.
absl::Status CheckOwner(const std::filesystem::path& folder, uint64_t run);
// Like CheckOwner, but also fails if no run has taken the folder, which then cannot be the lead's.
absl::Status CheckShared(const std::filesystem::path& folder, uint64_t run);

class FolderLease {
 public:
  static constexpr absl::Duration kRenewalPeriod = absl::Seconds(2);
  // An owner whose lock cannot be seen counts as dead once it has renewed nothing for this long.
  static constexpr absl::Duration kTerm = absl::Seconds(10);

  FolderLease(std::filesystem::path folder, std::string job, std::string host);
  ~FolderLease() { Release(); }

  // Tries once to take the folder, with `waited` zero the first time. Unavailable asks for another
  // try. A live owner is given `patience` to end. A run takes over from itself at once, but leaves
  // the folder with a lead of a later `epoch`.
  absl::Status Take(uint64_t run, absl::Duration waited, absl::Duration patience, uint64_t epoch);
  void Release();

 private:
  absl::Status Acquire(uint64_t run, absl::Duration waited, absl::Duration patience);
  absl::Status Replace();
  bool IsHeld() const;
  absl::Status Write(absl::Time renewed);
  void Renew(const std::stop_token& stop);

  const std::filesystem::path folder_;
  FolderOwner own_;
  int64_t first_seen_ms_ = 0;  // The other owner's `renewed_ms` was this at the first try.
  std::optional<model::File> file_;
  std::jthread renewer_;  // While this thread runs, no other touches the fields above.
};

}  // namespace banyan::server
