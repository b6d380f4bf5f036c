#include "net/control/registration.h"

#include <cmath>

#include "base/routing.h"
#include "base/status.h"
#include "base/text.h"
#include "model/chunk_schedule.h"
#include "net/wire/frame.h"
#include "net/wire/tree_part.h"

namespace banyan {
namespace {

constexpr uint32_t kMaxSideJobs = 63;
constexpr uint32_t kMaxStaleness = 64;

absl::StatusOr<Compression> ParseCompression(const proto::JobOptions& options) {
  return Compression::Parse({options.compression(), options.feedback(), options.step_seconds(),
                             options.compression_cap()});
}

absl::Status ValidateConsistency(const proto::JobOptions& options, absl::Duration timeout) {
  if (options.staleness() > kMaxStaleness)
    return Invalid("--staleness must be at most ", kMaxStaleness);
  if (options.quorum() > options.workers())
    return Invalid("--quorum ", options.quorum(), " is more than --workers ", options.workers());
  if (!(options.deadline_seconds() >= 0 && absl::Seconds(options.deadline_seconds()) < timeout))
    return Invalid("--deadline must lie between 0 and --timeout, or the job would fail first");
  const std::string_view closer = options.quorum() > 0             ? "--quorum"
                                  : options.deadline_seconds() > 0 ? "--deadline"
                                                                   : "";
  if (options.asynchronous() && !closer.empty())
    return Invalid(
        "--asynchronous closes a round as soon as one worker is ready, so it cannot go with ",
        closer);
  const std::string_view relaxer = options.asynchronous() ? "--asynchronous" : closer;
  if (options.staleness() > 0 && !relaxer.empty()) {
    return Invalid("--staleness counts every worker in every round, so it cannot go with ",
                   relaxer);
  }
  if (options.deterministic() && (options.staleness() > 0 || CallsRoll(options))) {
    return Invalid("results under ", relaxer.empty() ? "--staleness" : relaxer,
                   " follow the clock, so they cannot be --deterministic");
  }
  return absl::OkStatus();
}

}  // namespace

bool CallsRoll(const proto::JobOptions& options) {
  return options.asynchronous() || options.deadline_seconds() > 0 ||
         (options.quorum() > 0 && options.quorum() < options.workers());
}

Compression CompressionOf(const proto::JobOptions& options) {
  return ParseCompression(options).value_or(Compression());
}

uint32_t WorkersToStart(const proto::JobOptions& options) {
  return options.min_workers() != 0 ? options.min_workers() : options.workers();
}

uint32_t LeastWorkers(const proto::JobOptions& options) {
  return options.min_workers() == 0 && CallsRoll(options) ? std::max(options.quorum(), 1U)
                                                          : WorkersToStart(options);
}

IndexSet RanksOf(const proto::Charter& charter) {
  return IndexSet::Decode(charter.ranks()).value_or(IndexSet());
}

bool Combines(const proto::JobOptions& options) {
  return !options.deterministic() && CompressionOf(options).lets_nodes_merge();
}

std::string_view NameOf(proto::TransportChoice transport) {
  if (transport == proto::TRANSPORT_TCP) return "tcp";
  return transport == proto::TRANSPORT_RDMA ? "rdma" : "auto";
}

absl::StatusOr<proto::TransportChoice> ParseTransport(std::string_view name) {
  for (const auto choice : {proto::TRANSPORT_AUTO, proto::TRANSPORT_TCP, proto::TRANSPORT_RDMA}) {
    if (name == NameOf(choice)) return choice;
  }
  return Invalid("--transport must be auto, tcp or rdma, not ", Quoted(name));
}

absl::Status ValidateWorker(const proto::Registration& registration) {
  const proto::JobOptions& options = registration.options();
  if (options.workers() < 1 || options.workers() > kMaxWorkers) {
    return Invalid("--workers must lie between 1 and ", kMaxWorkers);
  }
  if (registration.rank() >= options.workers()) {
    return Invalid("--rank ", registration.rank(), " must be below --workers ", options.workers());
  }
  if (registration.timeout_ms() <= 0) return Invalid("--timeout must be above 0");
  BANYAN_RETURN_IF_ERROR(
      ValidateConsistency(options, absl::Milliseconds(registration.timeout_ms())));
  if (options.min_workers() > options.workers()) {
    return Invalid("--min-workers must be at most --workers ", options.workers());
  }
  if (options.shards() < 1 || options.shards() > kMaxShards) {
    return Invalid("--shards must lie between 1 and ", kMaxShards);
  }
  if (options.chunk_bytes() != 0 &&
      (options.chunk_bytes() < kMinChunkBytes || options.chunk_bytes() > kMaxChunkBytes)) {
    return Invalid("--chunk-size must lie between ", FormatSize(kMinChunkBytes), " and ",
                   FormatSize(kMaxChunkBytes));
  }
  if (options.side_jobs() > kMaxSideJobs)
    return Invalid("a job may have at most ", kMaxSideJobs, " side jobs");
  if (options.connections() > kMaxFlows)
    return Invalid("--connections must be at most ", kMaxFlows);
  if (!(options.weight() >= 1e-3 && options.weight() <= 1e3)) {
    return Invalid("--weight must lie between 0.001 and 1000");
  }
  if (!std::isfinite(options.min_rate_bps()) || options.min_rate_bps() < 0) {
    return Invalid("--min-rate must not be negative");
  }
  BANYAN_ASSIGN_OR_RETURN(const Compression compression, ParseCompression(options));
  if (compression.adaptive && options.deterministic()) {
    return Invalid("--compression adaptive follows the clock, so it cannot be --deterministic");
  }
  return ParseRouting(options.routing()).status();
}

}  // namespace banyan
