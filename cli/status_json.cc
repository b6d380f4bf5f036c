
#include "base/json.h"
#include "base/text.h"
#include "cli/status_view.h"

namespace banyan::cli {
namespace {

template <typename List, typename Convert>
Json Array(const List& list, Convert convert) {
  Json array = Json::array();
  for (const auto& item : list) array.push_back(convert(item));
  return array;
}

Json Hop(const proto::Report::Hop& hop) {
  return {{"to", Printable(hop.to())},
          {"transport", Printable(hop.transport())},
          {"why_tcp", Printable(hop.why_tcp())},
          {"avoided_flows", hop.avoided_flows()}};
}

Json Card(const proto::Status::Card& card) {
  return {{"name", Printable(card.name())},
          {"ip", Printable(card.ip())},
          {"leads_to", Printable(card.leads_to())}};
}

Json Rdma(const proto::Report::Rdma& rdma) {
  return {{"written", rdma.written()},
          {"landed", rdma.landed()},
          {"posts", rdma.posts()},
          {"requests", rdma.requests()},
          {"completions", rdma.completions()},
          {"copies", rdma.copies()},
          {"registrations", rdma.registrations()}};
}

Json Datagrams(const proto::Report::Datagrams& datagrams) {
  return {{"sent_bytes", datagrams.sent_bytes()},
          {"unicast_repair_bytes", datagrams.unicast_repair_bytes()},
          {"multicast_repair_bytes", datagrams.multicast_repair_bytes()},
          {"slowdowns", datagrams.slowdowns()},
          {"received_bytes", datagrams.received_bytes()},
          {"rejected", datagrams.rejected()}};
}

Json Forwarding(const proto::Forwarding& plane) {
  Json packets = Json::object();
  for (const auto& each : plane.packets()) packets[Printable(each.outcome())] = each.count();
  return {{"id", plane.id()},
          {"ports", Array(plane.ports(), Printable)},
          {"admissions", plane.admissions()},
          {"packets", packets}};
}

Json MemberJson(const proto::Status::Member& member) {
  const proto::Report& report = member.report();
  Json json = {{"node", Printable(member.node())},
               {"address", Printable(member.address())},
               {"streams", report.streams()},
               {"connections", report.connections()},
               {"buffer_bytes", report.buffer_bytes()},
               {"longest_turn_s", report.longest_turn_seconds()},
               {"sent_bytes", report.traffic().sent_bytes()},
               {"received_bytes", report.traffic().received_bytes()},
               {"sent_tensor_bytes", report.traffic().sent_tensor_bytes()},
               {"received_tensor_bytes", report.traffic().received_tensor_bytes()},
               {"hops", Array(report.hops(), Hop)}};
  if (!member.cards().empty()) json["cards"] = Array(member.cards(), Card);
  if (report.has_rdma()) json["rdma"] = Rdma(report.rdma());
  if (report.has_datagrams()) json["datagrams"] = Datagrams(report.datagrams());
  if (report.has_forwarding()) json["forwarding"] = Forwarding(report.forwarding());
  if (member.role() == proto::ROLE_SHARD && !member.spare()) json["shard"] = member.index();
  if (member.role() == proto::ROLE_WORKER) {
    json["rank"] = member.index();
    json["left"] = member.left();
    json["compute_s"] = report.work().recent_compute_seconds();
    json["times_late"] = report.work().late();
    json["slow"] = member.slow() || member.detached();
    json["detached"] = member.detached();
  }
  return json;
}

Json Tree(const proto::Status::Tree& tree) {
  return {{"shard", tree.shard()},
          {"rate_bps", tree.rate_bps()},
          {"depth", tree.depth()},
          {"relays", Array(tree.relays(), Printable)}};
}

Json JobJson(const proto::Status::Job& job) {
  Json json = {{"name", Printable(job.name())},
               {"attempt", job.attempt()},
               {"state", job.state()},
               {"detail", Printable(job.detail())},
               {"routing", Printable(job.routing())},
               {"epoch", job.epoch()},
               {"rounds", job.rounds()},
               {"granted_bps", job.granted_bps()},
               {"regroupings", job.regroupings()},
               {"checkpoint_rounds", job.has_checkpoint() ? Json(job.checkpoint()) : Json()},
               {"checkpoint_error", Printable(job.checkpoint_error())},
               {"shards", Json::array()},
               {"standbys", Json::array()},
               {"spares", Json::array()},
               {"workers", Json::array()},
               {"trees", Array(job.trees(), Tree)}};
  for (const proto::Status::Member& member : job.members()) {
    const char* servers = member.standby() ? "standbys" : member.spare() ? "spares" : "shards";
    json[member.role() == proto::ROLE_SHARD ? servers : "workers"].push_back(MemberJson(member));
  }
  return json;
}

Json FeedJson(const proto::Status::Feed& feed) {
  Json json = {{"name", Printable(feed.name())},
               {"version", feed.has_version() ? Json(feed.version()) : Json()},
               {"detail", Printable(feed.detail())},
               {"publishers", Json::array()},
               {"subscribers", Json::array()}};
  for (const proto::Status::Member& member : feed.members()) {
    const bool publishes = member.role() == proto::ROLE_PUBLISHER;
    Json& added = json[publishes ? "publishers" : "subscribers"].emplace_back(MemberJson(member));
    if (publishes) added["rank"] = member.index();
    added["version"] = member.has_version() ? Json(member.version()) : Json();
  }
  return json;
}

Json LinkJson(const proto::Status::Link& link) {
  return {
      {"from", Printable(link.from())},
      {"to", Printable(link.to())},
      {"state", link.state()},
      {"booked_bps", link.booked_bps()},
      {"capacity_bps", link.capacity_bps()},
      {"derated_from_bps", link.has_derated_from_bps() ? Json(link.derated_from_bps()) : Json()}};
}

}  // namespace

std::string StatusAsJson(const proto::Status& status) {
  const Json json = {{"relays", Array(status.relays(), MemberJson)},
                     {"missing_relays", Array(status.missing_relays(), Printable)},
                     {"jobs", Array(status.jobs(), JobJson)},
                     {"ended_jobs", Array(status.ended_jobs(), JobJson)},
                     {"feeds", Array(status.feeds(), FeedJson)},
                     {"links", Array(status.links(), LinkJson)},
                     {"network_notes", Array(status.network_notes(), Printable)}};
  return json.dump();
}

}  // namespace banyan::cli
