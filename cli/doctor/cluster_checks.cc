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

absl::StatusOr<std::string> DescribeRoute(const net::MemberOptions& options,
                                          const net::ClusterKey& key,
                                          const net::SchedulerSession& session) {
  BANYAN_ASSIGN_OR_RETURN(const std::string source, net::SourceAddressFor(session.scheduler_ip));
  BANYAN_ASSIGN_OR_RETURN(
      const std::optional<net::ListenChoice> choice,
      net::ChooseListen(options.network, key.strong(), net::LocalInterfaces(),
                        net::SchedulerRoute{source, session.welcome.loopback_only()}));
  return absl::StrCat(options.scheduler, " answers, by the route from ", source,
                      "; a member here would take TCP at ",
                      choice.value_or(net::ListenChoice()).advertise.host);
}

}  // namespace

void CheckCluster(const net::MemberOptions& options, bool scheduler_named, Findings& findings) {
  const net::ClusterKey& key = options.key;
  const absl::StatusOr<net::SchedulerSession> session =
      net::ConnectToScheduler(options.scheduler, key, options.timeout);
  const Finding token = CheckToken(key, session.status());
  const absl::StatusOr<std::string> route =
      session.ok() ? DescribeRoute(options, key, *session) : session.status();
  if (route.ok()) {
    findings.push_back({"scheduler", kOk, *route});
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
}

}  // namespace banyan::doctor
