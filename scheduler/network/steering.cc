#include "scheduler/network/steering.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/text.h"

namespace banyan::scheduler {
namespace {

// Members answer one ping at about the same time.
constexpr absl::Duration kTimeForReports = absl::Milliseconds(100);
// Stalls that have not added up to enough within this time are forgotten.
constexpr absl::Duration kMaxWindow = absl::Seconds(10);
// Two findings within this time derate a link.
constexpr absl::Duration kWarningLasts = absl::Seconds(30);
// A hop that starves among others, or whose acknowledgements are stuck, delivers far less than its
// links could. Rounds are paced to the new rate, so it starts no lower than this part of the old.
constexpr double kMinFirstPart = 0.1;
constexpr double kMinPart = 0.001;

constexpr absl::Duration kProbeTime = absl::Milliseconds(60);
constexpr uint32_t kFlowsOverSeveralPaths = 8;
constexpr int kChecks = 3;
constexpr size_t kMaxMembersUnder = 4;
constexpr absl::Duration kProbePeriod = absl::Seconds(4);  // One link is probed this often,
constexpr absl::Duration kProbeGap = absl::Seconds(2);     // and all links together this often.
// After a long round, the pause makes up for so many probes that have had to wait.
constexpr int kProbesSaved = 3;
// A probe waits this long for the rounds on its path to pause, and then goes beside them.
constexpr absl::Duration kProbePatience = absl::Seconds(15);
// A link has recovered where a burst gets this part of what its path should give.
constexpr double kRecovered = 0.85;
// A disturbed burst cannot get that much, but clears a link where it gets this many times the rate
// that the link was blamed for.
constexpr double kAcquitting = 10;
constexpr double kWorthRaising = 1.3;
constexpr double kMinTrust = 0.5;
// A link that relapses stays derated for a term that doubles, up to kMaxBackoff.
constexpr absl::Duration kFirstBackoff = absl::Seconds(6);
constexpr absl::Duration kMaxBackoff = absl::Seconds(20);
// Where no burst can tell, a link is simply tried again after this time.
constexpr absl::Duration kMaxUnconfirmed = absl::Seconds(60);
constexpr absl::Duration kMemory = absl::Minutes(2);
constexpr size_t kMaxLinksNamed = 16;

}  // namespace

void Steering::OnReport(const Peer& peer, const proto::Report& report,
                        const std::vector<proto::Report::Outflow>& outflows, absl::Time now) {
  if (!setup_.enabled || setup_.fabric.network() == nullptr) return;
  if (now - window_began_at_ > kMaxWindow && judge_at_ == absl::InfiniteFuture()) {
    window_ = {};
    window_began_at_ = now;
  }
  window_began_at_ = std::min(window_began_at_, now);
  window_.Add(peer, report, outflows);
  if (window_.longest_stall() >= kMinStall) judge_at_ = std::min(judge_at_, now + kTimeForReports);
}

absl::Time Steering::Poll(absl::Time now) {
  if (now >= judge_at_) Judge(now);
  for (auto known = cases_.begin(); known != cases_.end();) {
    const std::optional<planning::ResourceId> link = DeratedLink(known->first);
    const absl::Duration age = now - known->second.slow_at;
    if (link && age > kMaxUnconfirmed) Restore(known->first, *link, "is tried again");
    known = !link && age > kMemory ? cases_.erase(known) : std::next(known);
  }
  if (!setup_.probers.busy()) ProbeNext(now);
  return judge_at_;
}

std::optional<planning::ResourceId> Steering::DeratedLink(const Ends& ends) const {
  const planning::Network& network = *setup_.fabric.network();
  const std::optional<planning::ResourceId> link = network.LinkResource(ends.first, ends.second);
  return link && network.IsDerated(*link) ? link : std::nullopt;
}

// A worker that rounds may skip is detached when its link is slow. A derated link would hide that
// it lags, and would pace all the others to it.
bool Steering::MayBeLeftBehind(const std::string& node) const {
  const auto members = setup_.members.find(node);
  return members != setup_.members.end() &&
         std::ranges::all_of(members->second, [](const PeerPtr& member) {
           return member->role() == proto::ROLE_WORKER && member->options.may_skip_workers();
         });
}

void Steering::Judge(absl::Time now) {
  std::vector<HopTraffic> hops = std::exchange(window_, {}).Hops(setup_.members);
  window_began_at_ = judge_at_ = absl::InfiniteFuture();
  std::erase_if(hops, [&](const HopTraffic& hop) { return !setup_.fabric.KnowsRatesAt(hop.from); });
  std::erase_if(warned_, [&](const auto& each) { return now - each.second > kWarningLasts; });
  const planning::Network& network = *setup_.fabric.network();
  for (const SlowLink& slow : FindSlowLinks(network, hops)) {
    const Ends ends = network.Ends(slow.link);
    if (MayBeLeftBehind(ends.first) || MayBeLeftBehind(ends.second)) continue;
    if (warned_.erase(ends) > 0) {
      Derate(ends, slow, hops[slow.hop], now);
    } else {
      warned_[ends] = now;
    }
  }
}

void Steering::Derate(const Ends& ends, const SlowLink& slow, const HopTraffic& hop,
                      absl::Time now) {
  const planning::Network& network = *setup_.fabric.network();
  const Rate nominal = network.LinkOf(slow.link).bookable;
  const bool fresh = !network.IsDerated(slow.link);
  const auto [entry, added] = cases_.try_emplace(ends);
  Case& known = entry->second;
  if (fresh) {
    known.blamed_for = slow.delivered;
    known.proven = std::max(slow.delivered, nominal * kMinFirstPart);
    known.doubted = slow.suspects > 1;
    known.checks_left = kChecks;
  }
  // A hop that is paced delivers no more than its pace, so stalls alone could lower it without end.
  const Rate least = fresh ? known.proven : known.proven * kMinTrust;
  const Rate limit = std::min(std::max({slow.delivered, least, nominal * kMinPart}),
                              network.capacities()[slow.link]);
  if (!added && fresh) known.backoff = std::clamp(2 * known.backoff, kFirstBackoff, kMaxBackoff);
  if (known.believed && now - known.believed->first < kWarningLasts)
    known.trust = std::clamp(limit / known.believed->second, kMinTrust, 1.0);
  known.believed.reset();
  known.hop = {hop.from, hop.to};
  known.suspects = slow.suspects;
  known.slow_at = now;
  // A queue in one direction slows the other too, so a burst at the next pause may correct this.
  known.probe_at = now;
  known.restore_after = fresh && slow.suspects > 1 ? now : now + known.backoff;
  setup_.fabric.Derate(slow.link, limit);
  if (fresh) {
    setup_.log(absl::StrCat("warning: ", Printable(network.Describe(slow.link)),
                            " is slow, and is derated from ", FormatRate(nominal), " to ",
                            FormatRate(limit)));
  }
}

void Steering::Restore(const Ends& ends, planning::ResourceId link, std::string_view why) {
  warned_.erase(ends);
  setup_.fabric.Derate(link, planning::kUnlimited);
  setup_.log(absl::StrCat(Printable(setup_.fabric.network()->Describe(link)), " ", why));
}

std::vector<std::string> Steering::MembersUnder(planning::NodeId node) const {
  const planning::Network& network = *setup_.fabric.network();
  const planning::Topology& topology = network.topology();
  std::vector<std::string> nodes;
  for (const planning::Arc& arc : network.Arcs(node)) {
    if (nodes.size() < kMaxMembersUnder && !topology.IsSwitch(arc.to) &&
        setup_.members.contains(topology.name(arc.to)))
      nodes.push_back(topology.name(arc.to));
  }
  return nodes;
}

// A burst cannot clear the link if another one on its path is slow, and that may not be known. So
// unless the link's own ends can take part, the bursts vary their ends.
std::optional<Steering::Ends> Steering::ProbeEnds(planning::ResourceId link,
                                                  const Case& known) const {
  const planning::Network& network = *setup_.fabric.network();
  const planning::Topology& topology = network.topology();
  // The candidates are the end itself, or else the hosts that hang off it, the hosts beside the
  // stalled hop's own end, and that end.
  const auto candidates = [&](planning::NodeId end, const std::string& of_hop) {
    if (setup_.members.contains(topology.name(end))) return std::vector{topology.name(end)};
    std::vector<std::string> nodes = MembersUnder(end);
    const std::optional<planning::NodeId> own = topology.FindNode(of_hop);
    if (own && !network.Arcs(*own).empty() && network.Arcs(*own).front().to != end)
      std::ranges::move(MembersUnder(network.Arcs(*own).front().to), std::back_inserter(nodes));
    std::erase(nodes, of_hop);
    if (setup_.members.contains(of_hop)) nodes.push_back(of_hop);
    return nodes;
  };
  const std::vector<std::string> senders = candidates(network.From(link), known.hop.first);
  const std::vector<std::string> receivers = candidates(network.To(link), known.hop.second);
  for (size_t sender = 0; sender < senders.size(); ++sender) {
    for (size_t receiver = 0; receiver < receivers.size(); ++receiver) {
      const std::string& from = senders[(known.bursts + sender) % senders.size()];
      const std::string& to = receivers[(known.bursts + receiver) % receivers.size()];
      if (std::ranges::count(network.PathBetween(from, to), link, &planning::Use::resource) > 0)
        return Ends(from, to);
    }
  }
  return std::nullopt;
}

void Steering::ProbeNext(absl::Time now) {
  Case* due = nullptr;
  planning::ResourceId due_link = 0;
  const auto turn = [](const Case& known) {
    return std::tuple(!known.doubted, known.checks_left == 0, known.probe_at);
  };
  for (auto& [ends, known] : cases_) {
    if (known.probe_at > now && known.checks_left == 0) continue;
    if (due != nullptr && turn(*due) <= turn(known)) continue;
    if (const std::optional<planning::ResourceId> link = DeratedLink(ends)) {
      due = &known;
      due_link = *link;
    }
  }
  if (due == nullptr || (now < next_probe_at_ && due->checks_left == 0)) return;
  const std::optional<Ends> ends = ProbeEnds(due_link, *due);
  if (!ends) {
    due->probe_at = now + kProbePeriod;
    due->doubted = false;
    due->checks_left = 0;
    return;
  }
  const planning::Usage path = setup_.fabric.network()->PathBetween(ends->first, ends->second);
  const std::set<JobId> jobs = setup_.fabric.JobsOver(path);
  const bool quiet = !setup_.fabric.AnyIsGranted(jobs);
  const bool patient = now < std::max(due->probe_at, next_probe_at_) + kProbePatience;
  if (!quiet && patient && !due->doubted) return;
  if (due->checks_left > 0) --due->checks_left;
  ++due->bursts;
  due->probe_at = now + kProbePeriod;
  next_probe_at_ = std::clamp(next_probe_at_, now - kProbesSaved * kProbeGap, now) + kProbeGap;
  const bool splits = std::ranges::min(path, {}, &planning::Use::copies).copies < 1;
  setup_.probers.Start(
      {.kind = planning::ProbeStep::Kind::kBurst,
       .probes = {{0, 1}},
       .flows = splits ? kFlowsOverSeveralPaths : 1,
       .duration = kProbeTime},
      std::array{ends->first, ends->second}, quiet ? jobs : std::set<JobId>(),
      [this, ends = *ends, quiet](std::vector<planning::ProbeOutcome> outcomes, absl::Time then) {
        outcomes.front().busy |= !quiet;
        OnProbed(ends, outcomes.front(), quiet, then);
      },
      now);
}

// A burst shows that every link on its path can carry at least its share of it.
void Steering::OnProbed(const Ends& path, const planning::ProbeOutcome& outcome, bool quiet,
                        absl::Time now) {
  const planning::Network& network = *setup_.fabric.network();
  const planning::Usage links = network.PathBetween(path.first, path.second);
  Rate healthy = planning::kUnlimited;
  for (const auto [link, copies] : links)
    healthy = std::min(healthy, network.LinkOf(link).bookable / copies);
  // Beside a round, or over another derated link, a burst may get far less than a link can carry.
  const auto is_derated = [&](const planning::Use& use) { return network.IsDerated(use.resource); };
  const bool measures =
      quiet && outcome.rate > Rate() && std::ranges::count_if(links, is_derated) == 1;
  for (const auto [link, copies] : links) {
    const Ends ends = network.Ends(link);
    const auto entry = cases_.find(ends);
    const Rate limit = network.capacities()[link];
    if (entry == cases_.end() || !network.IsDerated(link)) continue;
    Case& known = entry->second;
    const bool unchecked = known.checks_left > 0;
    known.doubted = false;
    if (measures) known.checks_left = 0;
    // A path that is no faster than the link's new rate says nothing of the link.
    if (healthy * copies <= limit) continue;
    const Rate carried = outcome.rate * copies;
    if (unchecked && outcome.busy && carried > std::max(limit, known.blamed_for * kAcquitting)) {
      Restore(ends, link, "is not the slow one");
      continue;
    }
    if (outcome.rate >= healthy * kRecovered) {
      if (now < known.restore_after) continue;
      known.believed = {now, carried};
      Restore(ends, link, "has recovered");
      continue;
    }
    known.proven = measures ? carried : std::max(known.proven, carried);
    if (!outcome.busy && outcome.rate > Rate()) known.slow_at = now;
    if (carried * known.trust < limit * kWorthRaising) continue;
    known.believed = {now, carried};
    setup_.fabric.Derate(link, carried * known.trust);
  }
}

std::vector<std::string> Steering::Notes() const {
  std::vector<std::string> notes;
  for (const auto& [ends, known] : cases_) {
    const std::optional<planning::ResourceId> link = DeratedLink(ends);
    if (!link) continue;
    const planning::Network& network = *setup_.fabric.network();
    notes.push_back(absl::StrCat(
        network.Describe(*link), " is derated from ", FormatRate(network.LinkOf(*link).bookable),
        " to ", FormatRate(network.capacities()[*link]),
        known.suspects > 1
            ? absl::StrCat(", as one of ", known.suspects, " links that the same slow hops cross")
            : ""));
  }
  if (std::optional<std::string> note = NoteOnSlowFlows()) notes.push_back(*std::move(note));
  return notes;
}

std::optional<std::string> Steering::NoteOnSlowFlows() const {
  const planning::Network* const network = setup_.fabric.network();
  if (network == nullptr) return std::nullopt;
  std::vector<HopTraffic> hops;
  for (const auto& [node, peers] : setup_.members) {
    for (const PeerPtr& peer : peers) {
      for (const proto::Report::Hop& hop : peer->report.hops()) {
        if (hop.avoided_flows() > 0)
          hops.push_back({node, std::string(net::NodeOfLabel(hop.to()))});
      }
    }
  }
  std::vector<std::string> names;
  for (const planning::ResourceId link : SharedHashedLinks(*network, hops)) {
    const auto [from, to] = network->Ends(link);
    names.push_back(absl::StrCat(from, " -> ", to));
  }
  if (names.empty()) return std::nullopt;
  if (const size_t all = names.size(); all > kMaxLinksNamed) {
    names.resize(kMaxLinksNamed);
    names.push_back(absl::StrCat(all - kMaxLinksNamed, " more"));
  }
  return absl::StrCat("the flows of ", Counted(hops.size(), "hop"),
                      " avoid a slow link, which is one of ", absl::StrJoin(names, ", "));
}

}  // namespace banyan::scheduler
