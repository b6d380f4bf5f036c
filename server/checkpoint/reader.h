// A CheckpointReader reads one checkpoint from the disk. Whatever is read is checked against its
// checksum, and DataLoss means that the checkpoint is damaged.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "model/file.h"
#include "server/checkpoint/format.h"

namespace banyan::server {

// Reads a manifest, checksum or index. A file that is too long to be any of them is cut short.
absl::StatusOr<std::string> ReadWhole(const std::filesystem::path& path);

class CheckpointReader {
 public:
  static absl::StatusOr<CheckpointReader> Open(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  const Manifest& manifest() const { return manifest_; }
  const net::Progress& progress() const { return progress_; }
  // The pieces are in the order of their elements, and without overlap. What none covers is zero.
  std::span<const ShardIndex::Piece> PiecesOf(uint32_t tensor) const { return pieces_[tensor]; }

  uint32_t shards() const { return rows_.size(); }
  const ShardIndex::Rows& RowsOf(uint32_t table, uint32_t shard) const {
    return rows_[shard][table];
  }
  uint64_t CountRows(uint32_t table) const;

  // A Sink gets an array's runs, with their offsets in the piece. They count only if Read succeeds.
  using Sink = absl::FunctionRef<absl::Status(uint64_t offset, std::string_view bytes)>;
  absl::Status Read(const ShardIndex::Piece& piece, StateArray array, Sink sink);
  absl::Status ReadRows(uint32_t table, uint32_t shard, RowArray array, Sink sink);
  // Reads every byte. Returns the name of what has stepped values that are not finite, or nothing.
  absl::StatusOr<std::string> Verify();

 private:
  absl::Status ReadIndexes();
  absl::StatusOr<const model::File*> FileOf(uint32_t shard, size_t number);
  // `what` names the bytes in an error.
  absl::Status ReadSpan(uint32_t shard, size_t number, const ShardIndex::Span& span, uint64_t bytes,
                        std::string_view what, Sink sink);

  std::filesystem::path path_;
  Manifest manifest_;
  net::Progress progress_;
  std::vector<decltype(ShardIndex::files)> facts_;      // The index is the shard.
  std::vector<std::vector<ShardIndex::Piece>> pieces_;  // The index is the tensor.
  std::vector<std::vector<ShardIndex::Rows>> rows_;     // The indexes are shard, then table.
  std::map<std::pair<uint32_t, size_t>, model::File> files_;
};

// Calls `use` on the checkpoints in a folder that have fewer rounds than `below`, newest first,
// until it finds no damage. Damage goes to `warn`, as do values that are not finite. Returns
// NotFound where there is none to try.
absl::Status UseNewestCheckpoint(const std::filesystem::path& folder, uint64_t below,
                                 absl::FunctionRef<absl::Status(CheckpointReader&)> use,
                                 absl::FunctionRef<void(std::string_view)> warn);

}  // namespace banyan::server
