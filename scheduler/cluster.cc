#include "scheduler/cluster.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/text.h"

namespace banyan::scheduler {

void Cluster::Ping(Peer& peer) const {
  proto::SchedulerMessage ping;
  ping.mutable_ping();
  ++peer.pings;
  outlet.Send(peer.id, std::move(ping));
}

void Cluster::StopDatagrams(Peer& peer, const std::string& job, std::string_view cause,
                            absl::Time now) const {
  Suspect& fault = peer.datagram_faults[job];
  if (std::exchange(fault.aside, true)) return;
  fault.backoff.Begin(first_term(), now);
  Log(absl::StrCat(Printable(cause), "; its hops in ", Quoted(job),
                   " move to streams for at least ", absl::FormatDuration(fault.backoff.term())));
}

void Cluster::RestoreDatagrams(Peer& peer, absl::Time now) const {
  for (auto& [job, fault] : peer.datagram_faults) fault.aside &= !fault.backoff.expired(now);
  std::erase_if(peer.datagram_faults, [&](const auto& fault) {
    return fault.second.backoff.forgotten(first_term(), now);
  });
}

void OfferRelay(Fabric& fabric, const Peer& relay) {
  const Rate cap = Rate::BitsPerSecond(relay.registration.throughput_cap_bps());
  fabric.AddRelay(relay.node(), cap > Rate() ? std::optional(cap) : std::nullopt);
}

void Suspects::BlameLink(const std::string& a, const std::string& b, absl::Time now) {
  if (!fabric_.AvoidLink(a, b)) return;
  Suspect& suspect = suspects_[std::minmax(a, b)];
  suspect.aside = true;
  suspect.backoff.Begin(first_term_, now);
  log_(absl::StrCat("the link between ", a, " and ", b, " seems cut, and is avoided for ",
                    absl::FormatDuration(suspect.backoff.term())));
}

void Suspects::BlameRelay(const std::string& node, absl::Time now) {
  if (!relays_.contains(node)) return;
  SetAsideRelay(node);
  suspects_[{"", node}].backoff.Begin(first_term_, now);
}

void Suspects::SetAsideRelay(const std::string& node) {
  if (std::exchange(suspects_[{"", node}].aside, true)) return;
  fabric_.RemoveRelay(node);
  log_(absl::StrCat("relay ", node, " does not answer, and is avoided"));
}

bool Suspects::IsAside(const std::string& node) const {
  const auto found = suspects_.find({"", node});
  return found != suspects_.end() && found->second.aside;
}

void Suspects::Forget(const std::string& a, const std::string& b) {
  suspects_.erase(std::minmax(a, b));
}

bool Suspects::Restore(const Key& key, Suspect& suspect) {
  suspect.aside = false;
  if (key.first.empty()) {
    OfferRelay(fabric_, *relays_.at(key.second));
    log_(absl::StrCat("relay ", key.second, " is used again"));
    return true;
  }
  if (!fabric_.StopAvoidingLink(key.first, key.second)) return false;
  log_(absl::StrCat("the link between ", key.first, " and ", key.second, " is tried again"));
  return true;
}

bool Suspects::ClearLinks() {
  bool any = false;
  for (auto& [key, suspect] : suspects_) {
    if (!key.first.empty() && suspect.aside) any |= Restore(key, suspect);
  }
  return any;
}

void Suspects::Poll(absl::Time now) {
  for (auto& [key, suspect] : suspects_) {
    if (!suspect.aside || !suspect.backoff.expired(now)) continue;
    if (!key.first.empty() || !relays_.at(key.second)->owes_report()) Restore(key, suspect);
  }
}

}  // namespace banyan::scheduler
