#include "scheduler/feed/committer.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "net/control/messages.h"

namespace banyan::scheduler {
namespace {

// A program's own numbers say more than the count of its calls, such as after one has timed out.
bool IsYetToCome(uint64_t number, const FeedPeer& publisher) {
  if (publisher.offer) return publisher.offer->has_number() && publisher.offer->number() == number;
  const proto::FeedRequest::Holdings& turns = publisher.said;
  return !turns.why_passed().empty() && turns.has_last_number() && number > turns.last_number();
}

}  // namespace

uint32_t RanksOf(const FeedPeer& publisher) { return publisher.peer->options.workers(); }

const std::string& LaunchOf(const FeedPeer& publisher) {
  const proto::Registration& registration = publisher.peer->registration;
  return registration.launch().empty() ? registration.process() : registration.launch();
}

// Stale offers would otherwise be joined with the other ranks' shares of the next version.
void Committer::DropStaleOffers(const FeedPeers& ranks) const {
  uint64_t veterans_turn = 0;
  for (const auto& member : ranks) {
    if (member->said.has_committed())
      veterans_turn = std::max(veterans_turn, member->said.next_turn());
  }
  const auto turn_of = [&](const auto& member) {
    if (!member->offer) return member->said.next_turn();
    // A new process in an old one's rank begins to count where the others are.
    const bool novice = !member->said.has_committed() && !member->offer->repeated();
    return std::max(member->offer->turn(), novice ? veterans_turn : 0);
  };
  const auto ahead = std::ranges::max(ranks, {}, turn_of);
  for (const auto& member : ranks) {
    const std::optional<proto::FeedRequest::Offer>& offer = member->offer;
    if (!offer || turn_of(member) >= turn_of(ahead) ||
        (offer->has_number() && IsYetToCome(offer->number(), *ahead)))
      continue;
    if (offer->repeated() && ahead->said.why_passed().empty()) {
      member->offer.reset();
      proto::FeedOrder order;
      order.set_lost(true);
      member->Tell(outlet_, std::move(order));
      continue;
    }
    Reject(*member,
           absl::AbortedError(absl::StrCat(
               "rank ", ahead->peer->rank(), " has given this version up",
               ahead->said.why_passed().empty() ? "" : ": ", Printable(ahead->said.why_passed()))));
  }
}

void Committer::Reject(FeedPeer& member, const absl::Status& cause) const {
  proto::FeedOrder order;
  net::ToProto(cause, *order.mutable_committed()->mutable_error());
  if (member.offer) order.mutable_committed()->set_turn(member.offer->turn());
  member.offer.reset();
  member.Tell(outlet_, std::move(order));
}

// Only the program's own numbers can show that a new process is at the same step as the others.
absl::Status Committer::CheckInStep(const FeedPeers& ranks) const {
  const auto is_veteran = [&](const auto& member) {
    const Rank rank = member->peer->rank();
    return member->said.has_committed() ||
           (rank < processes_.size() && processes_[rank] == member->peer->registration.process());
  };
  const auto veteran =
      std::ranges::find_if(ranks, [](const auto& member) { return member->said.has_committed(); });
  if (veteran == ranks.end()) return absl::OkStatus();
  for (const auto& member : ranks) {
    const std::optional<proto::FeedRequest::Offer>& offer = member->offer;
    if (is_veteran(member) || !offer || offer->repeated() || offer->has_number()) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("rank ", member->peer->rank(), " is a new process, while rank ",
                     (*veteran)->peer->rank(), " on ", (*veteran)->peer->node(),
                     " has published before; restart all ranks, or give each version a number"));
  }
  return absl::OkStatus();
}

absl::StatusOr<const VersionLayout*> Committer::LayOut(
    const FeedPeers& ranks, std::span<const proto::FeedRequest::Offer> offers) {
  std::vector<net::Document> shares;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    if (offers[rank].has_number() != offers.front().has_number() ||
        offers[rank].number() != offers.front().number())
      return Invalid("ranks 0 and ", rank, " give the version different numbers");
    shares.push_back(ranks[rank]->share);
  }
  if (!layout_ || !layout_->IsOf(shares)) {
    BANYAN_ASSIGN_OR_RETURN(layout_, VersionLayout::Of(shares));
  }
  BANYAN_RETURN_IF_ERROR(layout_->CheckAgreement(offers));
  return &*layout_;
}

void Committer::Commit(FeedPeers ranks, const proto::Version& latest) {
  net::IndexSet awaited = net::IndexSet::Range(0, RanksOf(*ranks.front()));
  std::erase_if(ranks, [](const auto& member) { return !member->offer; });
  if (ranks.empty()) return;
  for (const auto& member : ranks)
    awaited = awaited.Without(net::IndexSet::Of(member->peer->rank()));
  proto::FeedOrder order;
  if (!awaited.empty()) {
    order.set_awaited(awaited.Describe("rank"));
    for (const auto& member : ranks) member->Tell(outlet_, order);
    return;
  }

  const absl::Status in_step = CheckInStep(ranks);
  std::vector<proto::FeedRequest::Offer> offers;
  for (const auto& member : ranks)
    offers.push_back(
        std::exchange(member->offer, std::nullopt).value_or(proto::FeedRequest::Offer()));
  const absl::StatusOr<const VersionLayout*> layout =
      in_step.ok() ? LayOut(ranks, offers) : in_step;
  proto::FeedOrder::Committed& committed = *order.mutable_committed();
  net::ToProto(layout.status(), *committed.mutable_error());
  committed.set_turn(
      std::ranges::max_element(offers, {}, &proto::FeedRequest::Offer::turn)->turn());
  for (const auto& member : ranks) {
    member->said.set_next_turn(committed.turn() + 1);
    if (layout.ok()) member->said.set_has_committed(true);
  }
  if (layout.ok()) {
    processes_.clear();
    for (const auto& member : ranks) processes_.push_back(member->peer->registration.process());
    if (latest.stamp() > last_.stamp()) last_ = latest;
    const proto::FeedRequest::Offer& lead = offers.front();
    // The clock keeps the stamp above those of versions that only an absent subscriber knows of.
    last_.set_stamp(std::max(lead.clock_us(), last_.stamp() + 1));
    last_.set_number(lead.has_number() ? lead.number() : last_.number() + 1);
    last_.set_bytes((*layout)->bytes());
    last_.set_launch(LaunchOf(*ranks.front()));
    last_.set_manifest((*layout)->manifest().digest());
    last_.set_metadata(lead.metadata());
    *committed.mutable_version() = last_;
  }
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    proto::FeedOrder own = order;
    net::RecentDocuments& sent = ranks[rank]->sent;
    if (layout.ok() && rank == 0)
      sent.Pack((*layout)->manifest(), *own.mutable_committed()->mutable_manifest());
    if (layout.ok()) sent.Pack((*layout)->duty(rank), *own.mutable_committed()->mutable_duty());
    ranks[rank]->Tell(outlet_, std::move(own));
  }
}

}  // namespace banyan::scheduler
