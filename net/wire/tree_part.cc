#include "net/wire/tree_part.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/status.h"
#include "model/chunk_schedule.h"
#include "net/wire/frame.h"
#include "proto/plan.pb.h"

namespace banyan::net {
namespace {

using RailList = google::protobuf::RepeatedPtrField<proto::TreePart::Rail>;

void WriteRails(const std::vector<Rail>& rails, RailList& out) {
  for (const Rail& rail : rails) {
    proto::TreePart::Rail& added = *out.Add();
    added.set_from_ip(rail.from_ip);
    added.set_to_ip(rail.to_ip);
    added.set_port(rail.port);
  }
}

std::vector<Rail> ReadRails(const RailList& in) {
  std::vector<Rail> rails;
  for (const proto::TreePart::Rail& rail : in | std::views::take(kMaxFlows))
    rails.push_back({rail.from_ip(), rail.to_ip(), static_cast<uint16_t>(rail.port())});
  return rails;
}

using RdmaRailList = google::protobuf::RepeatedPtrField<proto::TreePart::RdmaRail>;

void WriteRails(const std::vector<RdmaRail>& rails, RdmaRailList& out) {
  for (const RdmaRail& rail : rails) {
    proto::TreePart::RdmaRail& added = *out.Add();
    added.set_from(rail.from);
    added.set_to(rail.to);
  }
}

std::vector<RdmaRail> ReadRails(const RdmaRailList& in) {
  std::vector<RdmaRail> rails;
  for (const proto::TreePart::RdmaRail& rail : in | std::views::take(kMaxFlows))
    rails.push_back({rail.from(), rail.to()});
  return rails;
}

void WriteTarget(const DialTarget& target, proto::TreePart::Child& out) {
  out.set_address(target.address);
  out.set_local_name(target.local_name);
  out.set_flows(target.flows);
  WriteRails(target.rails, *out.mutable_rails());
  WriteRails(target.spare_rails, *out.mutable_spare_rails());
  WriteRails(target.tcp_rails, *out.mutable_tcp_rails());
  out.set_rdma_only(target.rdma_only);
  out.set_why_tcp(target.why_tcp);
  out.set_era(target.era);
  out.set_engine(target.engine);
}

DialTarget ReadTarget(const proto::TreePart::Child& in) {
  return {.address = in.address(),
          .local_name = in.local_name(),
          .flows = std::clamp(in.flows(), 1U, kMaxFlows),
          .rails = ReadRails(in.rails()),
          .spare_rails = ReadRails(in.spare_rails()),
          .tcp_rails = ReadRails(in.tcp_rails()),
          .rdma_only = in.rdma_only(),
          .why_tcp = in.why_tcp(),
          .era = in.era(),
          .engine = in.engine()};
}

std::string Serialize(const TreePart& part) {
  proto::TreePart out;
  out.set_job(static_cast<uint64_t>(part.key.transfer.job));
  out.set_purpose(static_cast<uint32_t>(part.key.transfer.purpose));
  out.set_group(part.key.transfer.group);
  out.set_epoch(part.key.epoch);
  out.set_root(part.key.root);
  out.set_tree(part.key.tree);
  out.set_attempt(part.attempt);
  out.set_trees(part.trees);
  out.set_member(static_cast<uint64_t>(part.member));
  out.set_label(part.label);
  out.set_parent_label(part.parent_label);
  if (part.rank) out.set_rank(*part.rank);
  for (const TreePart::Child& child : part.children) {
    proto::TreePart::Child& added = *out.add_children();
    WriteTarget(child.target, added);
    added.set_label(child.label);
    added.set_ranks(child.ranks.Encoded());
    added.set_parts(child.parts);
    if (child.multicast) added.set_multicast(*child.multicast);
  }
  for (const TreePart::Multicast& multicast : part.multicasts) {
    proto::TreePart::Multicast& added = *out.add_multicasts();
    added.set_salt(multicast.salt);
    added.set_sender_ip(multicast.sender_ip);
    added.set_parent_ip(multicast.parent_ip);
    if (multicast.receiver) added.set_receiver(*multicast.receiver);
  }
  out.set_unbooked_lanes(part.unbooked_lanes);
  out.set_rate_bps(part.rate.bits_per_second());
  out.set_paced(part.paced);
  out.set_combine(part.combine);
  out.set_lanes(part.lanes);
  out.set_window_bytes(part.window_bytes);
  out.set_patience_ms(absl::ToInt64Milliseconds(part.patience));
  out.set_dial_timeout_ms(absl::ToInt64Milliseconds(part.dial_timeout));
  return out.SerializeAsString();
}

// Every multicast leads somewhere, and a process that needs the chunks itself receives them.
bool HasSoundMulticasts(const TreePart& part) {
  size_t in_multicasts = 0;
  for (uint32_t index = 0; index < part.multicasts.size(); ++index) {
    const TreePart::Multicast& multicast = part.multicasts[index];
    const size_t children = std::ranges::count(part.children, index, &TreePart::Child::multicast);
    in_multicasts += children;
    const bool sound =
        multicast.starts_here()
            ? children > 0 && !multicast.receiver
            : index == 0 && !part.is_root() && multicast.receiver.value_or(0) < kMaxWorkers &&
                  multicast.receiver.has_value() == (part.rank || children < part.children.size());
    if (!sound || multicast.salt.size() != ClusterKey::kNonceBytes) return false;
  }
  const auto has_multicast = [](const TreePart::Child& child) {
    return child.multicast.has_value();
  };
  return std::cmp_equal(in_multicasts, std::ranges::count_if(part.children, has_multicast));
}

absl::StatusOr<TreePart> Parse(std::string_view bytes) {
  proto::TreePart in;
  if (!in.ParseFromString(bytes)) return ProtocolError("a plan cannot be read");
  const TransferId transfer{JobId{in.job()}, static_cast<Purpose>(in.purpose()), in.group()};
  TreePart part{.key = {transfer, in.epoch(), in.root(), in.tree()},
                .attempt = in.attempt(),
                .trees = in.trees(),
                .member = MemberId{in.member()},
                .label = in.label(),
                .parent_label = in.parent_label(),
                .rate = Rate::BitsPerSecond(in.rate_bps()),
                .paced = in.paced(),
                .combine = in.combine(),
                .lanes = in.lanes(),
                .unbooked_lanes = in.unbooked_lanes(),
                .window_bytes = in.window_bytes(),
                .patience = absl::Milliseconds(in.patience_ms()),
                .dial_timeout = absl::Milliseconds(in.dial_timeout_ms())};
  IndexSet below;
  if (in.has_rank()) {
    part.rank = in.rank();
    below = IndexSet::Of(in.rank());
  }
  for (const proto::TreePart::Child& child : in.children()) {
    std::optional<IndexSet> ranks = IndexSet::Decode(child.ranks());
    if (!ranks || ranks->empty() || ranks->Intersects(below) || child.parts() == 0) {
      return ProtocolError("a plan's children do not divide its workers");
    }
    below.Add(*ranks);
    part.children.push_back({ReadTarget(child), child.label(), *std::move(ranks), child.parts()});
    if (child.has_multicast()) part.children.back().multicast = child.multicast();
  }
  for (const proto::TreePart::Multicast& multicast : in.multicasts()) {
    part.multicasts.push_back({multicast.salt(), multicast.sender_ip(), multicast.parent_ip()});
    if (multicast.has_receiver()) part.multicasts.back().receiver = multicast.receiver();
  }
  const bool sound = !below.empty() && part.key.root < kMaxShards && part.key.tree < part.trees &&
                     part.trees <= kMaxTreesPerShard * kMaxEngines &&
                     std::isfinite(in.rate_bps()) && in.rate_bps() > 0 &&
                     part.window_bytes >= kChunksPerWindow * model::kMinChunkBytes &&
                     part.window_bytes <= kGiB && part.lanes > 0 &&
                     part.lanes <= model::kMaxLanes && part.unbooked_lanes <= part.lanes;
  if (!sound || !HasSoundMulticasts(part)) return ProtocolError("a plan's values are out of range");
  return part;
}

}  // namespace

std::string EncodeTarget(const DialTarget& target) {
  proto::TreePart::Child out;
  WriteTarget(target, out);
  return out.SerializeAsString();
}

std::optional<DialTarget> DecodeTarget(std::string_view bytes) {
  proto::TreePart::Child in;
  return in.ParseFromString(bytes) ? std::optional(ReadTarget(in)) : std::nullopt;
}

std::string_view NodeOfLabel(std::string_view label) {
  constexpr std::string_view kRelay = "relay ";
  constexpr std::string_view kOn = " on ";
  if (label.starts_with(kRelay)) return label.substr(kRelay.size());
  const size_t on = label.find(kOn);
  return on == std::string_view::npos ? label : label.substr(on + kOn.size());
}

std::string SignTree(std::span<const TreePart> parts, const ClusterKey& key) {
  proto::Opening opening;
  for (const TreePart& part : parts) {
    proto::SignedPart& added = *opening.add_parts();
    added.set_part(Serialize(part));
    added.set_signature(key.Sign(ClusterKey::Use::kPlan, added.part()));
  }
  return opening.SerializeAsString();
}

absl::StatusOr<OpenedTree> ReadOpening(std::string_view opening, const ClusterKey& key) {
  proto::Opening in;
  if (!in.ParseFromString(opening) || in.parts().empty()) {
    return ProtocolError("a stream's opening cannot be read");
  }
  if (!key.Verify(ClusterKey::Use::kPlan, in.parts(0).part(), in.parts(0).signature())) {
    return absl::PermissionDeniedError("the plan does not carry the scheduler's signature");
  }
  OpenedTree opened;
  BANYAN_ASSIGN_OR_RETURN(opened.part, Parse(in.parts(0).part()));
  int next = 1;
  for (const TreePart::Child& child : opened.part.children) {
    if (child.parts > static_cast<uint32_t>(in.parts_size() - next)) {
      return ProtocolError("a stream's opening lacks its children's parts");
    }
    proto::Opening subtree;
    for (uint32_t i = 0; i < child.parts; ++i) subtree.add_parts()->Swap(in.mutable_parts(next++));
    opened.child_openings.push_back(subtree.SerializeAsString());
  }
  return opened;
}

}  // namespace banyan::net
