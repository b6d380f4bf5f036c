#include "feed/feed_member.h"

#include <utility>

#include <algorithm>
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
    status = OnSend(order.send());
  } else if (order.has_describe()) {
    Describe(order.describe());
  } else if (!order.has_share()) {
    status = OnOrder(order, now);
  } else if (const auto sender = senders_.find(JobId{order.share().leg()});
             sender != senders_.end()) {
    sender->second.SetShare(order.share().share());
  }
  if (!status.ok()) Finish(status, net::Dismissal(status));
}

// This scheduler knows nothing of the deliveries that the last one began.
void FeedMember::AskAgain() {
  admitted_ = false;
  sent_ = net::RecentDocuments::ToScheduler();
  received_ = net::RecentDocuments::FromScheduler();
  senders_.clear();
  engine().CloseAll(net::Closure::Done());
}

absl::Status FeedMember::Expect(JobId /*delivery*/, const proto::Version& /*version*/,
                                const net::Document& /*manifest*/) {
  return net::ProtocolError("the scheduler takes a publisher for a subscriber");
}

absl::Status FeedMember::OnCall(const proto::FeedOrder::Call& call) {
  if (call.has_manifest()) {
    BANYAN_ASSIGN_OR_RETURN(const net::Document manifest, Unpack(call.manifest()));
    return Expect(JobId{call.id()}, call.version(), manifest);
  }
  BANYAN_ASSIGN_OR_RETURN(const net::Document list, Unpack(call.wanted()));
  BANYAN_ASSIGN_OR_RETURN(const model::Regions wanted, model::DecodeRegions(list.body()));
  proto::FeedRequest request;
  request.mutable_present()->set_id(call.id());
  if (const ImagePtr image = Find(call.version().stamp()))
    request.mutable_present()->set_bytes(image->BytesOf(wanted));
  Request(std::move(request));
  return absl::OkStatus();
}

absl::Status FeedMember::OnSend(const proto::FeedOrder::Send& order) {
  BANYAN_ASSIGN_OR_RETURN(const net::Document list, Unpack(order.wanted()));
  BANYAN_ASSIGN_OR_RETURN(model::Regions wanted, model::DecodeRegions(list.body()));
  const JobId leg{order.leg()};
  ImagePtr image = Find(order.stamp());
  absl::Status status =
      image ? absl::OkStatus() : absl::NotFoundError("its source has a newer version");
  if (image) {
    senders_.try_emplace(leg, order, std::move(image), std::move(wanted),
                         TrailBetween(order.base(), order.stamp()), engine());
  }
  for (const std::string& opening : order.trees()) {
    if (status.ok()) status = engine().OpenRoot(opening);
  }
  if (!status.ok()) BreakOff(leg, status);
  return absl::OkStatus();
}

void FeedMember::Describe(uint64_t digest) {
  for (const auto& [stamp, image] : images_) {
    if (image->manifest().digest() != digest) continue;
    proto::FeedRequest request;
    Pack(image->manifest(), *request.mutable_manifest());
    return Request(std::move(request));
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

// Reports even a tree that a neighbour has closed in good order, since the scheduler may not know
// of that.
void FeedMember::OnTreeClosed(const net::TreeKey& tree, const net::Closure& closure) {
  senders_.erase(tree.transfer.job);
  if (outcome()) return;
  ReportBroken(tree, closure.done() ? "a member has dropped its trees" : closure.message);
}

void FeedMember::BreakOff(JobId leg, const absl::Status& cause) {
  senders_.erase(leg);
  if (std::erase_if(images_, [](const auto& entry) { return !entry.second->intact(); }) > 0)
    ReportHoldings();
  ReportBroken({{leg, net::Purpose::kDelivery}}, cause.message());
  engine().CloseJob(leg, net::Closure::Broken(std::string(cause.message())));
}

bool FeedMember::is_sending() const {
  return std::ranges::any_of(senders_, [](const auto& each) { return !each.second.exhausted(); });
}

absl::Time FeedMember::Advance(absl::Time now) {
  absl::Time wake = absl::InfiniteFuture();
  for (auto entry = senders_.begin(); entry != senders_.end();) {
    auto& [leg, sender] = *entry++;
    const absl::StatusOr<Sender::Progress> progress = sender.Advance(now);
    if (!progress.ok()) {
      BreakOff(leg, progress.status());
    } else if (*progress == Sender::Progress::kYielded) {
      wake = now + absl::Nanoseconds(1);
    } else if (*progress == Sender::Progress::kSent) {
      proto::FeedRequest request;
      request.set_sent(static_cast<uint64_t>(leg));
      Request(std::move(request));
    }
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
  }
  Complete(holdings);
  Request(std::move(request));
}

void FeedMember::Request(proto::FeedRequest request) const {
  proto::ClientMessage message;
  *message.mutable_feed() = std::move(request);
  if (admitted_) Send(std::move(message));
}

void FeedMember::Pack(const net::Document& document, proto::Document& out) {
  if (admitted_) sent_.Pack(document, out);
}

}  // namespace banyan::feed
