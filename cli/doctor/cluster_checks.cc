#include "base/status.h"
#include "cli/doctor/checks.h"
#include "net/control/connect.h"

namespace banyan::doctor {
namespace {

Finding CheckToken(const net::ClusterKey& key, const absl::Status& session) {
  if (absl::IsUnauthenticated(session)) return {"token", kFault, std::string(session.message())};
  if (absl::IsPermissionDenied(session)) {
    return {"token", kFault,
            absl::StrCat(key.given() ? "the scheduler has another" : "the scheduler needs one",
                         "; set BANYAN_TOKEN to the same value on every host")};
  }
  if (!key.given()) {
    return {"token", kNote,
            "none, so Banyan stays on this host; for a cluster, set BANYAN_TOKEN on every host to "
            "one secret, such as the output of `openssl rand -hex 32`"};
  }
  if (!key.strong())
    return {"token", kNote, "too short to leave this host; it takes 16 characters or more"};
  if (!session.ok()) return {"token", kNote, "set, but no scheduler has checked it"};
  return {"token", kOk, "the scheduler holds the same"};
}

absl::StatusOr<net::ListenChoice> ChooseNetwork(const net::MemberOptions& options,
                                                const net::SchedulerSession& session,
                                                std::string& source) {
  BANYAN_ASSIGN_OR_RETURN(source, net::SourceAddressFor(session.scheduler_ip));
  const net::SchedulerRoute route{source, session.welcome.loopback_only(),
                                  session.welcome.has_rails()};
  BANYAN_ASSIGN_OR_RETURN(
      const std::optional<net::ListenChoice> choice,
      net::ChooseListen(options.network, options.key.strong(), net::LocalInterfaces(), route));
  return choice.value_or(net::ListenChoice());
}

}  // namespace

void CheckCluster(const net::MemberOptions& options, bool scheduler_named, bool has_rdma,
                  Findings& findings) {
  const net::ClusterKey& key = options.key;
  const absl::StatusOr<net::SchedulerSession> session =
      net::ConnectToScheduler(options.scheduler, key, options.timeout);
  const Finding token = CheckToken(key, session.status());
  std::string source;
  const absl::StatusOr<net::ListenChoice> route =
      session.ok() ? ChooseNetwork(options, *session, source) : session.status();
  if (route.ok()) {
    findings.push_back({"scheduler", kOk,
                        absl::StrCat(options.scheduler, " answers, by the route from ", source,
                                     "; a member here would take TCP at ", route->advertise.host)});
    if (!route->chosen_by.empty()) findings.push_back({"network", kOk, route->chosen_by});
    for (const std::string& warning : {route->ignored, has_rdma ? "" : route->faster}) {
      if (!warning.empty()) findings.push_back({"network", kWarning, warning});
    }
  } else if (token.verdict == kFault) {
    findings.push_back({"scheduler", kOk, options.scheduler + " answers"});
  } else if (session.ok() || !absl::IsUnavailable(route.status())) {
    findings.push_back({"scheduler", kFault, std::string(route.status().message())});
  } else if (scheduler_named) {
    findings.push_back({"scheduler", kFault,
                        absl::StrCat(route.status().message(),
                                     "; start it there with --listen, and open its port in "
                                     "firewalls")});
  } else {
    findings.push_back(
        {"scheduler", kNote, "none at " + options.scheduler + "; name yours with --scheduler"});
  }
  findings.push_back(token);
  if (route.ok()) CheckPaths(options, session->scheduler_ip, findings);
}

}  // namespace banyan::doctor
