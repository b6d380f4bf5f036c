#include "cli/checkpoints.h"

#include <filesystem>

#include "base/status.h"
#include "base/system.h"
#include "base/text.h"
#include "base/units.h"
#include "server/checkpoint/convert.h"
#include "server/checkpoint/reader.h"

namespace banyan::cli {

namespace {

namespace fs = std::filesystem;

bool IsOneCheckpoint(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path / server::kManifestName, ignored) ||
         fs::exists(path / server::IndexName(0), ignored);
}

// All that is wrong with the files that were named is bad input.
absl::Status AsInputError(const absl::Status& status) {
  const bool input =
      absl::IsDataLoss(status) || absl::IsNotFound(status) || absl::IsFailedPrecondition(status);
  return input ? Invalid(status.message()) : status;
}

std::string DescribeRounds(const server::CheckpointReader& checkpoint) {
  std::string rounds = Counted(checkpoint.manifest().rounds, "round");
  for (uint32_t tensor = 0; tensor < checkpoint.manifest().tensors.size(); ++tensor) {
    for (const server::ShardIndex::Piece& piece : checkpoint.PiecesOf(tensor)) {
      if (!piece.ahead.empty()) return rounds + " and part of the next";
    }
  }
  return rounds;
}

absl::StatusOr<std::string> Check(const fs::path& path) {
  BANYAN_ASSIGN_OR_RETURN(server::CheckpointReader reader, server::CheckpointReader::Open(path));
  BANYAN_ASSIGN_OR_RETURN(const std::string not_finite, reader.Verify());
  if (!not_finite.empty()) return Invalid("diverged: ", server::DescribeNotFinite(not_finite));
  const server::Manifest& manifest = reader.manifest();
  uint64_t bytes = 0;
  for (const server::Manifest::Tensor& tensor : manifest.tensors) bytes += tensor.spec.bytes();
  uint64_t rows = 0;
  for (uint32_t table = 0; table < manifest.tables.size(); ++table) rows += reader.CountRows(table);
  const std::string tables = manifest.tables.empty()
                                 ? ""
                                 : absl::StrCat(" and ", Counted(manifest.tables.size(), "table"),
                                                " (", Counted(rows, "row"), ")");
  return absl::StrCat("good: ", DescribeRounds(reader), " of job ", Quoted(manifest.job), ", ",
                      Counted(manifest.tensors.size(), "tensor"), " (", FormatSize(bytes), ")",
                      tables, " from ", Counted(manifest.index_checksums.size(), "shard"));
}

}  // namespace

absl::Status RunCheckpointCheck(const std::string& path) {
  std::vector<fs::path> all = {path};
  if (!IsOneCheckpoint(path)) {
    const absl::StatusOr<std::vector<uint64_t>> listed = server::ListCheckpoints(path);
    if (!listed.ok()) return AsInputError(listed.status());
    if (listed->empty()) return Invalid("there is no checkpoint in ", Printable(path));
    all.clear();
    for (const uint64_t rounds : *listed)
      all.push_back(fs::path(path) / server::FolderName(rounds));
  }
  size_t bad = 0;
  for (const fs::path& one : all) {
    const absl::StatusOr<std::string> found = Check(one);
    if (!found.ok()) ++bad;
    PrintLine(Printable(absl::StrCat(one.native(), ": ",
                                     absl::IsDataLoss(found.status()) ? "damaged: " : "",
                                     found.value_or(std::string(found.status().message())))));
  }
  return bad == 0 ? absl::OkStatus()
                  : Invalid(bad, " of ", Counted(all.size(), "checkpoint"), " cannot be used");
}

absl::Status RunCheckpointExport(const std::string& path, const std::string& file) {
  if (std::error_code ignored;
      fs::exists(fs::path(file).parent_path() / server::kManifestChecksumName, ignored))
    return Invalid(Printable(file), " lies in a checkpoint; write it elsewhere");
  const auto write = [&](server::CheckpointReader& checkpoint) -> absl::Status {
    BANYAN_ASSIGN_OR_RETURN(const size_t tensors, server::ExportModel(checkpoint, file));
    PrintLine(Printable(absl::StrCat("Wrote ", Counted(tensors, "tensor"), " after ",
                                     DescribeRounds(checkpoint), " to ", file, ".")));
    return absl::OkStatus();
  };
  if (!IsOneCheckpoint(path)) {
    return AsInputError(server::UseNewestCheckpoint(
        path, UINT64_MAX, write,
        [](std::string_view damage) { Log(absl::StrCat("warning: ", damage)); }));
  }
  absl::StatusOr<server::CheckpointReader> checkpoint = server::CheckpointReader::Open(path);
  const absl::Status status = checkpoint.ok() ? write(*checkpoint) : checkpoint.status();
  return AsInputError(WithContext(
      status,
      absl::StrCat("checkpoint ", Printable(path), absl::IsDataLoss(status) ? " is damaged" : "")));
}

}  // namespace banyan::cli
