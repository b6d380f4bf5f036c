#include "worker/join_options.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/system.h"
#include "base/text.h"
#include "base/units.h"
#include "net/control/registration.h"
#include "net/wire/dial_target.h"
#include "worker/launcher.h"

namespace banyan::worker {
namespace {

uint32_t DefaultIoThreads() { return std::min(UsableCores() / 4, 4); }

absl::StatusOr<std::shared_ptr<const net::TlsFiles>> ReadTls(const Settings& settings) {
  return net::TlsFiles::Read(settings.Text("tls-ca"), settings.Text("tls-cert"),
                             settings.Text("tls-key"));
}

absl::StatusOr<net::RdmaOptions> ReadRdmaOptions(const Settings& settings) {
  // Relays and servers have this one of a job's options too.
  BANYAN_ASSIGN_OR_RETURN(const net::JobOptions job,
                          net::JobOptions::Parse([&](std::string_view name) {
                            return name == "transport" ? settings.Text(name)
                                                       : std::string(name == "workers" ? "1" : "");
                          }));
  const net::TransportChoice transport = job.transport();
  net::RdmaOptions options;
  const std::string devices = settings.Text("rdma-devices");
  if (transport == net::TransportChoice::kRdma) {
    if (devices == "none") return Invalid("--transport rdma cannot go with --rdma-devices none");
    options.use = net::RdmaOptions::Use::kRequired;
  } else if (transport == net::TransportChoice::kTcp || devices == "none") {
    options.use = net::RdmaOptions::Use::kNever;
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

}  // namespace

absl::StatusOr<net::MemberOptions> ReadMemberOptions(const Settings& settings) {
  net::MemberOptions options;
  options.scheduler = settings.Text("scheduler", options.scheduler);
  options.node = settings.Text("node");
  options.network = {settings.Text("listen"), settings.Text("advertise"),
                     settings.Text("interface")};
  options.network.site = net::SiteNetwork::FromEnvironment();
  BANYAN_ASSIGN_OR_RETURN(options.network.insecure, settings.Switch("insecure"));
  BANYAN_ASSIGN_OR_RETURN(options.rdma, ReadRdmaOptions(settings));
  BANYAN_ASSIGN_OR_RETURN(options.key, ReadClusterKey(settings));
  // RDMA is not encrypted, so with TLS it is used only when it is asked for.
  if (options.key.tls() && options.rdma.use != net::RdmaOptions::Use::kRequired &&
      options.rdma.devices.empty()) {
    options.rdma.use = net::RdmaOptions::Use::kNever;
  }
  BANYAN_ASSIGN_OR_RETURN(options.timeout, settings.Seconds("timeout", net::kDefaultTimeout));
  BANYAN_ASSIGN_OR_RETURN(const uint32_t threads,
                          settings.Count("io-threads", absl::StrCat(DefaultIoThreads())));
  if (threads > net::kMaxEngines) return Invalid("--io-threads must be at most ", net::kMaxEngines);
  options.engines = std::max(threads, 1U);
  return options;
}

absl::StatusOr<net::ClusterKey> ReadClusterKey(const Settings& settings) {
  BANYAN_ASSIGN_OR_RETURN(std::shared_ptr<const net::TlsFiles> tls, ReadTls(settings));
  BANYAN_ASSIGN_OR_RETURN(const bool insecure, settings.Switch("insecure"));
  return net::ClusterKey::Choose(settings.Text("token"), insecure, std::move(tls));
}

std::string ReadJobName(const Settings& settings) { return settings.Text("job", "default"); }

absl::StatusOr<proto::Registration> ReadWorkerRegistration(const Settings& settings) {
  if (settings.Text("rank").empty() || settings.Text("workers").empty())
    BANYAN_RETURN_IF_ERROR(CheckLauncher());
  BANYAN_ASSIGN_OR_RETURN(const uint32_t rank, settings.Count("rank"));
  BANYAN_ASSIGN_OR_RETURN(const uint32_t attempt, settings.Count("attempt", "0"));
  BANYAN_ASSIGN_OR_RETURN(const absl::Duration timeout,
                          settings.Seconds("timeout", net::kDefaultTimeout));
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
  BANYAN_ASSIGN_OR_RETURN(
      const net::JobOptions options,
      net::JobOptions::Parse([&](std::string_view name) { return settings.Text(name); }));
  *registration.mutable_options() = options.ToProto();
  BANYAN_RETURN_IF_ERROR(net::ValidateWorker(registration).status());
  return registration;
}

absl::StatusOr<proto::Registration> ReadSoleRegistration(const Settings& settings) {
  return ReadWorkerRegistration(settings.With("rank", "0")
                                    .With("workers", "1")
                                    .With("min-workers", "1")
                                    .With("quorum", settings.Text("quorum").empty() ? "" : "1"));
}

}  // namespace banyan::worker
