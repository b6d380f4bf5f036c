#include "scheduler/feed/delivery.h"

#include <algorithm>
#include <utility>

#include <set>
#include "base/status.h"
#include "base/text.h"

namespace banyan::scheduler {
namespace {

// A member's work for a call grows with the manifest, and is longest when that is new to it.
constexpr absl::Duration kTimeForManifestByte = absl::Nanoseconds(200);
constexpr int kPatienceWithNewManifest = 3;
// A subscriber that selects must then ask its program, too.
constexpr int kPatienceWithSelector = 20;

bool IsAbsent(const FeedPeerPtr& member) {
  return !member->answers() || !member->peer->connected();
}

}  // namespace

Delivery::Delivery(Cluster& cluster, AudienceFinder& finder, Terms terms, absl::Time now)
    : cluster_(cluster), finder_(finder), terms_(std::move(terms)), due_(now) {
  const uint64_t manifest = terms_.manifest.digest();
  for (const FeedPeerPtr& sink : terms_.sinks) {
    if (std::exchange(sink->called_for, manifest) != manifest) {
      const absl::Duration reading = kTimeForManifestByte * terms_.manifest.body().size();
      due_ = std::max(
          due_, now + (sink->said.selects() ? kPatienceWithSelector * patience()
                                            : patience() + kPatienceWithNewManifest * reading));
    }
    proto::FeedOrder order;
    sink->sent.Pack(terms_.manifest, *order.mutable_call()->mutable_manifest());
    sink->receiving = true;
    Call(*sink, terms_.id, std::move(order), now);
  }
}

Delivery::~Delivery() {
  for (const FeedPeerPtr& sink : terms_.sinks) sink->receiving = false;
}

absl::Duration Delivery::patience() const {
  return cluster_.peer_timeout() / 100 + kTimeForManifestByte * terms_.manifest.body().size();
}

void Delivery::Call(FeedPeer& member, JobId id, proto::FeedOrder order, absl::Time now) {
  order.mutable_call()->set_id(static_cast<uint64_t>(id));
  *order.mutable_call()->mutable_version() = terms_.version;
  ++member.open_calls;
  member.Tell(cluster_.outlet, std::move(order));
  due_ = std::max(due_, now + patience() * member.slowness);
}

bool Delivery::OnPresent(const FeedPeer& member, const proto::FeedRequest::Present& present,
                         const net::Document& lacking) {
  Leg* const leg = FindLeg(JobId{present.id()});
  if (stage_ != (leg != nullptr ? Stage::kCallingSources : Stage::kCallingSinks)) return false;
  if (leg != nullptr) {
    leg->OnHeld(member, present.bytes());
  } else {
    lacks_.push_back({present.selection(), lacking});
  }
  return true;
}

void Delivery::OnAdmission(const Admission& admission) {
  Leg* const leg = FindLeg(admission.job);
  if (stage_ != Stage::kRunning || leg == nullptr) return;
  if (!admission.error.ok()) return BreakOff(admission.error.message());
  wait_reason_ = admission.reason.empty() ? "" : "it is waiting for bandwidth: " + admission.reason;
  if (const double share = admission.share.value_or(0); share > 0) leg->OnShare(share);
}

void Delivery::OnSent(JobId leg, absl::Time now) {
  if (Leg* const found = FindLeg(leg); found != nullptr && stage_ == Stage::kRunning)
    found->OnSent(now);
}

void Delivery::OnBroken(Peer& from, const proto::Broken& broken, absl::Time now) {
  if (broken.no_datagrams()) cluster_.StopDatagrams(from, terms_.feed, broken.cause(), now);
  if (Leg* const leg = FindLeg(JobId{broken.job()})) leg->OnBroken(broken, now);
  BreakOff(broken.cause());
}

std::optional<absl::Time> Delivery::Advance(absl::Time now) {
  if (stage_ == Stage::kCallingSinks) {
    if (now < due_ && std::ranges::any_of(terms_.sinks, IsAbsent)) return due_;
    if (const absl::Status status = MakeLegs(); !status.ok()) {
      BreakOff(status.message());
    } else if (legs_.empty()) {
      return std::nullopt;
    } else {
      CallSources(now);
    }
  }
  if (stage_ == Stage::kCallingSources) {
    if (std::ranges::any_of(sources_, IsAbsent))
      return now < due_ ? std::optional(due_) : std::nullopt;
    if (const absl::Time ready = AwaitProbes(now); ready > now) return ready;
    stage_ = Stage::kRunning;
    if (const absl::Status status = Plan(now); !status.ok()) BreakOff(status.message());
  }
  if (stage_ == Stage::kRunning && Run(now)) return std::nullopt;
  if (stage_ == Stage::kRunning) return now + cluster_.lease() / 4;
  if (std::exchange(stage_, Stage::kJudging) == Stage::kBroken)
    due_ = now + cluster_.peer_timeout() / 100;
  if (now < due_) return due_;
  for (Leg& leg : legs_) {
    if (const std::optional<absl::Time> later = leg.Judge(now)) return later;
  }
  return std::nullopt;
}

// Only the sinks that are in some leg stay.
absl::Status Delivery::MakeLegs() {
  const auto drop_if = [&](const auto& unwanted) {
    std::erase_if(terms_.sinks, [&](const FeedPeerPtr& sink) {
      sink->receiving = !unwanted(sink);
      return !sink->receiving;
    });
  };
  std::erase_if(terms_.holders, [&](const FeedPeerPtr& holder) {
    return IsAbsent(holder) || holder->newest_stamp() != terms_.version.stamp();
  });
  drop_if([&](const FeedPeerPtr& sink) {
    return IsAbsent(sink) || SourcesFor({{sink->selected.selection}}).empty();
  });
  std::erase_if(lacks_, [&](const Lack& lack) {
    return std::ranges::none_of(terms_.sinks, [&](const FeedPeerPtr& sink) {
      return sink->selected.selection == lack.selection;
    });
  });
  BANYAN_ASSIGN_OR_RETURN(std::vector<Audience> audiences, finder_.Find(std::move(lacks_)));
  std::set<uint64_t> served;
  for (Audience& audience : audiences) {
    served.insert(audience.selections.begin(), audience.selections.end());
    FeedPeers sinks;
    std::ranges::copy_if(terms_.sinks, std::back_inserter(sinks), [&](const FeedPeerPtr& sink) {
      return std::ranges::binary_search(audience.selections, sink->selected.selection);
    });
    FeedPeers sources = SourcesFor(audience);
    legs_.emplace_back(cluster_, JobId{static_cast<uint64_t>(terms_.id) + legs_.size() + 1},
                       terms_.feed, std::move(audience), std::move(sources), std::move(sinks));
  }
  drop_if([&](const FeedPeerPtr& sink) { return !served.contains(sink->selected.selection); });
  return absl::OkStatus();
}

// Only the publisher knows what has changed. Otherwise a subscriber spares the trainer's links.
FeedPeers Delivery::SourcesFor(const Audience& audience) const {
  if (terms_.base != 0 && !terms_.ranks.empty()) return terms_.ranks;
  const size_t count = terms_.holders.size();
  for (size_t turn = 0; turn < count; ++turn) {
    const FeedPeerPtr& holder = terms_.holders[(legs_.size() + turn) % count];
    if (std::ranges::any_of(audience.selections,
                            [&](uint64_t each) { return holder->Serves(each); }))
      return {holder};
  }
  return terms_.ranks;
}

void Delivery::CallSources(absl::Time now) {
  stage_ = Stage::kCallingSources;
  due_ = now;
  std::set<MemberId> called;
  for (const Leg& leg : legs_) {
    for (const FeedPeerPtr& source : leg.sources()) {
      if (called.insert(source->peer->id).second) sources_.push_back(source);
      proto::FeedOrder order;
      source->sent.Pack(leg.audience().regions, *order.mutable_call()->mutable_wanted());
      Call(*source, leg.id(), std::move(order), now);
    }
  }
}

std::vector<PeerPtr> Delivery::Members() const {
  std::vector<PeerPtr> members;
  for (const FeedPeers* side : {&sources_, &terms_.sinks}) {
    for (const FeedPeerPtr& member : *side) members.push_back(member->peer);
  }
  return members;
}

absl::Time Delivery::AwaitProbes(absl::Time now) {
  if (!cluster_.explorer.Explore(Members(), now)) return now;
  return probe_wait_.Until(absl::Milliseconds(sources_.front()->peer->registration.timeout_ms()),
                           now);
}

// Each leg's claim goes by its bytes, so that all end together.
absl::Status Delivery::Plan(absl::Time now) {
  const bool fits_probes = cluster_.explorer.CanProbe(Members());
  double total = 0;
  for (const Leg& leg : legs_) total += static_cast<double>(leg.audience().bytes);
  for (Leg& leg : legs_)
    BANYAN_RETURN_IF_ERROR(
        leg.Plan(static_cast<double>(leg.audience().bytes) / total, fits_probes, now));
  return absl::OkStatus();
}

bool Delivery::Run(absl::Time now) {
  const auto is_served = [&](const FeedPeerPtr& sink) {
    return sink->Find(terms_.version.stamp()) != nullptr || (terms_.base != 0 && sink->base() == 0);
  };
  if (std::ranges::all_of(terms_.sinks, is_served)) {
    for (const FeedPeerPtr& sink : terms_.sinks) sink->alone_from.reset();
    for (Leg& leg : legs_) leg.End();
    return true;
  }
  const auto is_gone = [](const FeedPeerPtr& member) { return !member->peer->connected(); };
  absl::Status status;
  if (std::ranges::any_of(sources_, is_gone) || std::ranges::any_of(terms_.sinks, is_gone) ||
      std::ranges::any_of(legs_, &Leg::LostRelay))
    status = absl::UnavailableError("one of its members has gone");
  for (Leg& leg : legs_) {
    if (status.ok()) status = leg.Advance(terms_.version.stamp(), terms_.base, now);
  }
  if (!status.ok()) BreakOff(status.message());
  return false;
}

void Delivery::BreakOff(std::string_view cause) {
  if (stage_ > Stage::kRunning) return;
  stage_ = Stage::kBroken;
  wait_reason_ = Printable(cause);
  for (Leg& leg : legs_) leg.End();
}

}  // namespace banyan::scheduler
