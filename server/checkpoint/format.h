// This header defines the files of a checkpoint, as docs/checkpoints.md describes them. Every later
// version must read what this one writes.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "model/layout.h"
#include "model/model.h"
#include "model/safetensors.h"
#include "net/wire/state_request.h"
#include "server/state/snapshot.h"

namespace banyan::server {

inline constexpr uint32_t kCheckpointVersion = 1;
inline constexpr std::string_view kManifestName = "manifest.json";
inline constexpr std::string_view kManifestChecksumName = "manifest.crc32c";

// A shard has a file for each StateArray, and then this one.
inline constexpr size_t kRowsFile = kStateArrays.size();

struct Manifest {
  struct Tensor {
    model::TensorSpec spec;  // Only the name, type and shape count.
    std::string optimizer;   // The name is "sgd", "adagrad", "adam" or "none".
  };
  struct Table {
    model::TableSpec spec;  // Only the name, width, scale and seed count.
    std::string optimizer;
  };

  static Manifest Of(const model::Model& model);
  static absl::StatusOr<Manifest> Parse(std::string_view text);
  std::string Text() const;

  std::string job;
  uint64_t run = 0;  // This run wrote the checkpoint, or 0 stands for no known run.
  uint64_t rounds = 0;
  std::vector<Tensor> tensors;
  std::vector<Table> tables;
  std::vector<uint32_t> index_checksums;  // Each shard's index has its checksum here.
  std::string not_finite;                 // The name comes from the first ShardIndex with one.
};

// A ShardIndex lists what one shard's files hold.
struct ShardIndex {
  struct Span {
    uint64_t offset = 0;
    uint32_t checksum = 0;
  };
  struct Piece {
    model::Block block;
    uint64_t steps = 0;
    std::vector<ElementRun> ahead;
    std::array<std::optional<Span>, kStateArrays.size()> arrays;
  };
  // Rows describes the shard's rows of one table.
  struct Rows {
    uint64_t count = 0;
    uint64_t steps = 0;
    std::array<std::optional<Span>, kRowArrays.size()> arrays;
  };
  struct FileFacts {
    uint64_t bytes = 0;  // The size is 0 where there is no such file.
    uint64_t header_bytes = 0;
    uint32_t header_checksum = 0;
  };

  // Every piece of the result lies within its tensor.
  static absl::StatusOr<ShardIndex> Parse(std::string_view text, const Manifest& manifest,
                                          uint32_t shard);
  std::string Text() const;

  std::array<FileFacts, kRowsFile + 1> files;
  std::vector<Piece> pieces;
  std::vector<Rows> tables;               // The tables are in the manifest's order.
  std::optional<net::Progress> progress;  // If this is empty, every round was a step.
  // This names a tensor or table to which the optimizer has given a NaN or an infinity.
  std::string not_finite;
};

// `bytes` hold whole elements.
bool AllFinite(kernels::ElementType type, std::string_view bytes);
// Returns a warning that begins "'NAME' has values that are not finite".
std::string DescribeNotFinite(std::string_view name);

// Returns the CRC-32C of `bytes`, going on from `before`, the checksum of what came earlier.
uint32_t Checksum(std::string_view bytes, uint32_t before = 0);
std::string ChecksumText(uint32_t checksum);

std::string IndexName(uint32_t shard);
std::string ArrayFileName(uint32_t shard, size_t file);
// Returns the array as a file has it, under a name such as "NAME.keys".
model::StoredTensor StoredRows(const model::TableSpec& table, RowArray array, uint64_t rows);
std::string FolderName(uint64_t rounds);

// Returns the rounds of the folder's checkpoints, newest first, or NotFound if it does not exist.
absl::StatusOr<std::vector<uint64_t>> ListCheckpoints(const std::filesystem::path& folder);

}  // namespace banyan::server
