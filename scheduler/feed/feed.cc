#include "scheduler/feed/feed.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "net/control/messages.h"
#include "net/wire/frame.h"
#include "net/wire/tree_part.h"
#include "scheduler/feed/version_layout.h"
#include "scheduler/job/job.h"

namespace banyan::scheduler {
namespace {

constexpr int kMaxHoldings = 16;
constexpr size_t kMaxCasualties = 1024;
constexpr absl::Duration kCasualtiesKept = absl::Minutes(10);
constexpr size_t kMaxNamed = 8;

// The id differs from those of jobs and of other schedulers' deliveries, since sessions' ids do.
JobId DeliveryId(MemberId source, uint64_t count) {
  uint64_t id = static_cast<uint64_t>(source) + count * 0x9e3779b97f4a7c15;
  id = (id ^ id >> 30) * 0xbf58476d1ce4e5b9;
  return JobId{id ^ id >> 27};
}

// A program's own numbers say more than the count of its calls, such as after one has timed out.
bool IsYetToCome(uint64_t number, const FeedPeer& publisher) {
  if (publisher.offer) return publisher.offer->has_number() && publisher.offer->number() == number;
  const proto::FeedRequest::Holdings& turns = publisher.turns;
  return !turns.why_passed().empty() && turns.has_last_number() && number > turns.last_number();
}

uint32_t RanksOf(const FeedPeer& publisher) { return publisher.peer->options.workers(); }

// Without a launcher, the publishers that one process opens are of one run.
const std::string& LaunchOf(const FeedPeer& publisher) {
  const proto::Registration& registration = publisher.peer->registration;
  return registration.launch().empty() ? registration.process() : registration.launch();
}

bool AreRivals(const proto::Registration& first, const proto::Registration& second) {
  return first.rank() == second.rank() ||
         net::JobOptions::Of(first.options()).workers() !=
             net::JobOptions::Of(second.options()).workers() ||
         (!first.launch().empty() && !second.launch().empty() && first.launch() != second.launch());
}

}  // namespace

absl::Status Feed::Add(const PeerPtr& peer) {
  if (members_.size() >= net::kMaxWorkers) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the limit of ", net::kMaxWorkers, " members in a feed is reached"));
  }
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

absl::Status Feed::OnRequest(const Peer& from, const proto::FeedRequest& request) {
  const auto found = members_.find(from.id);
  if (found == members_.end()) return absl::OkStatus();
  FeedPeer& member = *found->second;
  if (request.has_holdings()) return OnHoldings(member, request.holdings());
  if (request.has_present() && member.introduced && member.open_calls > 0) {
    --member.open_calls;
    if (Delivery* delivery = FindDelivery(JobId{request.present().delivery()}))
      delivery->OnPresent(request.present());
  } else if (request.has_offer() && !member.subscribes()) {
    OnOffer(member, request.offer());
  } else if (request.withdraw() && member.offer) {
    Reject(member, absl::DeadlineExceededError("it was withdrawn"));
  } else if (request.has_failure() && casualties_.size() < kMaxCasualties) {
    casualties_[from.node()] = {Printable(request.failure().substr(0, 500)), from.heard_at};
  }
  return absl::OkStatus();
}

void Feed::OnOffer(FeedPeer& member, proto::FeedRequest::Offer offer) {
  member.offer = std::move(offer);
  DropStaleOffers();
  Commit();
}

absl::Status Feed::OnHoldings(FeedPeer& member, const proto::FeedRequest::Holdings& holdings) {
  if (holdings.all_size() > kMaxHoldings) return net::ProtocolError("it holds too many versions");
  if (!std::exchange(member.introduced, true)) --member.open_calls;
  member.turns = holdings;
  member.turns.clear_all();
  member.turns.set_why_passed(holdings.why_passed().substr(0, 500));
  member.holdings.assign(holdings.all().begin(), holdings.all().end());
  std::ranges::sort(member.holdings, {}, [](const auto& each) { return each.version().stamp(); });
  if (!member.subscribes()) DropStaleOffers();
  return absl::OkStatus();
}

// They would otherwise be joined with the other ranks' shares of the next version.
void Feed::DropStaleOffers() {
  const FeedPeers ranks = Publishers();
  uint64_t veterans_turn = 0;
  for (const auto& member : ranks) {
    if (member->turns.has_committed())
      veterans_turn = std::max(veterans_turn, member->turns.next_turn());
  }
  const auto turn_of = [&](const auto& member) {
    if (!member->offer) return member->turns.next_turn();
    // A new process in an old one's rank begins to count where the others are.
    const bool novice = !member->turns.has_committed() && !member->offer->repeated();
    return std::max(member->offer->turn(), novice ? veterans_turn : 0);
  };
  const auto ahead = std::ranges::max(ranks, {}, turn_of);
  for (const auto& member : ranks) {
    const std::optional<proto::FeedRequest::Offer>& offer = member->offer;
    if (!offer || turn_of(member) >= turn_of(ahead) ||
        (offer->has_number() && IsYetToCome(offer->number(), *ahead)))
      continue;
    if (offer->repeated() && ahead->turns.why_passed().empty()) {
      member->offer.reset();
      proto::FeedOrder order;
      order.set_lost(true);
      Tell(*member, std::move(order));
      continue;
    }
    Reject(*member, absl::AbortedError(absl::StrCat("rank ", ahead->peer->rank(),
                                                    " has given this version up",
                                                    ahead->turns.why_passed().empty() ? "" : ": ",
                                                    Printable(ahead->turns.why_passed()))));
  }
}

void Feed::Reject(FeedPeer& member, const absl::Status& cause) const {
  proto::FeedOrder order;
  net::ToProto(cause, *order.mutable_committed()->mutable_error());
  if (member.offer) order.mutable_committed()->set_turn(member.offer->turn());
  member.offer.reset();
  Tell(member, std::move(order));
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

// Only the program's own numbers can show that a new process is at the same step as the others.
absl::Status Feed::CheckInStep(const FeedPeers& ranks) const {
  const auto is_veteran = [&](const auto& member) {
    const Rank rank = member->peer->rank();
    return member->turns.has_committed() ||
           (rank < committers_.size() && committers_[rank] == member->peer->registration.process());
  };
  const auto veteran =
      std::ranges::find_if(ranks, [](const auto& member) { return member->turns.has_committed(); });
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

void Feed::Commit() {
  FeedPeers ranks = Publishers();
  net::IndexSet awaited = net::IndexSet::Range(0, RanksOf(*ranks.front()));
  std::erase_if(ranks, [](const auto& member) { return !member->offer; });
  if (ranks.empty()) return;
  for (const auto& member : ranks)
    awaited = awaited.Without(net::IndexSet::Of(member->peer->rank()));
  proto::FeedOrder order;
  if (!awaited.empty()) {
    order.set_awaited(awaited.Describe("rank"));
    for (const auto& member : ranks) Tell(*member, order);
    return;
  }

  const absl::Status in_step = CheckInStep(ranks);
  std::vector<proto::FeedRequest::Offer> offers;
  for (const auto& member : ranks)
    offers.push_back(
        std::exchange(member->offer, std::nullopt).value_or(proto::FeedRequest::Offer()));
  const absl::StatusOr<VersionLayout> layout = in_step.ok() ? LayOutVersion(offers) : in_step;
  proto::FeedOrder::Committed& committed = *order.mutable_committed();
  net::ToProto(layout.status(), *committed.mutable_error());
  committed.set_turn(
      std::ranges::max_element(offers, {}, &proto::FeedRequest::Offer::turn)->turn());
  for (const auto& member : ranks) {
    member->turns.set_next_turn(committed.turn() + 1);
    if (layout.ok()) member->turns.set_has_committed(true);
  }
  if (layout.ok()) {
    committers_.clear();
    for (const auto& member : ranks) committers_.push_back(member->peer->registration.process());
    proto::Version& version = last_committed_;
    for (const auto& [id, member] : members_) {
      if (member->newest_stamp() > version.stamp()) version = member->holdings.back().version();
    }
    // The clock keeps it above versions that only an absent subscriber knows of.
    version.set_stamp(std::max(offers.front().clock_us(), version.stamp() + 1));
    version.set_number(offers.front().has_number() ? offers.front().number()
                                                   : version.number() + 1);
    version.set_bytes(layout->bytes);
    version.set_launch(LaunchOf(*ranks.front()));
    *committed.mutable_version() = version;
    for (const uint64_t stamp : StampsInUse()) committed.add_keep(stamp);
  }
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    if (layout.ok()) {
      committed.set_header(rank == 0 ? layout->header : "");
      committed.mutable_offsets()->Assign(layout->offsets[rank].begin(),
                                          layout->offsets[rank].end());
    }
    Tell(*ranks[rank], order);
  }
}

// Those being sent, and the one that the next changes will be sent against.
std::vector<uint64_t> Feed::StampsInUse() const {
  std::vector<uint64_t> stamps = {0};
  for (const auto& [id, member] : members_) {
    if (member->subscribes()) stamps[0] = std::max(stamps[0], member->newest_stamp());
  }
  for (const Slot& slot : slots_) {
    if (!slot.delivery) continue;
    stamps.push_back(slot.delivery->terms().version.stamp());
    stamps.push_back(slot.delivery->terms().base);
  }
  return stamps;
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
  absl::Time wake = absl::InfiniteFuture();
  // Twice, since one that ends may leave its subscribers to another kind.
  for (const Kind kind : {kChanges, kWhole, kAlone, kChanges, kWhole})
    wake = std::min(wake, AdvanceSlot(kind, newest, now));
  for (const auto& [id, member] : members_) {
    if (member->alone_from > now) wake = std::min(wake, member->alone_from.value_or(wake));
  }
  proto::FeedOrder order;
  *order.mutable_reach() = Reach(newest);
  if (std::string told = order.SerializeAsString(); told != told_reach_) {
    told_reach_ = std::move(told);
    for (const auto& publisher : Publishers()) Tell(*publisher, order);
  }
  return wake;
}

absl::Time Feed::AdvanceSlot(Kind kind, const std::optional<proto::Version>& newest,
                             absl::Time now) {
  Slot& slot = slots_[kind];
  if (slot.delivery) {
    const std::optional<absl::Time> wake = slot.delivery->Advance(now);
    const std::string& trouble = slot.delivery->trouble();
    if (!trouble.empty() && std::exchange(trouble_, trouble) != trouble)
      cluster_.log(absl::StrCat("feed ", Quoted(name_), ": ", trouble));
    if (wake) return *wake;
    if (trouble.empty()) trouble_.clear();
    slot.failures = trouble.empty() ? 0 : std::min(slot.failures + 1, 8);
    if (slot.failures > 2) slot.free_at = now + absl::Milliseconds(5 << slot.failures);
    slot.delivery.reset();
  }
  if (!newest) return absl::InfiniteFuture();
  if (now < slot.free_at) return slot.free_at;
  Delivery::Terms terms = Choose(kind, *newest, now);
  if (terms.sinks.empty() || terms.sources.empty()) return absl::InfiniteFuture();
  terms.id = DeliveryId(terms.sources.front()->peer->id, ++deliveries_);
  slot.delivery = std::make_unique<Delivery>(cluster_, std::move(terms), now);
  return slot.delivery->Advance(now).value_or(now + absl::Milliseconds(1));
}

Delivery::Terms Feed::Choose(Kind kind, const proto::Version& version, absl::Time now) const {
  Delivery::Terms terms{.feed = name_, .version = version, .sources = PartsOf(version.stamp())};
  const auto answers = [](const auto& member) { return member->open_calls == 0; };
  FeedPeers waiting;
  FeedPeers holders;
  for (const auto& [id, member] : members_) {
    if (!member->subscribes() || !answers(member)) continue;
    if (member->newest_stamp() == version.stamp()) {
      if (!member->alone_from) holders.push_back(member);
    } else if (!member->receiving && member->alone_from.has_value() == (kind == kAlone) &&
               member->alone_from <= now) {
      waiting.push_back(member);
    }
  }
  if (waiting.empty()) return terms;
  uint64_t base = 0;
  for (const auto& member : waiting) {
    const uint64_t stamp = member->newest_stamp();
    if (stamp > base && !terms.sources.empty() && !PartsOf(stamp).empty()) base = stamp;
  }
  if (kind == kAlone) {
    waiting = {std::ranges::min(waiting, {}, &FeedPeer::alone_from)};
  } else if (std::ranges::all_of(terms.sources, answers) || holders.empty()) {
    std::erase_if(waiting, [&](const auto& member) {
      return (base > 0 && member->newest_stamp() == base) != (kind == kChanges);
    });
  } else if (kind == kChanges) {
    return terms;
  }
  terms.sinks = std::move(waiting);
  if (kind == kChanges) {
    terms.base = base;
  } else if (!holders.empty()) {
    // A subscriber as the source spares the trainer's links.
    terms.sources = {holders[deliveries_ % holders.size()]};
  }
  if (!std::ranges::all_of(terms.sources, answers)) terms.sources.clear();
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
    Tell(*member, std::move(order));
  }
}

void Feed::Confirm(const proto::Version& newest) {
  for (const auto& [id, member] : members_) {
    if (!member->subscribes() || member->newest_stamp() != newest.stamp()) continue;
    casualties_.erase(member->peer->node());
    if (!member->unconfirmed()) continue;
    member->holdings.back().set_unconfirmed(false);
    *member->holdings.back().mutable_version() = newest;
    proto::FeedOrder order;
    *order.mutable_confirmed() = newest;
    Tell(*member, std::move(order));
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
      ++holders;
      if (!member->peer->registration.standby()) reach.set_replicas(reach.replicas() + 1);
      continue;
    }
    const bool answers = member->open_calls == 0 || member->receiving;
    // One that has only just come has yet to say what it holds.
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
  if (awaited > 0 && casualties_.empty() && !trouble_.empty()) behind.push_back(trouble_);
  reach.set_behind(absl::StrJoin(behind, "; "));
  return reach;
}

void Feed::Tell(const FeedPeer& member, proto::FeedOrder order) const {
  proto::SchedulerMessage message;
  *message.mutable_feed() = std::move(order);
  cluster_.outlet.Send(member.peer->id, std::move(message));
}

Delivery* Feed::FindDelivery(JobId id) const {
  for (const Slot& slot : slots_) {
    if (slot.delivery && slot.delivery->terms().id == id) return slot.delivery.get();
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
