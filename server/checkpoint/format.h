// The files of a checkpoint, as docs/checkpoints.md describes them. Every later version must read
// what this one writes.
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
    std::string optimizer;   // "sgd", "adagrad", "adam" or "none"
  };
  struct Table {
    model::TableSpec spec;  // Only the name, width, scale and seed count.
    std::string optimizer;
  };

  static Manifest Of(const model::Model& model);
  static absl::StatusOr<Manifest> Parse(std::string_view text);
  std::string Text() const;

  std::string job;
  uint64_t run = 0;  // This run wrote it, or it is 0.
  uint64_t rounds = 0;
  std::vector<Tensor> tensors;
  std::vector<Table> tables;
  std::vector<uint32_t> index_checksums;  // It is indexed by shard.
  std::string not_finite;                 // This comes from the first ShardIndex that has one.
};

// What one shard's files hold.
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
  // These are the rows of one table.
  struct Rows {
    uint64_t count = 0;
    uint64_t steps = 0;
    std::array<std::optional<Span>, kRowArrays.size()> arrays;
  };
  struct FileFacts {
    uint64_t bytes = 0;  // It is 0 where there is no such file.
    uint64_t header_bytes = 0;
    uint32_t header_checksum = 0;
  };

  // Every piece lies within its tensor.
  static absl::StatusOr<ShardIndex> Parse(std::string_view text, const Manifest& manifest,
                                          uint32_t shard);
  std::string Text() const;

  std::array<FileFacts, kRowsFile + 1> files;
  std::vector<Piece> pieces;
  std::vector<Rows> tables;               // The tables are in the manifest's order.
  std::optional<net::Progress> progress;  // Without it, every round has been a step.
  // The name of a tensor or table to which the optimizer has given a NaN or an infinity.
  std::string not_finite;
};

// `bytes` hold whole elements.
bool AllFinite(kernels::ElementType type, std::string_view bytes);
// "'NAME' has values that are not finite".
std::string DescribeNotFinite(std::string_view name);

// CRC-32C, going on from that of what came before.
uint32_t Checksum(std::string_view bytes, uint32_t before = 0);
std::string ChecksumText(uint32_t checksum);

std::string IndexName(uint32_t shard);
std::string ArrayFileName(uint32_t shard, size_t file);
// Returns the array as a file has it, under a name such as "NAME.keys".
model::StoredTensor StoredRows(const model::TableSpec& table, RowArray array, uint64_t rows);
std::string FolderName(uint64_t rounds);

// The rounds of the checkpoints in a folder, newest first. NotFound where it does not exist.
absl::StatusOr<std::vector<uint64_t>> ListCheckpoints(const std::filesystem::path& folder);

}  // namespace banyan::server
