#include "scheduler/feed/feed.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_join.h"
#include "base/random.h"
#include "base/status.h"
#include "base/text.h"
#include "net/control/messages.h"
#include "net/wire/frame.h"
#include "net/wire/tree_part.h"
#include "scheduler/job/job.h"

namespace banyan::scheduler {
namespace {

constexpr int kMaxHoldings = 16;
constexpr size_t kMaxCasualties = 1024;
constexpr absl::Duration kCasualtiesKept = absl::Minutes(10);
constexpr size_t kMaxNamed = 8;
constexpr double kMaxSlowness = 64;
constexpr double kSlownessFades = 0.95;

// The id differs from those of jobs and of other schedulers' deliveries, since sessions' ids do.
JobId DeliveryId(MemberId member, uint64_t count) {
  return JobId{RandomBits(static_cast<uint64_t>(member), count)};
}

bool AreRivals(const proto::Registration& first, const proto::Registration& second) {
  return first.rank() == second.rank() ||
         net::JobOptions::Of(first.options()).workers() !=
             net::JobOptions::Of(second.options()).workers() ||
         (!first.launch().empty() && !second.launch().empty() && first.launch() != second.launch());
}

}  // namespace

absl::Status Feed::Add(const PeerPtr& peer) {
  if (members_.size() >= net::kMaxWorkers)
    return LimitReached(net::kMaxWorkers, "members in a feed");
  auto member = std::make_shared<FeedPeer>(peer);
  if (!member->subscribes()) {
    if (RanksOf(*member) > net::kMaxShards)
      return Invalid("a publisher may have at most ", net::kMaxShards, " ranks");
    if (const PeerPtr other = RivalOf(peer->registration)) {
      return absl::AlreadyExistsError(
          absl::StrCat("feed ", Quoted(name_), " has a publisher already: rank ", other->rank(),
                       " of ", other->options.workers(), " on ", other->node()));
    }
    told_reach_.clear();
  }
  members_[peer->id] = std::move(member);
  return absl::OkStatus();
}

absl::Status Feed::OnRequest(const Peer& from, const proto::FeedRequest& request, absl::Time now) {
  const auto found = members_.find(from.id);
  if (found == members_.end()) return absl::OkStatus();
  FeedPeer& member = *found->second;
  if (request.has_holdings()) return OnHoldings(member, request.holdings());
  if (request.has_present()) return OnPresent(member, request.present());
  if (request.has_offer() && !member.subscribes()) return OnOffer(member, request.offer());
  if (request.has_manifest()) {
    BANYAN_ASSIGN_OR_RETURN(manifest_, member.received.Unpack(request.manifest()));
  } else if (request.needs_whole()) {
    member.useless_base = member.newest_stamp();
  } else if (Delivery* delivery =
                 request.has_sent() ? FindDelivery(JobId{request.sent()}) : nullptr) {
    delivery->OnSent(JobId{request.sent()}, now);
  } else if (request.withdraw() && member.offer) {
    committer_.Reject(member, absl::DeadlineExceededError("it was withdrawn"));
  } else if (request.has_failure() && casualties_.size() < kMaxCasualties) {
    casualties_[from.node()] = {Printable(request.failure().substr(0, 500)), from.heard_at};
  }
  return absl::OkStatus();
}

absl::Status Feed::OnOffer(FeedPeer& member, const proto::FeedRequest::Offer& offer) {
  if (offer.metadata().size() > net::kMaxMetadataBytes)
    return net::ProtocolError("a version has too much metadata");
  BANYAN_ASSIGN_OR_RETURN(member.share, member.received.Unpack(offer.share()));
  member.offer.emplace(offer).clear_share();
  proto::Version latest;
  for (const auto& [id, each] : members_) {
    if (each->newest_stamp() > latest.stamp()) latest = each->holdings.back().version();
  }
  committer_.DropStaleOffers(Publishers());
  committer_.Commit(Publishers(), latest);
  return absl::OkStatus();
}

absl::Status Feed::OnPresent(FeedPeer& member, const proto::FeedRequest::Present& present) {
  net::Document lacking;
  if (present.has_lacking()) {
    BANYAN_ASSIGN_OR_RETURN(lacking, member.received.Unpack(present.lacking()));
    member.selected = {member.called_for, present.selection()};
  }
  if (!member.introduced || member.answers()) return absl::OkStatus();
  --member.open_calls;
  Delivery* const delivery = FindDelivery(JobId{present.id()});
  const bool in_time = delivery != nullptr && delivery->OnPresent(member, present, lacking);
  member.slowness = in_time ? member.slowness * kSlownessFades : 2 * member.slowness;
  member.slowness = std::clamp(member.slowness, 1.0, kMaxSlowness);
  return absl::OkStatus();
}

absl::Status Feed::OnHoldings(FeedPeer& member, const proto::FeedRequest::Holdings& holdings) {
  if (holdings.all_size() > kMaxHoldings) return net::ProtocolError("it holds too many versions");
  if (!std::exchange(member.introduced, true)) --member.open_calls;
  member.said = holdings;
  member.said.clear_all();
  member.said.set_why_passed(holdings.why_passed().substr(0, 500));
  member.holdings.assign(holdings.all().begin(), holdings.all().end());
  std::ranges::sort(member.holdings, {}, [](const auto& each) { return each.version().stamp(); });
  if (!member.subscribes()) committer_.DropStaleOffers(Publishers());
  return absl::OkStatus();
}

FeedPeers Feed::Publishers() const {
  FeedPeers publishers;
  for (const auto& [id, member] : members_) {
    if (!member->subscribes()) publishers.push_back(member);
  }
  std::ranges::sort(publishers, {}, [](const auto& member) { return member->peer->rank(); });
  return publishers;
}

PeerPtr Feed::RivalOf(const proto::Registration& publisher) const {
  for (const auto& member : Publishers()) {
    if (AreRivals(member->peer->registration, publisher)) return member->peer;
  }
  return nullptr;
}

FeedPeers Feed::PartsOf(uint64_t stamp) const {
  FeedPeers ranks = Publishers();
  for (const auto& member : ranks) {
    const proto::Holding* holding = member->Find(stamp);
    if (holding == nullptr || holding->parts() != ranks.size()) return {};
  }
  return ranks;
}

std::optional<proto::Version> Feed::Newest() const {
  proto::Version newest;
  const auto consider = [&](const proto::Holding& holding) {
    if (holding.version().stamp() > newest.stamp()) newest = holding.version();
  };
  for (const auto& [id, member] : members_) {
    if (member->subscribes() ? member->unconfirmed() : member->peer->rank() != 0) continue;
    for (const proto::Holding& holding : member->holdings) {
      if (holding.only_looks()) continue;
      if (member->subscribes() || !PartsOf(holding.version().stamp()).empty()) consider(holding);
    }
  }
  return newest.stamp() > 0 ? std::optional(newest) : std::nullopt;
}

absl::Time Feed::Advance(absl::Time now) {
  WithdrawSucceeded();
  const std::optional<proto::Version> newest = Newest();
  if (newest) Confirm(*newest);
  absl::erase_if(casualties_,
                 [&](const auto& each) { return now - each.second.at > kCasualtiesKept; });
  absl::Time wake = newest ? FindManifest(*newest, now) : absl::InfiniteFuture();
  const bool described = newest && manifest_.digest() == newest->manifest();
  // The kinds come twice, since a delivery that ends may leave its subscribers to another kind.
  for (const Kind kind :
       {kChanges, kOldestChanges, kWhole, kAlone, kChanges, kOldestChanges, kWhole})
    wake = std::min(wake, AdvanceSlot(kind, described ? newest : std::nullopt, now));
  for (const auto& [id, member] : members_) {
    if (member->alone_from > now) wake = std::min(wake, member->alone_from.value_or(wake));
  }
  proto::FeedOrder order;
  proto::FeedOrder::Reach& reach = *order.mutable_reach() = Reach(newest);
  for (const Slot& slot : slots_) {
    const uint64_t stamp = slot.delivery ? slot.delivery->terms().version.stamp() : reach.stamp();
    if (stamp != reach.stamp()) reach.add_keep(stamp);
  }
  if (std::string told = order.SerializeAsString(); told != told_reach_) {
    told_reach_ = std::move(told);
    for (const auto& publisher : Publishers()) publisher->Tell(cluster_.outlet, order);
  }
  return wake;
}

// A restarted scheduler asks one holder after another, until one answers.
absl::Time Feed::FindManifest(const proto::Version& newest, absl::Time now) {
  const net::Document* const committed = committer_.manifest();
  if (committed != nullptr && committed->digest() == newest.manifest()) manifest_ = *committed;
  if (manifest_.digest() == newest.manifest()) return absl::InfiniteFuture();
  if (now < ask_again_at_) return ask_again_at_;
  FeedPeers holders;
  for (const auto& [id, member] : members_) {
    if (member->Find(newest.stamp()) != nullptr &&
        (member->subscribes() || member->peer->rank() == 0))
      holders.push_back(member);
  }
  proto::FeedOrder order;
  order.set_describe(newest.manifest());
  holders[asked_++ % holders.size()]->Tell(cluster_.outlet, std::move(order));
  return ask_again_at_ = now + cluster_.peer_timeout() / 10;
}

absl::Time Feed::AdvanceSlot(Kind kind, const std::optional<proto::Version>& newest,
                             absl::Time now) {
  Slot& slot = slots_[kind];
  if (slot.delivery) {
    const std::optional<absl::Time> wake = slot.delivery->Advance(now);
    const std::string& reason = slot.delivery->wait_reason();
    if (!reason.empty() && std::exchange(wait_reason_, reason) != reason)
      cluster_.Log(absl::StrCat("feed ", Quoted(name_), ": ", reason));
    if (wake) return *wake;
    if (reason.empty()) wait_reason_.clear();
    slot.failures = reason.empty() ? 0 : std::min(slot.failures + 1, 8);
    if (slot.failures > 2) slot.free_at = now + absl::Milliseconds(5 << slot.failures);
    slot.delivery.reset();
  }
  if (!newest) return absl::InfiniteFuture();
  if (now < slot.free_at) return slot.free_at;
  Delivery::Terms terms = Choose(kind, *newest, now);
  if (terms.sinks.empty()) return absl::InfiniteFuture();
  terms.id = DeliveryId(terms.sinks.front()->peer->id, ++deliveries_);
  slot.delivery = std::make_unique<Delivery>(cluster_, slot.finder, std::move(terms), now);
  return slot.delivery->Advance(now).value_or(now + absl::Milliseconds(1));
}

Delivery::Terms Feed::Choose(Kind kind, const proto::Version& version, absl::Time now) const {
  Delivery::Terms terms{
      .feed = name_, .version = version, .manifest = manifest_, .ranks = PartsOf(version.stamp())};
  // Another delivery may be calling the ranks just now. They count as absent only if they fail it.
  if (!std::ranges::all_of(terms.ranks, &FeedPeer::answers)) {
    if (std::ranges::any_of(slots_, [](const Slot& slot) {
          return slot.delivery && slot.delivery->calls_sources();
        }))
      return terms;
    terms.ranks.clear();
  }
  FeedPeers waiting;
  for (const auto& [id, member] : members_) {
    if (!member->subscribes() || !member->answers()) continue;
    if (member->newest_stamp() == version.stamp()) {
      if (!member->alone_from) terms.holders.push_back(member);
    } else if (!member->receiving && member->alone_from.has_value() == (kind == kAlone) &&
               member->alone_from <= now) {
      waiting.push_back(member);
    }
  }
  std::erase_if(waiting, [&](const FeedPeerPtr& member) {
    const auto may_serve = [&](const FeedPeerPtr& holder) {
      return member->selected.manifest != version.manifest() ||
             holder->Serves(member->selected.selection);
    };
    return terms.ranks.empty() && std::ranges::none_of(terms.holders, may_serve);
  });
  if (waiting.empty()) return terms;
  if (kind == kAlone) waiting = {std::ranges::min(waiting, {}, &FeedPeer::alone_from)};
  if (kind != kWhole) terms.base = std::ranges::max(waiting, {}, &FeedPeer::base)->base();
  for (const FeedPeerPtr& member : waiting) {
    if (kind == kOldestChanges && member->base() != 0)
      terms.base = std::min(terms.base, member->base());
  }
  if (terms.base == 0 && kind != kWhole && kind != kAlone) return terms;
  std::erase_if(waiting, [&](const FeedPeerPtr& member) { return member->base() != terms.base; });
  terms.sinks = std::move(waiting);
  if (!terms.holders.empty())
    std::ranges::rotate(terms.holders, terms.holders.begin() + deliveries_ % terms.holders.size());
  return terms;
}

// A new run's hosts must not start with the last run's weights, which other hosts may still hold.
void Feed::WithdrawSucceeded() {
  const FeedPeers ranks = Publishers();
  if (ranks.empty() || ranks.size() < RanksOf(*ranks.front())) return;
  const std::string& launch = LaunchOf(*ranks.front());
  for (const Slot& slot : slots_) {
    if (slot.delivery && slot.delivery->terms().version.launch() != launch)
      slot.delivery->BreakOff("a new launch has withdrawn the version that was under way");
  }
  for (const auto& [id, member] : members_) {
    if (!member->subscribes() || member->holdings.empty() || member->unconfirmed()) continue;
    proto::Holding& holding = member->holdings.back();
    if (holding.version().launch() == launch) continue;
    holding.set_unconfirmed(true);
    proto::FeedOrder order;
    order.set_withdrawn(holding.version().stamp());
    member->Tell(cluster_.outlet, std::move(order));
  }
}

void Feed::Confirm(const proto::Version& newest) {
  for (const auto& [id, member] : members_) {
    if (!member->subscribes() || member->newest_stamp() != newest.stamp()) continue;
    casualties_.erase(member->peer->node());
    if (!member->unconfirmed()) continue;
    member->holdings.back().set_unconfirmed(false);
    proto::FeedOrder order;
    order.set_confirmed(newest.stamp());
    member->Tell(cluster_.outlet, std::move(order));
  }
}

proto::FeedOrder::Reach Feed::Reach(const std::optional<proto::Version>& newest) const {
  proto::FeedOrder::Reach reach;
  if (newest) reach.set_stamp(newest->stamp());
  size_t holders = 0;
  size_t awaited = 0;
  std::vector<std::string> behind;
  for (const auto& [id, member] : members_) {
    if (!member->subscribes()) continue;
    if (newest && member->newest_stamp() == newest->stamp()) {
      if (member->holdings.back().only_looks()) continue;
      ++holders;
      if (!member->peer->registration.standby()) reach.set_replicas(reach.replicas() + 1);
      continue;
    }
    const bool answers = member->answers() || member->receiving;
    // A subscriber that has only just come has yet to say what it holds.
    if (answers || !member->introduced) ++awaited;
    if (casualties_.contains(member->peer->node())) continue;
    behind.push_back(absl::StrCat("the subscriber on ", member->peer->node(),
                                  answers ? " lacks it" : " does not answer"));
  }
  for (const auto& [node, casualty] : casualties_)
    behind.push_back(absl::StrCat("the subscriber on ", node, " has failed: ", casualty.cause));
  reach.set_everywhere(holders > 0 && awaited == 0);
  if (const size_t all = behind.size(); all > kMaxNamed) {
    behind.resize(kMaxNamed);
    behind.push_back(absl::StrCat(all - kMaxNamed, " more are behind"));
  }
  if (awaited > 0 && casualties_.empty() && !wait_reason_.empty()) behind.push_back(wait_reason_);
  reach.set_behind(absl::StrJoin(behind, "; "));
  return reach;
}

Delivery* Feed::FindDelivery(JobId id) const {
  for (const Slot& slot : slots_) {
    if (slot.delivery && slot.delivery->Has(id)) return slot.delivery.get();
  }
  return nullptr;
}

bool Feed::empty() const {
  return members_.empty() &&
         std::ranges::none_of(slots_, [](const Slot& slot) { return slot.delivery != nullptr; });
}

void Feed::Describe(proto::Status::Feed& out) const {
  out.set_name(name_);
  if (const std::optional<proto::Version> newest = Newest()) {
    out.set_version(newest->number());
    const proto::FeedOrder::Reach reach = Reach(newest);
    out.set_detail(reach.behind().empty() && !reach.everywhere() ? "it has no subscriber"
                                                                 : reach.behind());
  }
  for (const auto& [id, member] : members_) {
    proto::Status::Member& described = *out.add_members();
    DescribeMember(*member->peer, described);
    described.set_index(member->peer->rank());
    if (!member->holdings.empty() && !member->unconfirmed())
      described.set_version(member->holdings.back().version().number());
  }
}

}  // namespace banyan::scheduler
