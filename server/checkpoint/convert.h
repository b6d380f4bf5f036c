// These functions move state between checkpoints, stores and model files. They block on the disk.
#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "server/checkpoint/reader.h"
#include "server/state/block_store.h"

namespace banyan::server {

// Fills a new store, however many shards wrote the checkpoint.
absl::Status RestoreStore(CheckpointReader& checkpoint, BlockStore& store);

// Gives a new store the values in a safetensors file or a model's folder, converted to the declared
// types.
absl::Status SeedStore(const std::filesystem::path& model_path, BlockStore& store);

// Writes every tensor that has a value, whole, as one safetensors file, and returns their number.
absl::StatusOr<size_t> ExportModel(CheckpointReader& checkpoint,
                                   const std::filesystem::path& model_file);

}  // namespace banyan::server
