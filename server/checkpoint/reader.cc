#include "server/checkpoint/reader.h"

#include <algorithm>

#include "base/status.h"
#include "base/text.h"

namespace banyan::server {
namespace {

constexpr uint64_t kMaxTextBytes = kGiB;
constexpr size_t kMaxOpenFiles = 64;

// A file that is missing is damage, and one that may not be read is not.
absl::StatusOr<model::File> OpenPart(const std::filesystem::path& path) {
  absl::StatusOr<model::File> file = model::File::Open(path);
  if (!absl::IsNotFound(file.status())) return file;
  return absl::DataLossError(path.filename().native() + " is missing");
}

absl::Status Altered(std::string_view what) {
  return absl::DataLossError(absl::StrCat(what, " does not match its checksum"));
}

}  // namespace

absl::StatusOr<std::string> ReadWhole(const std::filesystem::path& path) {
  BANYAN_ASSIGN_OR_RETURN(const model::File file, OpenPart(path));
  return file.ReadText(0, std::min(file.size(), kMaxTextBytes));
}

absl::StatusOr<CheckpointReader> CheckpointReader::Open(const std::filesystem::path& path) {
  CheckpointReader reader;
  reader.path_ = path;
  BANYAN_ASSIGN_OR_RETURN(const std::string text, ReadWhole(path / kManifestName));
  BANYAN_ASSIGN_OR_RETURN(const std::string checksum, ReadWhole(path / kManifestChecksumName));
  if (checksum != ChecksumText(Checksum(text))) return Altered(kManifestName);
  BANYAN_ASSIGN_OR_RETURN(reader.manifest_, WithContext(Manifest::Parse(text), kManifestName));
  BANYAN_RETURN_IF_ERROR(reader.ReadIndexes());
  return reader;
}

absl::Status CheckpointReader::ReadIndexes() {
  pieces_.resize(manifest_.tensors.size());
  for (uint32_t shard = 0; shard < manifest_.index_checksums.size(); ++shard) {
    BANYAN_ASSIGN_OR_RETURN(const std::string text, ReadWhole(path_ / IndexName(shard)));
    if (Checksum(text) != manifest_.index_checksums[shard]) return Altered(IndexName(shard));
    BANYAN_ASSIGN_OR_RETURN(
        const ShardIndex index,
        WithContext(ShardIndex::Parse(text, manifest_, shard), IndexName(shard)));
    progress_ = index.progress.value_or(net::Progress{.steps = manifest_.rounds});
    facts_.push_back(index.files);
    rows_.push_back(index.tables);
    for (const ShardIndex::Piece& piece : index.pieces)
      pieces_[piece.block.tensor].push_back(piece);
  }
  for (std::vector<ShardIndex::Piece>& pieces : pieces_) {
    std::ranges::sort(pieces, {},
                      [](const ShardIndex::Piece& piece) { return piece.block.offset; });
    const auto overlap = [](const auto& a, const auto& b) {
      return a.block.offset + a.block.count > b.block.offset;
    };
    if (std::ranges::adjacent_find(pieces, overlap) != pieces.end())
      return absl::DataLossError("two pieces of a tensor overlap");
  }
  return absl::OkStatus();
}

absl::StatusOr<const model::File*> CheckpointReader::FileOf(uint32_t shard, size_t number) {
  if (const auto open = files_.find({shard, number}); open != files_.end()) return &open->second;
  const std::string name = ArrayFileName(shard, number);
  const ShardIndex::FileFacts& facts = facts_[shard][number];
  BANYAN_ASSIGN_OR_RETURN(model::File file, OpenPart(path_ / name));
  if (file.size() != facts.bytes) {
    return absl::DataLossError(
        absl::StrCat(name, " has ", file.size(), " bytes and not ", facts.bytes));
  }
  BANYAN_ASSIGN_OR_RETURN(const std::string header, file.ReadText(0, facts.header_bytes));
  if (Checksum(header) != facts.header_checksum) return Altered("the header of " + name);
  if (files_.size() >= kMaxOpenFiles) files_.clear();
  return &files_.emplace(std::pair(shard, number), std::move(file)).first->second;
}

absl::Status CheckpointReader::Read(const ShardIndex::Piece& piece, StateArray array, Sink sink) {
  const std::optional<ShardIndex::Span>& span = piece.arrays[array];
  if (!span) return absl::OkStatus();
  const model::TensorSpec& tensor = manifest_.tensors[piece.block.tensor].spec;
  const uint64_t bytes =
      piece.block.count * (array == kValues ? kernels::ElementSize(tensor.type) : sizeof(float));
  return ReadSpan(piece.block.shard, array, *span, bytes, "tensor " + Quoted(tensor.name), sink);
}

uint64_t CheckpointReader::CountRows(uint32_t table) const {
  uint64_t count = 0;
  for (const std::vector<ShardIndex::Rows>& tables : rows_) count += tables[table].count;
  return count;
}

absl::Status CheckpointReader::ReadRows(uint32_t table, uint32_t shard, RowArray array, Sink sink) {
  const ShardIndex::Rows& rows = RowsOf(table, shard);
  const std::optional<ShardIndex::Span>& span = rows.arrays[array];
  if (!span) return absl::OkStatus();
  const model::TableSpec& spec = manifest_.tables[table].spec;
  return ReadSpan(shard, kRowsFile, *span, StoredRows(spec, array, rows.count).bytes,
                  "table " + Quoted(spec.name), sink);
}

absl::Status CheckpointReader::ReadSpan(uint32_t shard, size_t number, const ShardIndex::Span& span,
                                        uint64_t bytes, std::string_view what, Sink sink) {
  BANYAN_ASSIGN_OR_RETURN(const model::File* file, FileOf(shard, number));
  uint32_t checksum = 0;
  std::string run;
  for (uint64_t offset = 0; offset < bytes; offset += run.size()) {
    run.resize(std::min(kMiB, bytes - offset));
    BANYAN_RETURN_IF_ERROR(
        file->Read(span.offset + offset, std::as_writable_bytes(std::span(run))));
    checksum = Checksum(run, checksum);
    BANYAN_RETURN_IF_ERROR(sink(offset, run));
  }
  if (checksum == span.checksum) return absl::OkStatus();
  return Altered(absl::StrCat(what, " in ", ArrayFileName(shard, number)));
}

absl::StatusOr<std::string> CheckpointReader::Verify() {
  std::string not_finite;
  const auto scan = [&](bool stepped, const std::string& name, kernels::ElementType type) {
    return [&not_finite, stepped, &name, type](uint64_t, std::string_view bytes) {
      if (stepped && not_finite.empty() && !AllFinite(type, bytes)) not_finite = name;
      return absl::OkStatus();
    };
  };
  for (uint32_t shard = 0; shard < shards(); ++shard) {
    for (uint32_t table = 0; table < manifest_.tables.size(); ++table) {
      const std::string& name = manifest_.tables[table].spec.name;
      for (const RowArray array : kRowArrays) {
        BANYAN_RETURN_IF_ERROR(ReadRows(
            table, shard, array, scan(array == kRowValues, name, kernels::ElementType::kFloat32)));
      }
    }
  }
  for (const std::vector<ShardIndex::Piece>& pieces : pieces_) {
    for (const ShardIndex::Piece& piece : pieces) {
      const model::TensorSpec& tensor = manifest_.tensors[piece.block.tensor].spec;
      for (const StateArray array : kStateArrays) {
        BANYAN_RETURN_IF_ERROR(Read(
            piece, array, scan(array == kValues && piece.steps > 0, tensor.name, tensor.type)));
      }
    }
  }
  return not_finite;
}

absl::Status UseNewestCheckpoint(const std::filesystem::path& folder, uint64_t below,
                                 absl::FunctionRef<absl::Status(CheckpointReader&)> use,
                                 absl::FunctionRef<void(std::string_view)> warn) {
  BANYAN_ASSIGN_OR_RETURN(const std::vector<uint64_t> all, ListCheckpoints(folder));
  const std::string where = Printable(folder.native());
  if (all.empty()) return absl::NotFoundError("there is no checkpoint in " + where);
  for (const uint64_t rounds : all) {
    if (rounds >= below) continue;
    const std::filesystem::path path = folder / FolderName(rounds);
    absl::StatusOr<CheckpointReader> reader = CheckpointReader::Open(path);
    absl::Status status = reader.status();
    if (status.ok()) {
      status = reader->manifest().rounds == rounds
                   ? use(*reader)
                   : absl::DataLossError("its manifest is of another round");
    }
    if (status.ok() && !reader->manifest().not_finite.empty()) {
      warn(absl::StrCat("in checkpoint ", Printable(path.native()), ", ",
                        DescribeNotFinite(reader->manifest().not_finite),
                        "; move it away to use an earlier one"));
    }
    if (!absl::IsDataLoss(status))
      return WithContext(status, "checkpoint " + Printable(path.native()));
    warn(absl::StrCat("checkpoint ", Printable(path.native()), " is damaged: ", status.message()));
  }
  return absl::DataLossError(
      absl::StrCat("every checkpoint in ", where, " is damaged; move them away to start afresh"));
}

}  // namespace banyan::server
