// These functions manage the folder that holds a job's checkpoints. They block on the disk.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace banyan::server {

// Whatever has this prefix is unfinished, or on its way out.
inline constexpr std::string_view kHiddenPrefix = ".banyan-";

// Makes the folder where it is missing, and fails unless a checkpoint could be committed there.
absl::Status PrepareFolder(const std::filesystem::path& folder);

// Opens `within`, a file or folder, to its owner and to those who may write in `folder`. Those may
// be the job's other servers, under other user ids.
void ShareWithWriters(const std::filesystem::path& folder, const std::filesystem::path& within);

void RemoveHidden(const std::filesystem::path& folder,
                  absl::FunctionRef<bool(const std::string&)> doomed);

// Prepares for a job that goes on from `rounds` rounds, while none of its shards is writing. Clears
// drafts away, and renames newer checkpoints, which were passed over as damaged and must not count
// as kept.
void TidyFolder(const std::filesystem::path& folder, uint64_t rounds);

}  // namespace banyan::server
