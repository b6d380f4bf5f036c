#include "cli/server_settings.h"

#include <filesystem>

#include "base/memory_limit.h"
#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "model/model_folder.h"
#include "server/checkpoint/folder.h"
#include "server/server.h"

namespace banyan::cli {

namespace {

absl::Status ReadCheckpointSettings(const worker::Settings& settings,
                                    server::CheckpointSettings& out) {
  out.folder = settings.Text("checkpoint-dir");
  out.start_from = settings.Text("start-from");
  BANYAN_ASSIGN_OR_RETURN(out.seconds, settings.Number("checkpoint-seconds", out.seconds));
  BANYAN_ASSIGN_OR_RETURN(out.rounds, settings.Count("checkpoint-rounds", "0"));
  BANYAN_ASSIGN_OR_RETURN(out.keep, settings.Count("checkpoint-keep", absl::StrCat(out.keep)));
  if (!(out.seconds >= 0 && out.seconds <= 365 * 86400))
    return Invalid("--checkpoint-seconds must lie between 0 and a year");
  if (out.keep == 0) return Invalid("--checkpoint-keep must be at least 1");
  for (const char* name : {"checkpoint-seconds", "checkpoint-rounds", "checkpoint-keep"}) {
    if (out.folder.empty() && !settings.Text(name).empty())
      return Invalid("--", name, " needs --checkpoint-dir");
  }
  if (const absl::Status status =
          out.start_from.empty() ? absl::OkStatus() : model::OpenModel(out.start_from).status();
      !status.ok()) {
    return Invalid("--start-from: ", status.message());
  }
  if (const absl::Status status =
          out.folder.empty() ? absl::OkStatus() : server::PrepareFolder(out.folder);
      !status.ok()) {
    return Invalid("--checkpoint-dir: ", status.message());
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadServerSettings(const worker::Settings& settings, server::ServerOptions& options) {
  const std::string memory = settings.Text("shard-memory", absl::StrCat(MemoryLimitBytes()));
  BANYAN_ASSIGN_OR_RETURN(options.memory_bytes, WithContext(ParseSize(memory), "--shard-memory"));
  return ReadCheckpointSettings(settings, options.checkpoints);
}

}  // namespace banyan::cli
