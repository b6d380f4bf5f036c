#include "feed/publisher_member.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "net/control/messages.h"

namespace banyan::feed {
namespace {

constexpr size_t kMaxVersionsHeld = 8;

}  // namespace

PublisherMember::PublisherMember(net::MemberContext context, proto::Registration registration,
                                 Completion joined)
    : FeedMember(std::move(context), std::move(registration), proto::ROLE_PUBLISHER),
      joined_(std::move(joined)) {}

void PublisherMember::Offer(proto::FeedRequest::Offer offer, net::Document share,
                            OnCommitted done) {
  offer_ = std::move(offer);
  offer_.set_turn(turn_);
  share_ = std::move(share);
  committed_ = std::move(done);
  awaited_ranks_ = "the scheduler";
  moved_at_.reset();
  outcome() ? OnFinished() : SendOffer();
}

void PublisherMember::SendOffer() {
  withdrawn_ = false;
  proto::FeedRequest request;
  *request.mutable_offer() = offer_;
  Pack(share_, *request.mutable_offer()->mutable_share());
  Request(std::move(request));
}

void PublisherMember::Pass(std::string_view why, std::optional<uint64_t> number) {
  ++turn_;
  why_passed_ = why;
  last_given_ = number;
  ReportHoldings();
}

void PublisherMember::Complete(proto::FeedRequest::Holdings& holdings) const {
  holdings.set_next_turn(turn_);
  holdings.set_has_committed(has_committed_);
  holdings.set_why_passed(why_passed_);
  if (last_given_) holdings.set_last_number(*last_given_);
}

void PublisherMember::AwaitSubscribers(std::optional<uint32_t> replicas, Completion done) {
  replicas_ = replicas;
  reached_ = std::move(done);
  moved_at_.reset();
  if (outcome()) OnFinished();
}

void PublisherMember::Hold(ImagePtr image) {
  last_stamp_ = image->version().stamp();
  history_.Add(image);
  images()[last_stamp_] = std::move(image);
  // While the scheduler is away or another rank fails to hold its parts, nothing else drops any.
  if (images().size() > kMaxVersionsHeld) images().erase(images().begin());
  ReportHoldings();
}

void PublisherMember::OnAdmitted() {
  if (joined_) std::exchange(joined_, nullptr)(absl::OkStatus());
  if (!committed_) return;
  offer_.set_repeated(true);
  SendOffer();
}

void PublisherMember::OnReach(const proto::FeedOrder::Reach& reach) {
  reach_ = reach;
  if (reach.everywhere()) delivered_ = reach.stamp();
  const auto is_spent = [&](const auto& image) {
    return image.first < std::min(reach.stamp(), last_stamp_) &&
           std::ranges::count(reach.keep(), image.first) == 0;
  };
  if (std::erase_if(images(), is_spent) > 0) ReportHoldings();
}

absl::Status PublisherMember::OnOrder(const proto::FeedOrder& order, absl::Time /*now*/) {
  if (order.has_reach()) OnReach(order.reach());
  if (order.has_awaited()) awaited_ranks_ = order.awaited();
  const proto::FeedOrder::Committed& committed = order.committed();
  Commitment commitment{committed.version()};
  if (committed.has_manifest()) {
    BANYAN_ASSIGN_OR_RETURN(commitment.manifest, Unpack(committed.manifest()));
  }
  if (committed.has_duty()) {
    BANYAN_ASSIGN_OR_RETURN(commitment.duty, Unpack(committed.duty()));
  }
  if (!committed_ || (!order.has_committed() && !order.lost())) return absl::OkStatus();
  turn_ = std::max(turn_, committed.turn());
  if (const absl::Status error = net::FromProto(committed.error()); !error.ok()) {
    Answer(absl::IsDeadlineExceeded(error) ? LateOffer() : error);
    return absl::OkStatus();
  }
  last_is_lost_ = order.lost();
  if (last_is_lost_)
    commitment.version.set_number(offer_.has_number() ? offer_.number() : last_number_ + 1);
  last_number_ = commitment.version.number();
  Answer(std::move(commitment));
  return absl::OkStatus();
}

void PublisherMember::Answer(absl::StatusOr<Commitment> answer) {
  has_committed_ |= answer.ok();
  Pass(answer.status().message(),
       offer_.has_number() ? std::optional(offer_.number()) : std::nullopt);
  std::exchange(committed_, nullptr)(std::move(answer));
}

absl::Time PublisherMember::Advance(absl::Time now) {
  absl::Time wake = FeedMember::Advance(now);
  // Senders compare the bands that they come to, and this does the rest in the time between.
  if (!is_sending() && !history_.finished()) {
    if (std::exchange(compared_at_, now) != now) history_.Advance();
    wake = now + absl::Nanoseconds(1);
  }
  if (reached_ && last_is_lost_) {
    std::exchange(reached_, nullptr)(
        absl::UnavailableError("the last version was lost with the scheduler; publish it again"));
  }
  if (reached_ && last_stamp_ > 0 && !images().contains(last_stamp_)) {
    std::exchange(reached_,
                  nullptr)(absl::DataLossError("the file was changed while it was being sent"));
  }
  if (reached_ && Reached()) std::exchange(reached_, nullptr)(absl::OkStatus());
  if (!reached_ && !committed_) return wake;
  const uint64_t sent = engine().counters().sent_tensor_bytes;
  if (std::exchange(sent_bytes_, sent) != sent && reached_) moved_at_.reset();
  moved_at_ = moved_at_.value_or(now);
  if (now < *moved_at_ + timeout()) return std::min(wake, *moved_at_ + timeout());
  if (reached_) {
    std::string why =
        replicas_ ? absl::StrCat(reach_.replicas(), " of ", *replicas_, " subscribers have it")
                  : "";
    absl::StrAppend(&why, why.empty() || reach_.behind().empty() ? "" : "; ", reach_.behind());
    std::exchange(reached_, nullptr)(
        Late("has not been delivered", why.empty() ? "it has no subscriber" : why));
  } else if (scheduler_error()) {
    Answer(LateOffer());
  } else if (!std::exchange(withdrawn_, true)) {
    // The scheduler may be committing the offer just now, so only the scheduler can answer.
    proto::FeedRequest request;
    request.set_withdraw(true);
    Request(std::move(request));
  }
  return wake;
}

bool PublisherMember::Reached() const {
  if (last_stamp_ == 0) return true;
  // The version's subscribers may have taken it and gone.
  if (!replicas_ && delivered_ >= last_stamp_ && reach_.behind().empty()) return true;
  return reach_.stamp() >= last_stamp_ &&
         (replicas_ ? reach_.replicas() >= *replicas_ : reach_.everywhere());
}

absl::Status PublisherMember::LateOffer() const {
  return Late("has not been committed", "it waits for " + awaited_ranks_);
}

absl::Status PublisherMember::Late(std::string_view what, std::string_view why) const {
  const std::optional<absl::Status>& away = scheduler_error();
  return absl::DeadlineExceededError(absl::StrCat("after ", absl::FormatDuration(timeout()),
                                                  " the version ", what, ": ",
                                                  away ? away->message() : why));
}

void PublisherMember::OnFinished() {
  absl::Status error = outcome().value_or(absl::OkStatus());
  error.Update(absl::CancelledError("the publisher has been closed"));
  if (joined_) std::exchange(joined_, nullptr)(error);
  if (committed_) std::exchange(committed_, nullptr)(error);
  if (reached_) std::exchange(reached_, nullptr)(error);
}

}  // namespace banyan::feed
