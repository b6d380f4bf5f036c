// `banyan run` passes these settings of `banyan server` on to its shards.
#pragma once

#include <array>

#include "absl/status/statusor.h"
#include "worker/settings.h"

namespace banyan::server {
struct ServerOptions;
}  // namespace banyan::server

namespace banyan::cli {

inline constexpr auto kServerSettings = std::to_array<worker::Setting>({
    {"checkpoint-dir", "DIR", worker::Setting::Scope::kMember,
     "Keep checkpoints here, and go on from the newest. One folder for each job, which all its "
     "servers share"},
    {"checkpoint-seconds", "SECONDS", worker::Setting::Scope::kMember,
     "Write one this often, or with 0 never for time's sake. Default: 600"},
    {"checkpoint-rounds", "N", worker::Setting::Scope::kMember,
     "Also write one after every N rounds"},
    {"checkpoint-keep", "N", worker::Setting::Scope::kMember, "How many to keep. Default: 3"},
    {"start-from", "PATH", worker::Setting::Scope::kMember,
     "Where there is no checkpoint, take the initial values from this safetensors file or folder"},
    {"shard-memory", "SIZE", worker::Setting::Scope::kMember,
     "Refuse a model whose state would need more on one shard. Default: the machine's memory"},
});

// Also makes the checkpoints' folder and tries the files, so that a mistake shows before any wait.
absl::Status ReadServerSettings(const worker::Settings& settings, server::ServerOptions& options);

}  // namespace banyan::cli
