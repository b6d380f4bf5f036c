#include "cli/feed_keeper.h"

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "feed/subscriber_member.h"
#include "net/member/member_runtime.h"
#include "worker/join_options.h"

namespace banyan::cli {

void FeedKeeper::Start() {
  if (running_.exchange(true)) return;
  thread_ = std::jthread([this](const std::stop_token& stop) {
    if (const absl::Status status = Keep(stop); !status.ok() && !stop.stop_requested())
      Log(absl::StrCat("warning: the feed: ", status.message()));
    running_ = false;
  });
}

absl::Status FeedKeeper::Keep(const std::stop_token& stop) const {
  BANYAN_ASSIGN_OR_RETURN(proto::Registration registration,
                          worker::ReadSoleRegistration(worker::Settings()));
  registration.set_standby(true);
  BANYAN_ASSIGN_OR_RETURN(const auto runtime, net::MemberRuntime::Connect(options_, stop));
  feed::SubscriberMember subscriber(runtime->context(), registration, feed::Stage(),
                                    [](const feed::Copy& /*copy*/, uint64_t /*received*/) {});
  return runtime->Run(subscriber, stop);
}

}  // namespace banyan::cli
