// The options of a process. <banyan/worker.h> and <banyan/group.h> include this file.
#pragma once

#include <cstdio>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

// This table is the one definition of each option. The command's flags, the BANYAN_ variables, the
// fields of banyan::Options, Python's keywords and the range of each value all follow from it.
//
// A row has the field's name and type, the flag's name, who has the flag, the value's syntax, and
// the help. OWN is for an option of one process, and JOB for one that all of a job's workers must
// give alike. The MODE options together choose the job's consistency. New rows go at the end, since
// programs may initialise the fields in order.
#define BANYAN_OPTIONS(OWN, JOB, MODE)                                                             \
  OWN(scheduler, std::string, "scheduler", kMember, "HOST:PORT",                                   \
      "The scheduler. Default: 127.0.0.1:7400")                                                    \
  OWN(job, std::string, "job", kRank, "NAME", "Default: the launcher's job id, or 'default'")      \
  OWN(node, std::string, "node", kMember, "NAME",                                                  \
      "This node in the topology. Default: the host name")                                         \
  OWN(rank, int, "rank", kRank, "R", "This worker's number, from 0. Default: the launcher's")      \
  JOB(workers, int, "workers", kRank, Count("N", 1, net::kMaxWorkers),                             \
      "The job's number of workers. Default: the launcher's")                                      \
  JOB(shards, int, "shards", kRank, Count("S", 1, net::kMaxShards, 1),                             \
      "The job's number of shards. Default: 1")                                                    \
  OWN(attempt, int, "attempt", kRank, "A",                                                         \
      "A higher attempt of a job replaces a lower one. Default: the launcher's restart count, or " \
      "0")                                                                                         \
  JOB(routing, std::string, "routing", kJob, Choice<Routing>("NAME", "path-aware random unicast"), \
      "path-aware (the default), random or unicast")                                               \
  JOB(transport, std::string, "transport", kJob,                                                   \
      Choice<net::TransportChoice>("NAME", "auto tcp rdma"),                                       \
      "auto (the default), which chooses shared memory, RDMA or TCP for each hop; or tcp or rdma " \
      "for all")                                                                                   \
  JOB(compression, std::string, "compression", kJob, Text("NAME", "none"),                         \
      "none (the default), lossless, fp16, bf16, int8, int4, sign, topk:DENSITY, adaptive or "     \
      "adaptive:uniform")                                                                          \
  JOB(feedback, std::string, "feedback", kJob, Text("NAME", "residual"),                           \
      "How workers make up for lossy compression: residual (the default), ef21 or ef21-momentum")  \
  JOB(step_time_seconds, double, "step-time", kJob, Positive("SECONDS"),                           \
      "What adaptive compression aims at. Default: communication as long as compute")              \
  JOB(compression_cap, double, "compression-cap", kJob, Positive("N"),                             \
      "Adaptive compression sends at least one element in N. Default: 50")                         \
  JOB(deterministic, bool, "deterministic", kJob, Switch(),                                        \
      "Add in rank order, so that every run gives the same bits. A shard then receives a copy "    \
      "from every worker")                                                                         \
  JOB(chunk_size, std::string, "chunk-size", kJob,                                                 \
      Size("SIZE", model::kMinChunkBytes, model::kMaxChunkBytes),                                  \
      "Fix the size of chunks, such as at 64KiB. Default: chosen for each round")                  \
  JOB(connections, int, "connections", kJob, Count("N", 0, net::kMaxFlows),                        \
      "TCP connections or queue pairs for each hop. Default: chosen from the topology, or 1 "      \
      "without one")                                                                               \
  JOB(min_rate, std::string, "min-rate", kJob, Speed("RATE"),                                      \
      "Wait for this rate, such as 10Gbps, rather than run slower")                                \
  JOB(weight, double, "weight", kJob, Number("W", 0.001, 1000, 1),                                 \
      "The job's claim on spare bandwidth. Default: 1")                                            \
  OWN(timeout_seconds, double, "timeout", kMember, "SECONDS",                                      \
      "Give up a wait in which nothing moves for this long. Default: 300")                         \
  OWN(listen, std::string, "listen", kMember, "HOST:PORT",                                         \
      "Where to take data connections. PORT may be a range, such as 7500-7510. Default: a free "   \
      "port on the address that routes to the scheduler")                                          \
  OWN(advertise, std::string, "advertise", kMember, "HOST[:PORT]",                                 \
      "The address that peers dial, where it differs from the one listened on")                    \
  OWN(interface, std::string, "interface", kMember, "NAME|CIDR,...", "Carry TCP on these cards")   \
  OWN(insecure, bool, "insecure", kMember, "",                                                     \
      "Without BANYAN_TOKEN, let anybody in, also from beyond loopback")                           \
  OWN(io_threads, int, "io-threads", kMember, "N",                                                 \
      "Threads that move, sum, compress and step the chunks of rounds. Default: a quarter of the " \
      "cores, from 1 to 4")                                                                        \
  OWN(rdma_devices, std::string, "rdma-devices", kMember, "LIST",                                  \
      "RDMA cards or ports, such as mlx5_0,mlx5_1:1, or none. Default: all that work, of the "     \
      "rate at which they carry the most")                                                         \
  OWN(rdma_gid, int, "rdma-gid", kMember, "INDEX",                                                 \
      "The entry of each port's GID table. Default: the first routable one of RoCE v2, IPv4 "      \
      "first")                                                                                     \
  OWN(rdma_traffic_class, int, "rdma-traffic-class", kMember, "N",                                 \
      "The type-of-service byte of RDMA packets, which is 4 times the DSCP. Default: 0")           \
  JOB(min_workers, int, "min-workers", kJob, Count("N", 1, net::kMaxWorkers),                      \
      "Go on without workers that die or leave, while this many remain. Default: all")             \
  OWN(tls_ca, std::string, "tls-ca", kMember, "FILE",                                              \
      "Use mutual TLS, and trust the certificates that this authority has signed")                 \
  OWN(tls_cert, std::string, "tls-cert", kMember, "FILE", "This process's certificate")            \
  OWN(tls_key, std::string, "tls-key", kMember, "FILE", "The certificate's private key")           \
  OWN(trace, std::string, "trace", kRank, "FILE",                                                  \
      "When the worker ends, write its last rounds here for Perfetto. Ranks may share the file")   \
  MODE(staleness, int, "staleness", kJob, Count("S", 0, 64),                                       \
       "Let a worker run this many rounds ahead of the slowest. Default: 0")                       \
  MODE(quorum, int, "quorum", kJob, Count("K", 1, net::kMaxWorkers),                               \
       "Close a round once this many workers are ready")                                           \
  MODE(deadline_seconds, double, "deadline", kJob, Positive("SECONDS"),                            \
       "Close a round this long after its first worker is ready")                                  \
  MODE(late, std::string, "late", kJob, Choice<net::Late>("WHAT", "drop carry"),                   \
       "For a gradient that misses its round: drop (the default), or carry it into the next")      \
  MODE(asynchronous, bool, "asynchronous", kJob, Switch(),                                         \
       "Step as soon as any worker is ready, by less the staler its gradient is")

namespace banyan {
inline namespace v1 {

// Options has a std::optional for each row above. A field that is not set comes from its variable,
// such as BANYAN_CHUNK_SIZE for "chunk-size", and otherwise takes its default. `rank` and `workers`
// are required, unless torchrun, Slurm, mpirun or the DMLC_ variables give them. The token comes
// only from BANYAN_TOKEN.
struct Options {
#define BANYAN_FIELD(field, type, ...) std::optional<type> field;
  BANYAN_OPTIONS(BANYAN_FIELD, BANYAN_FIELD, BANYAN_FIELD)
#undef BANYAN_FIELD
};

namespace internal {

// Calls `join` with the options as names and values in turn, their number, and `state`.
template <typename Join, typename State>
auto JoinWith(const Options& options, Join join, State** state) {
  std::vector<std::string> text;
  const auto add = [&text](const char* name, const auto& value) {
    if (!value) return;
    text.emplace_back(name);
    if constexpr (std::is_same_v<decltype(*value), const std::string&>) {
      text.push_back(*value);
    } else if constexpr (std::is_same_v<decltype(*value), const double&>) {
      // The number goes in millionths, since printf's decimal point follows the locale.
      char digits[400];
      std::snprintf(digits, sizeof digits, "%.0fe-6", *value * 1e6);
      text.emplace_back(digits);
    } else {
      text.push_back(std::to_string(*value));
    }
  };
#define BANYAN_ADD(field, type, name, ...) add(name, options.field);
  BANYAN_OPTIONS(BANYAN_ADD, BANYAN_ADD, BANYAN_ADD)
#undef BANYAN_ADD
  std::vector<const char*> settings;
  settings.reserve(text.size());
  for (const std::string& item : text) settings.push_back(item.c_str());
  return join(settings.data(), settings.size(), state);
}

}  // namespace internal

}  // namespace v1
}  // namespace banyan
