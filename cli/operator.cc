#include "cli/operator.h"

#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/system.h"
#include "base/text.h"
#include "cli/status_view.h"
#include "net/control/connect.h"
#include "net/control/messages.h"
#include "worker/join_options.h"

namespace banyan::cli {
namespace {

// The workers' own waits end a move that is stuck long before.
constexpr absl::Duration kTimeToMove = absl::Hours(1);
// Bursts wait for pauses between rounds.
constexpr absl::Duration kTimeToProbe = absl::Minutes(5);

absl::StatusOr<proto::SchedulerMessage> Ask(const OperatorFlags& flags,
                                            proto::ClientMessage request,
                                            absl::Duration time_to_act = absl::ZeroDuration()) {
  if (!(flags.timeout_seconds > 0 && flags.timeout_seconds <= 86400)) {
    return Invalid("--timeout must lie between 0 and 86400 seconds");
  }
  BANYAN_ASSIGN_OR_RETURN(const net::ClusterKey key, worker::ReadClusterKey(worker::Settings()));
  BANYAN_ASSIGN_OR_RETURN(
      proto::SchedulerMessage answer,
      net::AskScheduler(flags.scheduler, key, absl::Seconds(flags.timeout_seconds),
                        std::move(request), time_to_act));
  BANYAN_RETURN_IF_ERROR(net::FromProto(answer.outcome()));
  return answer;
}

absl::Status Order(const OperatorFlags& flags, proto::ClientMessage request,
                   const std::string& done) {
  BANYAN_RETURN_IF_ERROR(Ask(flags, std::move(request)).status());
  PrintLine(done + "; running jobs follow from their next round.");
  return absl::OkStatus();
}

}  // namespace

absl::Status RunStatus(const OperatorFlags& flags, bool json) {
  proto::ClientMessage request;
  request.mutable_get_status();
  BANYAN_ASSIGN_OR_RETURN(const proto::SchedulerMessage answer, Ask(flags, std::move(request)));
  PrintLine(json ? StatusAsJson(answer.status()) : StatusAsText(answer.status()));
  return absl::OkStatus();
}

absl::Status RunSetLink(const OperatorFlags& flags, const std::string& a, const std::string& b,
                        const std::string& state) {
  proto::ClientMessage request;
  request.mutable_set_link()->set_a(a);
  request.mutable_set_link()->set_b(b);
  request.mutable_set_link()->set_state(state);
  return Order(flags, std::move(request),
               absl::StrCat("The link between ", a, " and ", b, " is ", state));
}

absl::Status RunReshard(const OperatorFlags& flags, const ReshardFlags& wish) {
  if (wish.shards == 0 && wish.drain.empty())
    return Invalid("give --to with 1 or more shards, --drain NODE, or both");
  proto::ClientMessage request;
  request.mutable_reshard()->set_job(wish.job);
  request.mutable_reshard()->set_shards(wish.shards);
  request.mutable_reshard()->set_drain(wish.drain);
  BANYAN_RETURN_IF_ERROR(Ask(flags, std::move(request), kTimeToMove).status());
  PrintLine(absl::StrCat("Job ", Quoted(wish.job), " goes on",
                         wish.shards > 0 ? " with " + Counted(wish.shards, "shard") : "",
                         wish.drain.empty() ? "" : ", off " + Quoted(wish.drain), "."));
  return absl::OkStatus();
}

absl::Status RunDiscover(const OperatorFlags& flags) {
  proto::ClientMessage request;
  request.mutable_discover();
  BANYAN_ASSIGN_OR_RETURN(const proto::SchedulerMessage answer,
                          Ask(flags, std::move(request), kTimeToProbe));
  PrintLine(std::string(absl::StripSuffix(answer.topology(), "\n")));
  return absl::OkStatus();
}

absl::Status RunReload(const OperatorFlags& flags) {
  proto::ClientMessage request;
  request.mutable_reload();
  return Order(flags, std::move(request), "The topology is reloaded");
}

}  // namespace banyan::cli
