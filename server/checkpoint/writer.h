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
};

// Returns the checksum of the shard's index.
absl::StatusOr<uint32_t> WritePart(const Draft& draft, const ShardPart& part, Snapshot& snapshot);

// Also removes all but the newest `keep` of this checkpoint and those before it.
absl::Status CommitDraft(const Draft& draft, const Manifest& manifest, uint32_t keep);

void DiscardDraft(const Draft& draft);
// What earlier tries have left behind. For when no shard is writing.
void DiscardAllDrafts(const std::filesystem::path& folder);

}  // namespace banyan
