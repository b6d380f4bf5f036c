#include "server/checkpoint/writer.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <map>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/text.h"
#include "model/safetensors.h"

namespace banyan {
namespace {

namespace fs = std::filesystem;

// Whatever has this prefix is unfinished, or on its way out.
constexpr std::string_view kHidden = ".banyan-";
constexpr std::string_view kOwnerName = ".owner";

void RemoveHidden(const fs::path& folder, absl::FunctionRef<bool(const std::string&)> doomed) {
  std::error_code error;
  std::vector<fs::path> leftovers;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.starts_with(kHidden) && doomed(name)) leftovers.push_back(entry->path());
  }
  for (const fs::path& path : leftovers) fs::remove_all(path, error);
}

std::string PrefixFor(uint64_t rounds) { return absl::StrFormat("%s%012d", kHidden, rounds); }

// A slow disk may put this after other shards have begun the next try, whose draft must stay.
void RemoveOlderDrafts(const Draft& draft) {
  RemoveHidden(draft.folder,
               [&](const std::string& name) { return name < PrefixFor(draft.rounds); });
}

absl::Status WriteText(const fs::path& path, std::string_view text) {
  BANYAN_ASSIGN_OR_RETURN(File file, File::Create(path));
  BANYAN_RETURN_IF_ERROR(file.Append(text));
  return file.Sync();
}

// An array in several parts.
absl::StatusOr<ShardIndex::Span> AppendArray(File& file, Snapshot& snapshot,
                                             std::span<const std::span<std::byte>> parts) {
  ShardIndex::Span span{.offset = file.size()};
  std::string piece;
  for (const std::span<std::byte> part : parts) {
    for (size_t offset = 0; offset < part.size(); offset += Snapshot::kPieceBytes) {
      BANYAN_RETURN_IF_ERROR(snapshot.Read(part.data(), offset, piece));
      span.checksum = Checksum(piece, span.checksum);
      BANYAN_RETURN_IF_ERROR(file.Append(piece));
    }
  }
  return span;
}

// `append` adds one tensor's bytes.
absl::Status WriteFile(const Draft& draft, uint32_t shard, size_t number,
                       std::vector<StoredTensor> stored, ShardIndex& index,
                       absl::FunctionRef<absl::Status(File&, const StoredTensor&)> append) {
  if (stored.empty()) return absl::OkStatus();
  const std::string header = LayOutSafetensors(stored, {{"index", IndexName(shard)}});
  BANYAN_ASSIGN_OR_RETURN(File file, File::Create(draft.path() / ArrayFileName(shard, number)));
  BANYAN_RETURN_IF_ERROR(file.Append(header));
  for (const StoredTensor& tensor : stored) BANYAN_RETURN_IF_ERROR(append(file, tensor));
  index.files[number] = {file.size(), header.size(), Checksum(header)};
  return file.Sync();
}

// A tensor that is whole here has its own shape. Otherwise its pieces lie end to end, flat.
absl::Status WriteArray(const Draft& draft, const ShardPart& part, Snapshot& snapshot,
                        StateArray array, ShardIndex& index) {
  std::vector<StoredTensor> stored;
  std::map<std::string_view, std::vector<size_t>> pieces_of;
  for (size_t piece = 0; piece < index.pieces.size(); ++piece) {
    const size_t bytes = snapshot.blocks()[piece].arrays[array].size();
    if (bytes == 0) continue;
    const TensorSpec& tensor = part.tensors[index.pieces[piece].block.tensor];
    const ElementType type = array == kValues ? tensor.type : ElementType::kFloat32;
    if (stored.empty() || stored.back().name != tensor.name)
      stored.push_back({tensor.name, std::string(DtypeOf(type))});
    const uint64_t elements = (stored.back().bytes += bytes) / ElementSize(type);
    stored.back().shape =
        elements == tensor.elements() ? tensor.shape : std::vector{static_cast<int64_t>(elements)};
    pieces_of[tensor.name].push_back(piece);
  }
  const auto append = [&](File& file, const StoredTensor& tensor) -> absl::Status {
    for (const size_t piece : pieces_of.at(tensor.name)) {
      BANYAN_ASSIGN_OR_RETURN(
          index.pieces[piece].arrays[array],
          AppendArray(file, snapshot, {&snapshot.blocks()[piece].arrays[array], 1}));
    }
    return absl::OkStatus();
  };
  return WriteFile(draft, part.shard, array, std::move(stored), index, append);
}

absl::Status WriteRows(const Draft& draft, const ShardPart& part, Snapshot& snapshot,
                       ShardIndex& index) {
  std::vector<StoredTensor> stored;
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
  const auto append = [&](File& file, const StoredTensor& tensor) -> absl::Status {
    const auto [table, array] = sources.at(tensor.name);
    BANYAN_ASSIGN_OR_RETURN(index.tables[table].arrays[array],
                            AppendArray(file, snapshot, snapshot.tables()[table].arrays[array]));
    return absl::OkStatus();
  };
  return WriteFile(draft, part.shard, kRowsFile, std::move(stored), index, append);
}

// In one step, so that no half of a checkpoint keeps a checkpoint's name.
void Hide(const Draft& draft, uint64_t rounds) {
  std::error_code ignored;
  fs::rename(draft.folder / FolderName(rounds), draft.path().concat("-" + FolderName(rounds)),
             ignored);
}

}  // namespace

fs::path Draft::path() const {
  return folder / absl::StrFormat("%s-%016x", PrefixFor(rounds), ticket);
}

absl::StatusOr<uint32_t> WritePart(const Draft& draft, const ShardPart& part, Snapshot& snapshot) {
  if (part.shard == 0) RemoveOlderDrafts(draft);
  std::error_code error;
  fs::create_directories(draft.path(), error);
  if (error) return FileError(error.value(), "make", draft.path());
  ShardIndex index{.progress = part.progress};
  for (const BlockState& state : snapshot.blocks()) {
    if (part.tensors[part.blocks[state.block].tensor].scratch) break;  // Those come last.
    index.pieces.push_back({part.blocks[state.block], state.steps, state.ahead});
  }
  for (const StateArray array : kStateArrays)
    BANYAN_RETURN_IF_ERROR(WriteArray(draft, part, snapshot, array, index));
  BANYAN_RETURN_IF_ERROR(WriteRows(draft, part, snapshot, index));
  const std::string text = index.Text();
  BANYAN_RETURN_IF_ERROR(WriteText(draft.path() / IndexName(part.shard), text));
  BANYAN_RETURN_IF_ERROR(File::SyncFolder(draft.path()));
  return Checksum(text);
}

absl::Status CommitDraft(const Draft& draft, const Manifest& manifest, uint32_t keep,
                         uint64_t first_own_round) {
  for (uint32_t shard = 0; shard < manifest.index_checksums.size(); ++shard) {
    if (File::Open(draft.path() / IndexName(shard)).ok()) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("the files of shard ", shard, " are not in ", Printable(draft.folder.native()),
                     "; --checkpoint-dir must be one folder that all servers share"));
  }
  const std::string text = manifest.Text();
  BANYAN_RETURN_IF_ERROR(WriteText(draft.path() / kManifestName, text));
  BANYAN_RETURN_IF_ERROR(
      WriteText(draft.path() / kManifestChecksumName, ChecksumText(Checksum(text))));
  BANYAN_RETURN_IF_ERROR(File::SyncFolder(draft.path()));

  // One of this name is of the same state, so it may stay where the file system cannot swap.
  const fs::path target = draft.folder / FolderName(manifest.rounds);
  if (renameat2(AT_FDCWD, draft.path().c_str(), AT_FDCWD, target.c_str(), RENAME_EXCHANGE) != 0 &&
      rename(draft.path().c_str(), target.c_str()) != 0 && errno != ENOTEMPTY && errno != EEXIST) {
    return FileError(errno, "make", target);
  }
  BANYAN_RETURN_IF_ERROR(File::SyncFolder(draft.folder));

  uint32_t kept = 0;
  for (const uint64_t rounds : ListCheckpoints(draft.folder).value_or(std::vector<uint64_t>())) {
    if (rounds >= first_own_round && rounds <= manifest.rounds && ++kept > keep)
      Hide(draft, rounds);
  }
  DiscardDraft(draft);
  return absl::OkStatus();
}

// With the checkpoints that it has hidden.
void DiscardDraft(const Draft& draft) {
  const std::string own = draft.path().filename();
  RemoveHidden(draft.folder, [&](const std::string& name) { return name.starts_with(own); });
}

// A disk that is full or failing shows when the next checkpoint is written.
void ClaimFolder(const fs::path& folder, std::string_view job, uint64_t rounds) {
  RemoveHidden(folder, [](const std::string& /*name*/) { return true; });
  std::error_code error;
  for (const uint64_t newer : ListCheckpoints(folder).value_or(std::vector<uint64_t>())) {
    if (newer <= rounds) break;
    fs::path aside = folder / ("damaged-" + FolderName(newer));
    while (fs::exists(aside, error)) aside += "+";
    fs::rename(folder / FolderName(newer), aside, error);
  }
  fs::remove(folder / kOwnerName, error);
  WriteText(folder / kOwnerName, job).IgnoreError();
}

absl::Status CheckOwner(const fs::path& folder, std::string_view job) {
  const absl::StatusOr<File> file = File::Open(folder / kOwnerName);
  const std::string owner =
      file.ok() ? file->ReadText(0, std::min(file->size(), kKiB)).value_or("") : "";
  if (owner.empty() || owner == job) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("job ", Quoted(owner), " has since started on ", Printable(folder.native()),
                   "; give each job a --checkpoint-dir of its own"));
}

}  // namespace banyan
