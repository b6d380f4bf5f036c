// A worker's settings by name. The one table below gives the command line its flags, and the
// library its variables and the fields of banyan::Options.
#pragma once

#include <array>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace banyan {

struct Setting {
  enum class Scope {
    kMember,  // Relays and shards have it too.
    kRank,    // Says which worker this is.
    kJob,     // The same at all of a job's workers.
  };

  std::string_view name;
  std::string_view value_name;  // Empty for a switch.
  Scope scope;
  std::string_view help;
};

inline constexpr auto kSettings = std::to_array<Setting>({
    {"scheduler", "HOST:PORT", Setting::Scope::kMember, "The scheduler. Default: 127.0.0.1:7400"},
    {"node", "NAME", Setting::Scope::kMember, "This node in the topology. Default: the host name"},
    {"listen", "HOST:PORT", Setting::Scope::kMember,
     "Where to take data connections. PORT may be a range, such as 7500-7510. Default: a free port "
     "on the address that routes to the scheduler"},
    {"advertise", "HOST[:PORT]", Setting::Scope::kMember,
     "The address that peers dial, where it differs from the one listened on"},
    {"interface", "NAME|CIDR", Setting::Scope::kMember, "Carry TCP on this network"},
    {"insecure", "", Setting::Scope::kMember,
     "Without BANYAN_TOKEN, let anybody in, also from beyond loopback"},
    {"tls-ca", "FILE", Setting::Scope::kMember,
     "Use mutual TLS, and trust the certificates that this authority has signed"},
    {"tls-cert", "FILE", Setting::Scope::kMember, "This process's certificate"},
    {"tls-key", "FILE", Setting::Scope::kMember, "The certificate's private key"},
    {"rdma-devices", "LIST", Setting::Scope::kMember,
     "RDMA cards or ports, such as mlx5_0,mlx5_1:1, or none. Default: the fastest that work"},
    {"rdma-gid", "INDEX", Setting::Scope::kMember,
     "The entry of each port's GID table. Default: the first routable one of RoCE v2, IPv4 first"},
    {"rdma-traffic-class", "N", Setting::Scope::kMember,
     "The type-of-service byte of RDMA packets, which is 4 times the DSCP. Default: the host's"},
    {"io-threads", "N", Setting::Scope::kMember,
     "Threads that move large chunks beside the one that runs the protocol. Default: a quarter of "
     "the cores, and at most 4"},
    {"timeout", "SECONDS", Setting::Scope::kMember,
     "Give up a wait in which nothing moves for this long. Default: 300"},
    {"job", "NAME", Setting::Scope::kRank, "Default: the launcher's job id, or 'default'"},
    {"rank", "R", Setting::Scope::kRank, "This worker's number, from 0. Default: the launcher's"},
    {"workers", "N", Setting::Scope::kRank, "The job's number of workers. Default: the launcher's"},
    {"shards", "S", Setting::Scope::kRank, "The job's number of shards. Default: 1"},
    {"attempt", "A", Setting::Scope::kRank,
     "A higher attempt of a job replaces a lower one. Default: the launcher's restart count, or 0"},
    {"trace", "FILE", Setting::Scope::kRank,
     "When the worker ends, write its last rounds here for Perfetto. Ranks may share the file"},
    {"min-workers", "N", Setting::Scope::kJob,
     "Go on without workers that die or leave, while this many remain. Default: all"},
    {"staleness", "S", Setting::Scope::kJob,
     "Let a worker run this many rounds ahead of the slowest. Default: 0"},
    {"quorum", "K", Setting::Scope::kJob, "Close a round once this many workers are ready"},
    {"deadline", "SECONDS", Setting::Scope::kJob,
     "Close a round this long after its first worker is ready"},
    {"late", "WHAT", Setting::Scope::kJob,
     "For a gradient that misses its round: drop (the default), or carry it into the next"},
    {"asynchronous", "", Setting::Scope::kJob,
     "Step as soon as any worker is ready, by less the staler its gradient is"},
    {"routing", "NAME", Setting::Scope::kJob, "path-aware (the default), random or unicast"},
    {"transport", "NAME", Setting::Scope::kJob,
     "auto (the default), which chooses shared memory, RDMA or TCP for each hop; or tcp or rdma "
     "for all"},
    {"compression", "NAME", Setting::Scope::kJob,
     "none (the default), lossless, fp16, bf16, int8, int4, sign, topk:DENSITY, adaptive or "
     "adaptive:uniform"},
    {"feedback", "NAME", Setting::Scope::kJob,
     "How workers make up for lossy compression: residual (the default), ef21 or ef21-momentum"},
    {"step-time", "SECONDS", Setting::Scope::kJob,
     "What adaptive compression aims at. Default: communication as long as compute"},
    {"compression-cap", "N", Setting::Scope::kJob,
     "Adaptive compression sends at least one element in N. Default: 50"},
    {"deterministic", "", Setting::Scope::kJob,
     "Add in rank order, so that every run gives the same bits. A shard then receives a copy from "
     "every worker"},
    {"chunk-size", "SIZE", Setting::Scope::kJob,
     "Fix the size of chunks. Default: chosen for each round"},
    {"connections", "N", Setting::Scope::kJob,
     "TCP connections or queue pairs for each hop. Default: chosen from the topology, or 1 without "
     "one"},
    {"min-rate", "RATE", Setting::Scope::kJob, "Wait for this rate rather than run slower"},
    {"weight", "W", Setting::Scope::kJob, "The job's claim on spare bandwidth. Default: 1"},
});

// "chunk-size" gives "BANYAN_CHUNK_SIZE".
std::string VariableFor(std::string_view name);

// Looks a setting up among those given, then in its variable, and then in the launcher's. An empty
// value counts as none.
class Settings {
 public:
  Settings() = default;
  explicit Settings(std::map<std::string, std::string, std::less<>> given)
      : given_(std::move(given)) {}

  Settings With(std::string_view name, std::string value) const;

  std::string Text(std::string_view name, std::string_view fallback = "") const;
  absl::StatusOr<uint32_t> Count(std::string_view name, std::string_view fallback = "") const;
  absl::StatusOr<double> Number(std::string_view name, double fallback) const;
  absl::StatusOr<bool> Switch(std::string_view name) const;
  // Positive, and at most a year.
  absl::StatusOr<absl::Duration> Seconds(std::string_view name, absl::Duration fallback) const;

 private:
  std::map<std::string, std::string, std::less<>> given_;
};

}  // namespace banyan
