#include "server/checkpoint/writer.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <map>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "base/text.h"
#include "model/safetensors.h"
#include "server/checkpoint/folder.h"
#include "server/checkpoint/reader.h"

namespace banyan::server {
namespace {

namespace fs = std::filesystem;

std::string PrefixFor(uint64_t rounds) { return absl::StrFormat("%s%012d", kHiddenPrefix, rounds); }

// A slow disk may put this after other shards have begun the next try, whose draft must stay.
void RemoveOlderDrafts(const Draft& draft) {
  RemoveHidden(draft.folder,
               [&](const std::string& name) { return name < PrefixFor(draft.rounds); });
}

absl::Status MakeDraft(const Draft& draft) {
  std::error_code error;
  fs::create_directories(draft.folder, error);
  if (mkdir(draft.path().c_str(), S_IRWXU) == 0) {
    ShareWithWriters(draft.folder, draft.path());
    return absl::OkStatus();
  }
  if (errno != EEXIST) return model::FileError(errno, "make", draft.path());
  // A server of another user has only just made it, and is about to share it.
  for (int tries = 0; tries < 100 && access(draft.path().c_str(), W_OK) != 0; ++tries)
    absl::SleepFor(absl::Milliseconds(10));
  return absl::OkStatus();
}

absl::StatusOr<model::File> CreateIn(const Draft& draft, std::string_view name) {
  absl::StatusOr<model::File> file = model::File::Create(draft.path() / name);
  if (file.ok()) ShareWithWriters(draft.folder, draft.path() / name);
  return file;
}

absl::Status WriteText(const Draft& draft, std::string_view name, std::string_view text) {
  BANYAN_ASSIGN_OR_RETURN(model::File file, CreateIn(draft, name));
  BANYAN_RETURN_IF_ERROR(file.Append(text));
  return file.Sync();
}

// A Scan checks that an optimizer's values are finite. A program may store infinities on purpose.
struct Scan {
  bool wanted = false;
  kernels::ElementType type = kernels::ElementType::kFloat32;
  std::string_view name;
  std::string& not_finite;
};

// Appends an array that lies in several parts.
absl::StatusOr<ShardIndex::Span> AppendArray(model::File& file, Snapshot& snapshot,
                                             std::span<const std::span<std::byte>> parts,
                                             const Scan& scan) {
  ShardIndex::Span span{.offset = file.size()};
  std::string piece;
  for (const std::span<std::byte> part : parts) {
    for (size_t offset = 0; offset < part.size(); offset += Snapshot::kPieceBytes) {
      BANYAN_RETURN_IF_ERROR(snapshot.Read(part.data(), offset, piece));
      span.checksum = Checksum(piece, span.checksum);
      if (scan.wanted && scan.not_finite.empty() && !AllFinite(scan.type, piece))
        scan.not_finite = scan.name;
      BANYAN_RETURN_IF_ERROR(file.Append(piece));
    }
  }
  return span;
}

// `append` adds one tensor's bytes.
absl::Status WriteFile(
    const Draft& draft, uint32_t shard, size_t number, std::vector<model::StoredTensor> stored,
    ShardIndex& index,
    absl::FunctionRef<absl::Status(model::File&, const model::StoredTensor&)> append) {
  if (stored.empty()) return absl::OkStatus();
  const std::string header = model::LayOutSafetensors(stored, {{"index", IndexName(shard)}});
  BANYAN_ASSIGN_OR_RETURN(model::File file, CreateIn(draft, ArrayFileName(shard, number)));
  BANYAN_RETURN_IF_ERROR(file.Append(header));
  for (const model::StoredTensor& tensor : stored) BANYAN_RETURN_IF_ERROR(append(file, tensor));
  index.files[number] = {file.size(), header.size(), Checksum(header)};
  return file.Sync();
}

// A tensor that is whole here has its own shape. Otherwise its pieces lie end to end, flat.
absl::Status WriteArray(const Draft& draft, const ShardPart& part, Snapshot& snapshot,
                        StateArray array, ShardIndex& index) {
  std::vector<model::StoredTensor> stored;
  std::map<std::string_view, std::vector<size_t>> pieces_of;
  for (size_t piece = 0; piece < index.pieces.size(); ++piece) {
    const size_t bytes = snapshot.blocks()[piece].arrays[array].size();
    if (bytes == 0) continue;
    const model::TensorSpec& tensor = part.tensors[index.pieces[piece].block.tensor];
    const kernels::ElementType type =
        array == kValues ? tensor.type : kernels::ElementType::kFloat32;
    if (stored.empty() || stored.back().name != tensor.name)
      stored.push_back({tensor.name, std::string(model::DtypeOf(type))});
    const uint64_t elements = (stored.back().bytes += bytes) / kernels::ElementSize(type);
    stored.back().shape =
        elements == tensor.elements() ? tensor.shape : std::vector{static_cast<int64_t>(elements)};
    pieces_of[tensor.name].push_back(piece);
  }
  const auto append = [&](model::File& file, const model::StoredTensor& tensor) -> absl::Status {
    for (const size_t piece : pieces_of.at(tensor.name)) {
      ShardIndex::Piece& entry = index.pieces[piece];
      const Scan scan{array == kValues && entry.steps > 0, part.tensors[entry.block.tensor].type,
                      tensor.name, index.not_finite};
      BANYAN_ASSIGN_OR_RETURN(
          entry.arrays[array],
          AppendArray(file, snapshot, {&snapshot.blocks()[piece].arrays[array], 1}, scan));
    }
    return absl::OkStatus();
  };
  return WriteFile(draft, part.shard, array, std::move(stored), index, append);
}

absl::Status WriteRows(const Draft& draft, const ShardPart& part, Snapshot& snapshot,
                       ShardIndex& index) {
  std::vector<model::StoredTensor> stored;
  std::map<std::string, std::pair<size_t, RowArray>> sources;
  for (size_t table = 0; table < snapshot.tables().size(); ++table) {
    const TableState& state = snapshot.tables()[table];
    index.tables.push_back({state.rows, state.steps});
    for (const RowArray array : kRowArrays) {
      if (state.arrays[array].empty()) continue;
      stored.push_back(StoredRows(part.tables[table], array, state.rows));
      sources[stored.back().name] = {table, array};
    }
  }
  const auto append = [&](model::File& file, const model::StoredTensor& tensor) -> absl::Status {
    const auto [table, array] = sources.at(tensor.name);
    const Scan scan{array == kRowValues, kernels::ElementType::kFloat32, part.tables[table].name,
                    index.not_finite};
    BANYAN_ASSIGN_OR_RETURN(
        index.tables[table].arrays[array],
        AppendArray(file, snapshot, snapshot.tables()[table].arrays[array], scan));
    return absl::OkStatus();
  };
  return WriteFile(draft, part.shard, kRowsFile, std::move(stored), index, append);
}

// Hides a checkpoint with one rename, so that no half of a checkpoint keeps a checkpoint's name.
void Hide(const Draft& draft, uint64_t rounds) {
  std::error_code ignored;
  fs::rename(draft.folder / FolderName(rounds), draft.path().concat("-" + FolderName(rounds)),
             ignored);
}

bool IsFinite(const fs::path& checkpoint) {
  const absl::StatusOr<Manifest> manifest =
      Manifest::Parse(ReadWhole(checkpoint / kManifestName).value_or(""));
  return manifest.ok() && manifest->not_finite.empty();
}

// Returns the rounds of the newest checkpoint whose values are finite.
std::optional<uint64_t> Prune(const Draft& draft, uint32_t keep, uint64_t first_own_round) {
  uint32_t seen = 0;
  std::optional<uint64_t> finite;
  for (const uint64_t rounds : ListCheckpoints(draft.folder).value_or(std::vector<uint64_t>())) {
    if (rounds > draft.rounds) continue;
    if (!finite && IsFinite(draft.folder / FolderName(rounds))) finite = rounds;
    if (rounds >= first_own_round && ++seen > keep && rounds != finite) Hide(draft, rounds);
  }
  return finite;
}

}  // namespace

fs::path Draft::path() const {
  return folder / absl::StrFormat("%s-%016x", PrefixFor(rounds), ticket);
}

absl::StatusOr<uint32_t> WritePart(const Draft& draft, const ShardPart& part, Snapshot& snapshot) {
  if (part.shard == 0) RemoveOlderDrafts(draft);
  BANYAN_RETURN_IF_ERROR(MakeDraft(draft));
  ShardIndex index{.progress = part.progress};
  for (const BlockState& state : snapshot.blocks()) {
    if (part.tensors[part.blocks[state.block].tensor].scratch) break;  // Scratch tensors come last.
    index.pieces.push_back({part.blocks[state.block], state.steps, state.ahead});
  }
  for (const StateArray array : kStateArrays)
    BANYAN_RETURN_IF_ERROR(WriteArray(draft, part, snapshot, array, index));
  BANYAN_RETURN_IF_ERROR(WriteRows(draft, part, snapshot, index));
  const std::string text = index.Text();
  // An index under its own name says that the shard's part is whole.
  const fs::path name = draft.path() / IndexName(part.shard);
  const std::string unfinished = IndexName(part.shard) + ".new";
  BANYAN_RETURN_IF_ERROR(WriteText(draft, unfinished, text));
  if (rename((draft.path() / unfinished).c_str(), name.c_str()) != 0)
    return model::FileError(errno, "write", name);
  BANYAN_RETURN_IF_ERROR(model::File::SyncFolder(draft.path()));
  return Checksum(text);
}

absl::StatusOr<std::string> CommitDraft(const Draft& draft, Manifest manifest, uint32_t keep,
                                        uint64_t first_own_round) {
  for (uint32_t shard = 0; shard < manifest.index_checksums.size(); ++shard) {
    const absl::StatusOr<std::string> text = ReadWhole(draft.path() / IndexName(shard));
    if (!text.ok())
      return WithContext(text.status(),
                         "--checkpoint-dir must be one folder that all servers share");
    BANYAN_ASSIGN_OR_RETURN(const ShardIndex index, ShardIndex::Parse(*text, manifest, shard));
    if (manifest.not_finite.empty()) manifest.not_finite = index.not_finite;
  }
  const std::string text = manifest.Text();
  BANYAN_RETURN_IF_ERROR(WriteText(draft, kManifestName, text));
  BANYAN_RETURN_IF_ERROR(WriteText(draft, kManifestChecksumName, ChecksumText(Checksum(text))));
  BANYAN_RETURN_IF_ERROR(model::File::SyncFolder(draft.path()));

  // A checkpoint of this name has the same state, so it may stay where the file system cannot swap.
  const fs::path target = draft.folder / FolderName(manifest.rounds);
  if (renameat2(AT_FDCWD, draft.path().c_str(), AT_FDCWD, target.c_str(), RENAME_EXCHANGE) != 0 &&
      rename(draft.path().c_str(), target.c_str()) != 0 && errno != ENOTEMPTY && errno != EEXIST) {
    return model::FileError(errno, "make", target);
  }
  BANYAN_RETURN_IF_ERROR(model::File::SyncFolder(draft.folder));

  const std::optional<uint64_t> finite = Prune(draft, keep, first_own_round);
  DiscardDraft(draft);
  if (manifest.not_finite.empty()) return "";
  return absl::StrCat(
      "after ", Counted(manifest.rounds, "round"), ", ", DescribeNotFinite(manifest.not_finite),
      finite ? "; the last finite checkpoint stays, as " + FolderName(*finite) : "");
}

std::vector<uint32_t> ElectToCommit(const Draft& draft, uint32_t shards) {
  std::vector<uint32_t> checksums;
  for (uint32_t shard = 0; shard < shards; ++shard) {
    const absl::StatusOr<std::string> text = ReadWhole(draft.path() / IndexName(shard));
    if (!text.ok()) return {};
    checksums.push_back(Checksum(*text));
  }
  const int manifest =
      open((draft.path() / kManifestName).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (manifest < 0) return {};
  close(manifest);
  return checksums;
}

// The checkpoints that the draft has hidden go with it.
void DiscardDraft(const Draft& draft) {
  const std::string own = draft.path().filename();
  RemoveHidden(draft.folder, [&](const std::string& name) { return name.starts_with(own); });
}

}  // namespace banyan::server
