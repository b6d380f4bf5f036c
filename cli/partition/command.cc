#include "cli/partition/command.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "base/status.h"
#include "base/text.h"
#include "cli/fabric/output.h"
#include "cli/partition/report.h"
#include "planning/topology/input_file.h"
#include "planning/topology/topology_file.h"

namespace banyan::cli {
namespace {

absl::Status CheckRange(std::string_view flag, double value, double least, double most) {
  if (value >= least && value <= most) return absl::OkStatus();
  return Invalid(
      absl::StrFormat("%s must be from %.13g to %.13g, not %.13g", flag, least, most, value));
}

absl::StatusOr<partition::Terms> ReadTerms(const PartitionOptions& options) {
  BANYAN_RETURN_IF_ERROR(CheckRange("--batch", options.batch, 1, partition::kMaxBatch));
  BANYAN_RETURN_IF_ERROR(CheckRange("--replicas", options.replicas, 1, partition::kMaxRankSlots));
  BANYAN_RETURN_IF_ERROR(CheckRange("--ranks-per-host", options.ranks_per_host, 1, 64));
  BANYAN_RETURN_IF_ERROR(CheckRange("--parameter-copies", options.parameter_copies, 1, 64));
  for (const partition::Schedule schedule :
       {partition::Schedule::kGPipe, partition::Schedule::kOneFOneB}) {
    if (!absl::EqualsIgnoreCase(options.schedule, ScheduleName(schedule))) continue;
    return partition::Terms{.batch = static_cast<uint32_t>(options.batch),
                            .replicas = static_cast<uint32_t>(options.replicas),
                            .schedule = schedule,
                            .parameter_copies = options.parameter_copies};
  }
  return Invalid("--schedule must be gpipe or 1f1b, not ", Quoted(options.schedule));
}

absl::StatusOr<double> ParseMemory(std::string_view text) {
  BANYAN_ASSIGN_OR_RETURN(const uint64_t bytes, ParseSize(text));
  return static_cast<double>(bytes);
}

absl::StatusOr<double> ParseSpeed(std::string_view text) {
  double speed = 0;
  if (!absl::SimpleAtod(text, &speed)) return Invalid(Quoted(text), " is not a number");
  BANYAN_RETURN_IF_ERROR(CheckRange("a speed", speed, 1e-6, 1e6));
  return speed;
}

absl::Status SetForHosts(const planning::Topology& topology, const std::vector<std::string>& texts,
                         absl::StatusOr<double> (*parse)(std::string_view),
                         double partition::RankSlot::* field,
                         std::vector<partition::RankSlot>& slots) {
  std::map<planning::NodeId, double> named;
  for (const std::string_view text : texts) {
    const size_t sign = text.rfind('=');
    BANYAN_ASSIGN_OR_RETURN(const double value, parse(text.substr(sign + 1)));
    if (sign == std::string_view::npos) {
      for (partition::RankSlot& slot : slots) slot.*field = value;
      continue;
    }
    BANYAN_ASSIGN_OR_RETURN(const auto hosts, topology.ResolveHosts(text.substr(0, sign)));
    for (const planning::NodeId host : hosts) named[host] = value;
  }
  for (partition::RankSlot& slot : slots) {
    if (named.contains(slot.host)) slot.*field = named[slot.host];
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<partition::RankSlot>> ReadRankSlots(const planning::Topology& topology,
                                                               const PartitionOptions& options) {
  const absl::StatusOr<std::vector<planning::NodeId>> hosts = topology.ResolveHosts(options.hosts);
  if (!hosts.ok()) return Invalid("--hosts: ", hosts.status().message());
  if (hosts->size() * options.ranks_per_host > partition::kMaxRankSlots)
    return Invalid("--hosts has more than the limit of ", partition::kMaxRankSlots, " ranks");
  std::vector<partition::RankSlot> slots;
  std::set<planning::NodeId> seen;
  for (const planning::NodeId host : *hosts) {
    if (!seen.insert(host).second) {
      return Invalid("--hosts names ", Quoted(topology.name(host)),
                     " twice; for several GPUs on each host, give --ranks-per-host");
    }
    slots.insert(slots.end(), options.ranks_per_host, partition::RankSlot{host});
  }
  BANYAN_RETURN_IF_ERROR(WithContext(SetForHosts(topology, options.host_memory, ParseMemory,
                                                 &partition::RankSlot::memory_bytes, slots),
                                     "--host-memory"));
  BANYAN_RETURN_IF_ERROR(WithContext(
      SetForHosts(topology, options.host_speed, ParseSpeed, &partition::RankSlot::speed, slots),
      "--host-speed"));
  return slots;
}

}  // namespace

absl::Status RunPartition(const PartitionOptions& options, std::ostream& out) {
  BANYAN_ASSIGN_OR_RETURN(const partition::Terms terms, ReadTerms(options));
  BANYAN_ASSIGN_OR_RETURN(planning::Topology topology, planning::LoadTopology(options.topology));
  BANYAN_ASSIGN_OR_RETURN(const std::vector<partition::RankSlot> slots,
                          ReadRankSlots(topology, options));
  BANYAN_ASSIGN_OR_RETURN(const std::string bytes,
                          planning::ReadInputFile(options.profile, partition::kMaxProfileBytes));
  BANYAN_ASSIGN_OR_RETURN(const partition::Profile profile,
                          partition::ParseProfile(bytes, options.profile));
  planning::Network network(std::move(topology));
  network.AddExpectedRelays();
  BANYAN_ASSIGN_OR_RETURN(const partition::Partition plan,
                          partition::PlanPartition(profile, network, slots, terms));
  BANYAN_RETURN_IF_ERROR(
      WritePicture(options.svg, [&](std::ostream& picture) { WriteTimelineSvg(plan, picture); }));
  (options.json ? WriteJson : WriteText)({profile, network.topology(), plan}, out);
  return absl::OkStatus();
}

}  // namespace banyan::cli
