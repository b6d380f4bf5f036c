// These functions write a checkpoint, and block on the disk. Each shard puts its files in a hidden
// folder, and the lead shard then renames that, so a checkpoint is whole or is not there.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"
#include "server/checkpoint/format.h"
#include "server/state/snapshot.h"

namespace banyan::server {

// A Draft is one try at one checkpoint.
struct Draft {
  std::filesystem::path folder;  // This folder holds all the job's checkpoints.
  uint64_t ticket = 0;
  uint64_t rounds = 0;

  std::filesystem::path path() const;
};

struct ShardPart {
  uint32_t shard = 0;
  std::vector<model::TensorSpec> tensors;
  std::vector<model::Block> blocks;
  std::vector<model::TableSpec> tables;
  std::optional<net::Progress> progress;  // ShardIndex::progress describes this field.
};

// Returns the checksum of the shard's index.
absl::StatusOr<uint32_t> WritePart(const Draft& draft, const ShardPart& part, Snapshot& snapshot);

// Turns the draft into a checkpoint, and removes all but the newest `keep` of it and those before
// it, back to `first_own_round`. The newest whose values are finite stays too. Returns a warning
// about this one's values, or an empty string.
absl::StatusOr<std::string> CommitDraft(const Draft& draft, Manifest manifest, uint32_t keep,
                                        uint64_t first_own_round = 0);

// Serves shards that have no scheduler to tell them when all have written. Once all have, it gives
// one caller the checksums of the indexes, and that one commits. The others get none.
std::vector<uint32_t> ElectToCommit(const Draft& draft, uint32_t shards);

void DiscardDraft(const Draft& draft);

}  // namespace banyan::server
