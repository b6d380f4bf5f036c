// Which run owns a checkpoint folder. The run's lead shard holds a lock on the file `.owner`, which
// ends with its process. Some file systems keep locks to one host, so it also renews a time in the
// file. All of this blocks on the disk, and is for one thread.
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
  // NotFound where there is no such file.
  static absl::StatusOr<FolderOwner> Read(const std::filesystem::path& folder);

  std::string job;
  uint64_t run = 0;  // It is 0 where the file names none.
  std::string host;
  std::string mount;       // Holders with the same mount see the same locks.
  int64_t renewed_ms = 0;  // The time counts from 1970, and is 0 once the holder has let go.
  uint64_t epoch = 0;      // The holder was its run's lead in this epoch.
};

// Fails where another run has taken the folder since this one did.
absl::Status CheckOwner(const std::filesystem::path& folder, uint64_t run);
// It also fails where no run has, so that it cannot be the folder that this run's lead has taken.
absl::Status CheckShared(const std::filesystem::path& folder, uint64_t run);

class FolderLease {
 public:
  static constexpr absl::Duration kRenewalPeriod = absl::Seconds(2);
  // An owner whose lock cannot be seen counts as dead once it has renewed nothing for this long.
  static constexpr absl::Duration kTerm = absl::Seconds(10);

  FolderLease(std::filesystem::path folder, std::string job, std::string host);
  ~FolderLease() { Release(); }

  // One try, the first of which has `waited` zero. Unavailable asks for another. An owner that
  // lives is given `patience` to end. A run takes over from itself at once, but leaves the folder
  // with a lead of a later `epoch`.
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
  int64_t first_seen_ms_ = 0;  // The other owner's time, at the first try.
  std::optional<model::File> file_;
  std::jthread renewer_;  // While it runs, no other thread touches the rest.
};

}  // namespace banyan::server
