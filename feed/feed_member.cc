#include "feed/feed_member.h"

#include <utility>

#include "base/status.h"
#include "net/control/job_options.h"

namespace banyan::feed {

FeedMember::FeedMember(net::MemberContext context, proto::Registration registration,
                       proto::Role role)
    : net::Member(std::move(context)),
      net::TransferClient(engine(), net::Purpose::kDelivery),
      parts_(net::JobOptions::Of(registration.options()).workers()) {
  registration.set_role(role);
  Register(std::move(registration));
}

void FeedMember::Stop() {
  Finish(absl::OkStatus(), net::Closure::Broken(absl::StrCat("a member on ", node(), " left")));
}

void FeedMember::OnMessage(const proto::SchedulerMessage& message, absl::Time now) {
  const proto::FeedOrder& order = message.feed();
  absl::Status status;
  if (message.has_assembled()) {
    admitted_ = true;
    ReportHoldings();
    OnAdmitted();
  } else if (message.has_ended()) {
    senders_.erase(JobId{message.ended().job()});
    engine().CloseJob(JobId{message.ended().job()}, net::Closure::Done());
  } else if (order.has_call()) {
    status = OnCall(order.call());
  } else if (order.has_send()) {
    OnSend(order.send());
  } else if (!order.has_share()) {
    status = OnOrder(order, now);
  } else if (const auto sender = senders_.find(JobId{order.share().delivery()});
             sender != senders_.end()) {
    sender->second.SetShare(order.share().share());
  }
  if (!status.ok()) Finish(status, net::Dismissal(status));
}

// This scheduler knows nothing of the deliveries that the last one began.
void FeedMember::AskAgain() {
  admitted_ = false;
  senders_.clear();
  engine().CloseAll(net::Closure::Done());
}

absl::StatusOr<net::ByteRanges> FeedMember::Expect(JobId /*delivery*/,
                                                   const proto::Version& /*version*/) {
  return net::ProtocolError("the scheduler takes a publisher for a subscriber");
}

absl::Status FeedMember::OnCall(const proto::FeedOrder::Call& call) {
  proto::FeedRequest request;
  proto::FeedRequest::Present& present = *request.mutable_present();
  present.set_delivery(call.delivery());
  if (call.receives()) {
    BANYAN_ASSIGN_OR_RETURN(const net::ByteRanges lacking,
                            Expect(JobId{call.delivery()}, call.version()));
    for (const uint64_t end : lacking.Listed()) present.add_lacking(end);
  }
  Request(std::move(request));
  return absl::OkStatus();
}

void FeedMember::OnSend(const proto::FeedOrder::Send& order) {
  const JobId delivery{order.delivery()};
  ImagePtr image = Find(order.stamp());
  if (!image) return BreakOff(delivery, absl::NotFoundError("its source has a newer version"));
  senders_.try_emplace(delivery, order, std::move(image), Find(order.base()), engine());
  for (const std::string& opening : order.trees()) {
    if (const absl::Status status = engine().OpenRoot(opening); !status.ok())
      return BreakOff(delivery, status);
  }
}

ImagePtr FeedMember::Find(uint64_t stamp) const {
  const auto found = images_.find(stamp);
  return found == images_.end() ? nullptr : found->second;
}

std::optional<net::Closure> FeedMember::OnTreeOpened(const net::TreePart& part) {
  const auto sender = senders_.find(part.key.transfer.job);
  if (outcome() || sender == senders_.end() || !part.is_root())
    return net::Closure::Broken("it does not expect that delivery");
  sender->second.OnTreeOpened(part.key);
  return std::nullopt;
}

// It reports even a tree that a neighbour has closed in good order, since the scheduler may not
// know of that.
void FeedMember::OnTreeClosed(const net::TreeKey& tree, const net::Closure& closure) {
  senders_.erase(tree.transfer.job);
  if (outcome()) return;
  ReportBroken(tree, closure.done() ? "a member has dropped its trees" : closure.message);
}

void FeedMember::BreakOff(JobId delivery, const absl::Status& cause) {
  senders_.erase(delivery);
  if (std::erase_if(images_, [](const auto& entry) { return !entry.second->intact(); }) > 0)
    ReportHoldings();
  ReportBroken({{delivery, net::Purpose::kDelivery}}, cause.message());
  engine().CloseJob(delivery, net::Closure::Broken(std::string(cause.message())));
}

absl::Time FeedMember::Advance(absl::Time now) {
  absl::Time wake = absl::InfiniteFuture();
  for (auto entry = senders_.begin(); entry != senders_.end();) {
    auto& [delivery, sender] = *entry++;
    const absl::StatusOr<bool> more = sender.Advance(now);
    if (!more.ok()) BreakOff(delivery, more.status());
    if (more.value_or(false)) wake = now + absl::Nanoseconds(1);
  }
  return wake;
}

void FeedMember::ReportHoldings() {
  proto::FeedRequest request;
  proto::FeedRequest::Holdings& holdings = *request.mutable_holdings();
  for (const auto& [stamp, image] : images_) {
    proto::Holding& holding = *holdings.add_all();
    *holding.mutable_version() = image->version();
    holding.set_parts(parts_);
    holding.set_bytes(image->ranges().bytes());
  }
  Complete(holdings);
  Request(std::move(request));
}

void FeedMember::Request(proto::FeedRequest request) const {
  proto::ClientMessage message;
  *message.mutable_feed() = std::move(request);
  if (admitted_) Send(std::move(message));
}

}  // namespace banyan::feed
