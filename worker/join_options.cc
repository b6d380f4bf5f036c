#include "worker/join_options.h"

#include <sched.h>

#include <algorithm>

#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "net/control/registration.h"
#include "worker/launcher.h"

namespace banyan {
namespace {

uint32_t DefaultIoThreads() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? std::min(CPU_COUNT(&cores) / 4, 4) : 4;
}

absl::StatusOr<proto::TransportChoice> ReadTransport(const Settings& settings) {
  return ParseTransport(settings.Text("transport", "auto"));
}

absl::StatusOr<std::shared_ptr<const TlsFiles>> ReadTls(const Settings& settings) {
  return TlsFiles::Read(settings.Text("tls-ca"), settings.Text("tls-cert"),
                        settings.Text("tls-key"));
}

absl::StatusOr<RdmaOptions> ReadRdmaOptions(const Settings& settings) {
  BANYAN_ASSIGN_OR_RETURN(const proto::TransportChoice transport, ReadTransport(settings));
  RdmaOptions options;
  const std::string devices = settings.Text("rdma-devices");
  if (transport == proto::TRANSPORT_RDMA) {
    if (devices == "none") return Invalid("--transport rdma cannot go with --rdma-devices none");
    options.use = RdmaOptions::Use::kRequired;
  } else if (transport == proto::TRANSPORT_TCP || devices == "none") {
    options.use = RdmaOptions::Use::kNever;
  }
  options.devices = absl::StrSplit(devices, absl::ByAnyChar(", "), absl::SkipEmpty());
  if (!settings.Text("rdma-gid").empty()) {
    BANYAN_ASSIGN_OR_RETURN(options.gid, settings.Count("rdma-gid"));
  }
  BANYAN_ASSIGN_OR_RETURN(const uint32_t traffic_class, settings.Count("rdma-traffic-class", "0"));
  if (traffic_class > UINT8_MAX) return Invalid("--rdma-traffic-class must be at most 255");
  options.traffic_class = traffic_class;
  return options;
}

// Otherwise 0.
absl::StatusOr<double> PositiveIfGiven(const Settings& settings, std::string_view name) {
  BANYAN_ASSIGN_OR_RETURN(const double number, settings.Number(name, 0));
  if (number <= 0 && !settings.Text(name).empty()) return Invalid("--", name, " must be above 0");
  return number;
}

absl::Status ReadConsistency(const Settings& settings, proto::JobOptions& options) {
  BANYAN_ASSIGN_OR_RETURN(const uint32_t staleness, settings.Count("staleness", "0"));
  BANYAN_ASSIGN_OR_RETURN(const uint32_t quorum, settings.Count("quorum", "0"));
  BANYAN_ASSIGN_OR_RETURN(const double deadline, PositiveIfGiven(settings, "deadline"));
  BANYAN_ASSIGN_OR_RETURN(const bool asynchronous, settings.Switch("asynchronous"));
  if (quorum == 0 && !settings.Text("quorum").empty())
    return Invalid("--quorum must be at least 1");
  const std::string late = settings.Text("late");
  if (!late.empty() && late != "drop" && late != "carry")
    return Invalid("--late must be drop or carry, not ", Quoted(late));
  if (!late.empty() && quorum == 0 && deadline == 0)
    return Invalid("--late needs --quorum or --deadline; in other modes every gradient counts");
  options.set_staleness(staleness);
  options.set_quorum(quorum);
  options.set_deadline_seconds(deadline);
  options.set_carry(late == "carry");
  options.set_asynchronous(asynchronous);
  return absl::OkStatus();
}

absl::StatusOr<proto::JobOptions> ReadJobOptions(const Settings& settings) {
  BANYAN_ASSIGN_OR_RETURN(const proto::TransportChoice transport, ReadTransport(settings));
  BANYAN_ASSIGN_OR_RETURN(const double step_seconds, PositiveIfGiven(settings, "step-time"));
  BANYAN_ASSIGN_OR_RETURN(const double cap, PositiveIfGiven(settings, "compression-cap"));
  BANYAN_ASSIGN_OR_RETURN(const uint32_t workers, settings.Count("workers"));
  BANYAN_ASSIGN_OR_RETURN(const uint32_t shards, settings.Count("shards", "1"));
  BANYAN_ASSIGN_OR_RETURN(const bool deterministic, settings.Switch("deterministic"));
  BANYAN_ASSIGN_OR_RETURN(const double weight, settings.Number("weight", 1));
  BANYAN_ASSIGN_OR_RETURN(const uint32_t connections, settings.Count("connections", "0"));
  proto::JobOptions options;
  options.set_workers(workers);
  BANYAN_RETURN_IF_ERROR(ReadConsistency(settings, options));
  BANYAN_ASSIGN_OR_RETURN(const uint32_t min_workers, settings.Count("min-workers", "0"));
  if (min_workers == 0 && !settings.Text("min-workers").empty())
    return Invalid("--min-workers must be at least 1");
  // Only the Python package sets this.
  BANYAN_ASSIGN_OR_RETURN(const uint32_t side_jobs, settings.Count("side-jobs", "0"));
  options.set_side_jobs(side_jobs);
  options.set_min_workers(min_workers);
  options.set_transport(transport);
  options.set_connections(connections);
  options.set_compression(settings.Text("compression", "none"));
  options.set_feedback(settings.Text("feedback", "residual"));
  options.set_step_seconds(step_seconds);
  options.set_compression_cap(cap);
  options.set_shards(shards);
  options.set_deterministic(deterministic);
  options.set_weight(weight);
  options.set_routing(settings.Text("routing", "path-aware"));

  const absl::StatusOr<uint64_t> chunk_bytes = ParseSize(settings.Text("chunk-size", "0"));
  if (!chunk_bytes.ok()) return WithContext(chunk_bytes.status(), "--chunk-size");
  options.set_chunk_bytes(std::min<uint64_t>(*chunk_bytes, UINT32_MAX));
  if (const std::string text = settings.Text("min-rate"); !text.empty()) {
    const absl::StatusOr<Rate> rate = ParseRate(text);
    if (!rate.ok()) return WithContext(rate.status(), "--min-rate");
    options.set_min_rate_bps(rate->bits_per_second());
  }
  return options;
}

}  // namespace

absl::StatusOr<MemberOptions> ReadMemberOptions(const Settings& settings) {
  MemberOptions options;
  options.scheduler = settings.Text("scheduler", options.scheduler);
  options.node = settings.Text("node");
  options.network = {settings.Text("listen"), settings.Text("advertise"),
                     settings.Text("interface")};
  BANYAN_ASSIGN_OR_RETURN(options.network.insecure, settings.Switch("insecure"));
  BANYAN_ASSIGN_OR_RETURN(options.rdma, ReadRdmaOptions(settings));
  BANYAN_ASSIGN_OR_RETURN(options.key, ReadClusterKey(settings));
  // RDMA is not encrypted, so with TLS it is used only when it is asked for.
  if (options.key.tls() && options.rdma.use != RdmaOptions::Use::kRequired &&
      options.rdma.devices.empty()) {
    options.rdma.use = RdmaOptions::Use::kNever;
  }
  BANYAN_ASSIGN_OR_RETURN(options.timeout, settings.Seconds("timeout", kDefaultTimeout));
  BANYAN_ASSIGN_OR_RETURN(options.io_threads,
                          settings.Count("io-threads", absl::StrCat(DefaultIoThreads())));
  if (options.io_threads > kMaxIoThreads)
    return Invalid("--io-threads must be at most ", kMaxIoThreads);
  return options;
}

absl::StatusOr<ClusterKey> ReadClusterKey(const Settings& settings) {
  BANYAN_ASSIGN_OR_RETURN(std::shared_ptr<const TlsFiles> tls, ReadTls(settings));
  BANYAN_ASSIGN_OR_RETURN(const bool insecure, settings.Switch("insecure"));
  return ClusterKey::Choose(settings.Text("token"), insecure, std::move(tls));
}

std::string ReadJobName(const Settings& settings) { return settings.Text("job", "default"); }

absl::StatusOr<proto::Registration> ReadWorkerRegistration(const Settings& settings) {
  if (settings.Text("rank").empty() || settings.Text("workers").empty())
    BANYAN_RETURN_IF_ERROR(CheckLauncher());
  BANYAN_ASSIGN_OR_RETURN(const uint32_t rank, settings.Count("rank"));
  BANYAN_ASSIGN_OR_RETURN(const uint32_t attempt, settings.Count("attempt", "0"));
  BANYAN_ASSIGN_OR_RETURN(const absl::Duration timeout,
                          settings.Seconds("timeout", kDefaultTimeout));
  proto::Registration registration;
  registration.set_job(ReadJobName(settings));
  registration.set_rank(rank);
  registration.set_attempt(attempt);
  // Ranks that are placed by hand may come from any number of launchers. Only the Python package
  // sets these two.
  if (settings.Text("workers") == FromLauncher("workers"))
    registration.set_launch(settings.Text("launch", LaunchIdentity()));
  BANYAN_ASSIGN_OR_RETURN(const bool resumes, settings.Switch("resume"));
  registration.set_inherits(resumes || !settings.Text("job").empty() ||
                            (attempt > 0 && MayChangeOnRestart(registration.launch())));
  registration.set_named(registration.job() != "default" &&
                         registration.job() != FromLauncher("job"));
  registration.set_timeout_ms(absl::ToInt64Milliseconds(timeout));
  BANYAN_ASSIGN_OR_RETURN(*registration.mutable_options(), ReadJobOptions(settings));
  BANYAN_RETURN_IF_ERROR(ValidateWorker(registration));
  return registration;
}

absl::StatusOr<proto::Registration> ReadSoleRegistration(const Settings& settings) {
  return ReadWorkerRegistration(settings.With("rank", "0")
                                    .With("workers", "1")
                                    .With("min-workers", "1")
                                    .With("quorum", settings.Text("quorum").empty() ? "" : "1"));
}

}  // namespace banyan
