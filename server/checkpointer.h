// A Checkpointer does a server's work on the disk: it holds the lease on the checkpoint folder,
// loads a shard's state, and writes its part of checkpoints. Another thread waits for the disk.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "proto/control.pb.h"
#include "server/checkpoint/lease.h"
#include "server/checkpoint/writer.h"
#include "server/errand.h"
#include "server/replica.h"

namespace banyan::server {

struct CheckpointSettings {
  std::filesystem::path folder;  // If the path is empty, no checkpoints are kept.
  double seconds = 600;
  uint64_t rounds = 0;
  uint32_t keep = 3;
  std::filesystem::path start_from;
};

class Checkpointer {
 public:
  struct Setup {
    CheckpointSettings settings;
    std::string job;
    std::string node;
    Background background;
    std::function<void(std::string_view)> log;  // Any thread may log.
    std::function<void(proto::ClientMessage)> send;
  };
  struct Loaded {
    Replica::Setup replica;
    std::string checkpoint;  // The path is empty if no checkpoint was loaded.
  };
  using Then = Errand::Then;

  explicit Checkpointer(Setup setup);

  // Sets the run that all further calls are for.
  void SetRun(uint64_t run, uint64_t epoch) {
    run_ = run;
    epoch_ = epoch;
  }
  bool has_folder() const { return !setup_.settings.folder.empty(); }

  // Takes the folder from whichever run had it, once that has ended.
  void Claim(absl::Duration patience, Then then);
  // Takes the folder again for a run that has had it. Fails where another run has had it since.
  void Reclaim(Then then);
  void Release();
  // Checks whether this server sees the folder that the run has claimed.
  void Inspect(Then then) const;
  // Gives `then` the rounds of the run's newest checkpoint, or 0.
  void FindNewest(std::function<void(uint64_t)> then) const;

  void Load(BlockStore::Options options, uint64_t below,
            std::function<void(absl::StatusOr<Loaded>)> then) const;
  // These two answer the scheduler. `replica` may be null.
  absl::Status Save(const proto::Save& save, Replica* replica) const;
  void Commit(const proto::Commit& commit, const model::Model& model, const Replica* replica) const;
  // Saves without a scheduler. Succeeds if all shards do the same, within `patience` of this one.
  absl::Status SaveAlone(const proto::Save& save, Replica& replica, absl::Duration patience,
                         Then then);

  // Returns when to call again.
  absl::Time Advance(absl::Time now);

  // Only the background's thread may use the lease.
  FolderLease& lease() const { return *lease_; }

 private:
  Draft DraftOf(const proto::Save& save) const;
  // Takes a snapshot, and returns a function that writes it and gives the checksum of its index.
  std::function<absl::StatusOr<uint32_t>()> PrepareWrite(const proto::Save& save,
                                                         Replica& replica) const;
  // Returns a function that commits, given all indexes' checksums. It gives a warning or nothing.
  std::function<absl::StatusOr<std::string>(std::vector<uint32_t>)> PrepareCommit(
      const proto::Save& save, const model::Model& model, const Replica* replica) const;
  void Answer(proto::Saved::Step step, const proto::Save& save,
              const absl::StatusOr<uint32_t>& checksum = 0, const std::string& warning = "") const;

  const Setup setup_;
  const std::shared_ptr<FolderLease> lease_;
  uint64_t run_ = 0;
  uint64_t epoch_ = 0;
  bool claimed_ = false;  // The folder has been claimed since the last release.
  Errand claim_;
  Errand lone_commit_;
};

}  // namespace banyan::server
