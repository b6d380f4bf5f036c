// Writes a checkpoint. Each shard puts its files in a hidden folder, and the lead shard then
// renames that, so a checkpoint is whole or is not there. These block on the disk.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"
#include "server/checkpoint/format.h"
#include "server/state/snapshot.h"

namespace banyan {

// One try at one checkpoint.
struct Draft {
  std::filesystem::path folder;  // Of all the job's checkpoints.
  uint64_t ticket = 0;
  uint64_t rounds = 0;

  std::filesystem::path path() const;
};

struct ShardPart {
  uint32_t shard = 0;
  std::vector<TensorSpec> tensors;
  std::vector<Block> blocks;
  std::vector<TableSpec> tables;
  std::optional<Progress> progress;  // As in a ShardIndex.
};

// Returns the checksum of the shard's index.
absl::StatusOr<uint32_t> WritePart(const Draft& draft, const ShardPart& part, Snapshot& snapshot);

// Also removes all but the newest `keep` of this checkpoint and those before it, back to
// `first_own_round`.
absl::Status CommitDraft(const Draft& draft, const Manifest& manifest, uint32_t keep,
                         uint64_t first_own_round = 0);

void DiscardDraft(const Draft& draft);

// For a job that goes on from this many rounds, while none of its shards is writing. Clears drafts
// away, and renames newer checkpoints, which were passed over as damaged and must not count as
// kept.
void ClaimFolder(const std::filesystem::path& folder, std::string_view job, uint64_t rounds);
// Two jobs on one folder would remove each other's checkpoints, so only the last to claim it
// writes.
absl::Status CheckOwner(const std::filesystem::path& folder, std::string_view job);

}  // namespace banyan
