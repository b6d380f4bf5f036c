#include <algorithm>
#include <set>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/status_view.h"
#include "cli/table.h"

namespace banyan::cli {
namespace {

std::string Bps(double bps) { return FormatRate(Rate::BitsPerSecond(bps)); }

using MemberList = google::protobuf::RepeatedPtrField<proto::Status::Member>;

std::string Name(const proto::Status::Member& member) {
  if (member.role() == proto::ROLE_RELAY) return "relay";
  if (member.role() == proto::ROLE_SUBSCRIBER) return "subscriber";
  if (member.role() == proto::ROLE_PUBLISHER) return absl::StrCat("publisher ", member.index());
  if (member.spare()) return "spare";
  if (member.standby()) return absl::StrCat("standby of shard ", member.index());
  return absl::StrCat(member.role() == proto::ROLE_SHARD ? "shard " : "worker ", member.index(),
                      member.left() ? " (left)" : "");
}

std::string Hops(const MemberList& members) {
  std::vector<Row> rows;
  for (const proto::Status::Member& member : members) {
    for (const proto::Report::Hop& hop : member.report().hops()) {
      rows.push_back(
          {absl::StrCat(Name(member), member.role() == proto::ROLE_RELAY ? " " : " on ",
                        member.node()),
           hop.to(),
           absl::StrCat(hop.transport(), hop.why_tcp().empty() ? "" : ", since ", hop.why_tcp(),
                        hop.avoided_flows() == 0
                            ? ""
                            : absl::StrCat(", with ", hop.avoided_flows(), " of ", hop.flows(),
                                           " flows on slow paths"))});
    }
  }
  if (rows.empty()) return "";
  // A hop has a connection for each pair of engines.
  std::set<Row> seen;
  std::erase_if(rows, [&](const Row& row) { return !seen.insert(row).second; });
  // The hops that have something to report come first, so that they stay in a table that is cut
  // short.
  std::ranges::stable_partition(rows,
                                [](const Row& row) { return row.back().starts_with("tcp,"); });
  rows.insert(rows.begin(), {"HOP FROM", "TO", "TRANSPORT"});
  return "\n" + Table(std::move(rows));
}

std::string Cards(const MemberList& members) {
  std::set<Row> distinct;
  for (const proto::Status::Member& member : members) {
    for (const proto::Status::Card& card : member.cards())
      distinct.insert({member.node(), card.name(), card.ip(), card.leads_to()});
  }
  if (distinct.empty()) return "";
  std::vector<Row> rows = {{"NODE", "CARD", "ADDRESS", "LEADS TO"}};
  rows.insert(rows.end(), distinct.begin(), distinct.end());
  return "\n" + Table(std::move(rows));
}

std::string Members(const MemberList& members) {
  if (members.empty()) return "";
  std::vector<Row> rows = {{"MEMBER", "NODE", "ADDRESS", "STREAMS", "BUFFERS", "SENT", "RECEIVED"}};
  for (const proto::Status::Member& member : members) {
    const proto::Report& report = member.report();
    rows.push_back({Name(member), member.node(), member.address(), absl::StrCat(report.streams()),
                    FormatSize(report.buffer_bytes()), FormatSize(report.traffic().sent_bytes()),
                    FormatSize(report.traffic().received_bytes())});
  }
  return Table(std::move(rows)) + Cards(members) + Hops(members);
}

std::string Planes(const MemberList& relays) {
  std::vector<Row> rows;
  for (const proto::Status::Member& relay : relays) {
    if (!relay.report().has_forwarding()) continue;
    const proto::Forwarding& plane = relay.report().forwarding();
    std::vector<std::string> counts;
    for (const proto::Forwarding::Packets& each : plane.packets()) {
      if (each.count() > 0) counts.push_back(absl::StrCat(each.count(), " ", each.outcome()));
    }
    rows.push_back({relay.node(), absl::StrCat(plane.ports_size() - 1),
                    absl::StrCat(plane.admissions()),
                    counts.empty() ? "none" : absl::StrJoin(counts, ", ")});
  }
  if (rows.empty()) return "";
  rows.insert(rows.begin(), {"KERNEL OF", "PORTS", "ADMITS", "PACKETS"});
  return "\n" + Table(std::move(rows));
}

std::string Headline(const proto::Status::Job& job) {
  std::string text = absl::StrCat("Job ", Quoted(job.name()), ": ", job.state());
  if (job.attempt() > 0) absl::StrAppend(&text, ", attempt ", job.attempt());
  if (job.epoch() > 0) {
    absl::StrAppend(&text, ", ", Counted(job.rounds(), "round"), ", ", job.routing(),
                    " routing, epoch ", job.epoch());
  }
  if (job.granted_bps() > 0) absl::StrAppend(&text, ", holding ", Bps(job.granted_bps()));
  if (job.regroupings() > 0) absl::StrAppend(&text, ", ", Counted(job.regroupings(), "regrouping"));
  if (job.has_checkpoint())
    absl::StrAppend(&text, ", checkpoint of ", Counted(job.checkpoint(), "round"));
  for (const std::string* note : {&job.detail(), &job.checkpoint_error()}) {
    if (!note->empty()) absl::StrAppend(&text, "\n  ", Printable(*note));
  }
  return text + "\n";
}

std::string SlowWorkers(const proto::Status::Job& job) {
  std::vector<Row> rows;
  for (const proto::Status::Member& member : job.members()) {
    if (member.left() || (!member.slow() && !member.detached())) continue;
    const proto::Work& work = member.report().work();
    rows.push_back(
        {Name(member), member.node(), absl::StrFormat("%.3f s", work.recent_compute_seconds()),
         absl::StrCat(work.late()), member.detached() ? "unicast: it is detached" : "the trees"});
  }
  if (rows.empty()) return "";
  rows.insert(rows.begin(), {"SLOW", "NODE", "COMPUTES FOR", "TIMES LATE", "SERVED BY"});
  return "\n" + Table(std::move(rows));
}

std::string Trees(const proto::Status::Job& job) {
  if (job.trees().empty()) return "";
  std::vector<Row> rows = {{"TREE OF", "RATE", "HOPS DEEP", "RELAYS"}};
  for (const proto::Status::Tree& tree : job.trees()) {
    rows.push_back({absl::StrCat("shard ", tree.shard()),
                    tree.rate_bps() > 0 ? Bps(tree.rate_bps()) : "unpaced",
                    absl::StrCat(tree.depth()),
                    tree.relays_size() > 8  ? Counted(tree.relays_size(), "relay")
                    : tree.relays().empty() ? "none"
                                            : absl::StrJoin(tree.relays(), " ")});
  }
  return "\n" + Table(std::move(rows));
}

}  // namespace

std::string StatusAsText(const proto::Status& status) {
  std::string text = absl::StrCat("Relays: ", status.relays_size(), " running");
  if (!status.missing_relays().empty()) {
    absl::StrAppend(&text, "; not running: ", Quoted(absl::StrJoin(status.missing_relays(), " ")));
  }
  absl::StrAppend(&text, "\n", Members(status.relays()), Planes(status.relays()), "\n");
  if (status.jobs().empty()) text += "No job is running.\n\n";
  for (const proto::Status::Job& job : status.jobs()) {
    absl::StrAppend(&text, Headline(job), Members(job.members()), SlowWorkers(job), Trees(job),
                    "\n");
  }
  for (const proto::Status::Feed& feed : status.feeds()) {
    absl::StrAppend(&text, "Feed ", Quoted(feed.name()), ": ",
                    feed.has_version() ? absl::StrCat("version ", feed.version()) : "no version",
                    feed.detail().empty() ? "" : "\n  ", Printable(feed.detail()), "\n");
    absl::StrAppend(&text, Members(feed.members()), "\n");
  }
  if (status.links().empty()) {
    text += "No link is booked.\n";
  } else {
    std::vector<Row> rows = {{"FROM", "TO", "STATE", "BOOKED", "OF"}};
    for (const proto::Status::Link& link : status.links()) {
      rows.push_back({link.from(), link.to(),
                      link.has_derated_from_bps() ? "derated" : link.state(),
                      Bps(link.booked_bps()), Bps(link.capacity_bps())});
    }
    absl::StrAppend(&text, "Links that are booked, derated or not up:\n", Table(std::move(rows)));
  }
  if (!status.network_notes().empty()) text += "\nThe network:\n";
  for (const std::string& note : status.network_notes())
    absl::StrAppend(&text, "  ", Printable(note), "\n");
  if (!status.ended_jobs().empty()) text += "\nEnded lately:\n";
  for (const proto::Status::Job& job : status.ended_jobs()) text += Headline(job);
  text.pop_back();
  return text;
}

std::string TrafficSummary(const proto::Status::Job& job) {
  uint64_t sent = 0;
  uint64_t received = 0;
  uint64_t delivered = 0;
  for (const proto::Status::Member& member : job.members()) {
    delivered += member.report().result_bytes();
    if (member.role() != proto::ROLE_SHARD) continue;
    sent += member.report().traffic().sent_bytes();
    received += member.report().traffic().received_bytes();
  }
  absl::btree_set<std::string> relays;
  for (const proto::Status::Tree& tree : job.trees()) {
    relays.insert(tree.relays().begin(), tree.relays().end());
  }
  return absl::StrFormat(
      "In %s the shards sent %s (%d bytes, framing included) and received %s.\n"
      "Unicast would have sent %s (%d bytes, which the workers received): %.2f times as much.\n%s",
      Counted(job.rounds(), "round"), FormatSize(sent), sent, FormatSize(received),
      FormatSize(delivered), delivered,
      static_cast<double>(delivered) / static_cast<double>(std::max<uint64_t>(sent, 1)),
      relays.empty()
          ? "The trees used no relay."
          : "Relays copied and summed on: " + Printable(absl::StrJoin(relays, ", ")) + ".");
}

}  // namespace banyan::cli
