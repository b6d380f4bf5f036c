#include "scheduler/plan_signer.h"

#include <algorithm>
#include <array>
#include <bit>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "memory/buffer_pool.h"
#include "model/chunk_schedule.h"
#include "net/control/registration.h"
#include "net/wire/tree_part.h"
#include "scheduler/addressing.h"
#include "scheduler/fabric/plan_shape.h"
#include "scheduler/multicast_layout.h"

namespace banyan::scheduler {
namespace {

// A window should cover the round trip at the tree's rate, unless the job's windows at one relay
// would then add up to more than kRelayBytesPerJob, or, for a far hop, those at a host to more than
// kMemberBytes.
constexpr uint64_t kRelayBytesPerJob = 96 * kMiB;
constexpr uint64_t kMemberBytes = kGiB;
// A window is only a limit, so where no rate is known, it allows for a fast link.
constexpr Rate kAssumedRate = Rate::Gbps(25);
constexpr uint64_t kMinWanted = 4 * kMiB;
constexpr uint64_t kMaxWantedNearby = 16 * kMiB;
constexpr uint64_t kMaxWantedFar = 256 * kMiB;
// Shared memory has no delay to cover, and is fastest while all that is under way fits in the
// cache.
constexpr uint64_t kSharedMemoryWindow = kMiB;

uint64_t ChooseWindow(const JobPlan& plan, const PlanSettings& settings, const Cluster& cluster) {
  Rate fastest;
  bool all_shared = settings.options.transport() == net::TransportChoice::kAuto;
  // The two counts are the most streams at any relay, and at any other node.
  std::array<uint64_t, 2> max_streams = {1, 1};
  absl::flat_hash_map<std::pair<bool, std::string_view>, uint64_t> streams;
  const auto count = [&](const TreeVertex& vertex) {
    const bool relay = vertex.role == TreeVertex::Role::kRelay;
    uint64_t& most = max_streams[relay ? 0 : 1];
    most = std::max(most, ++streams[{relay, vertex.node}]);
  };
  for (const JobTree& tree : plan.trees | std::views::join) {
    if (cluster.Paces(plan)) fastest = std::max(fastest, tree.rate);
    for (const TreeVertex& vertex : tree.vertices | std::views::drop(1)) {
      all_shared &= vertex.node == tree.vertices[0].node;
      count(vertex);
      count(tree.vertices[vertex.parent]);
    }
  }
  const uint64_t copies = settings.lanes * settings.stripes.count * settings.options.group_count();
  const auto covering = [](Rate rate, absl::Duration time, uint64_t most) {
    return static_cast<uint64_t>(std::clamp<double>(
        rate.bytes_per_second() * absl::ToDoubleSeconds(time), kMinWanted, most));
  };
  const uint64_t nearby =
      all_shared ? kSharedMemoryWindow : covering(fastest, net::kUsualRoundTrip, kMaxWantedNearby);
  uint64_t wanted = nearby;
  if (settings.round_trip > net::kUsualRoundTrip && !all_shared) {
    // Credit comes back in quarters of a window, and the size is rounded down to a power of two.
    const Rate rate = (cluster.Paces(plan) ? fastest : kAssumedRate) / settings.stripes.count;
    wanted = std::max(wanted, covering(rate, 3 * settings.round_trip, kMaxWantedFar));
  }
  const bool has_relays = max_streams[0] > 1;
  // However many streams a host has, it gets the windows that it would have nearby.
  const uint64_t affordable = has_relays ? kRelayBytesPerJob / (max_streams[0] * copies)
                                         : std::max(std::min(nearby, kRelayBytesPerJob / copies),
                                                    kMemberBytes / (max_streams[1] * copies));
  const uint64_t chosen = std::clamp(affordable, 64 * kKiB, wanted);
  return std::max<uint64_t>(
      cluster.options.window_bytes != 0 ? cluster.options.window_bytes : std::bit_floor(chosen),
      net::kChunksPerWindow * memory::BufferPool::Footprint(
                                  std::max(settings.options.chunk_size(), settings.chunk_bytes)));
}

// Datagrams need a grant to keep to, and are not encrypted. And a multicast goes at the pace of its
// slowest receiver, which a job that leaves out laggards could not tell from the rest. It also
// reaches all receivers, where a group's broadcast must leave out its source.
bool MayMulticast(bool paced, const PlanSettings& settings, const Cluster& cluster) {
  return paced && cluster.key.tls() == nullptr &&
         settings.options.transport() == net::TransportChoice::kAuto &&
         !settings.options.may_skip_workers() && !settings.workers_are_roots;
}

std::vector<MulticastVertex> MulticastVertices(
    const JobTree& tree, const std::string& job, const Cluster& cluster,
    const std::function<const Peer&(const TreeVertex&)>& peer_at) {
  std::vector<MulticastVertex> vertices(tree.vertices.size());
  std::vector<size_t> children(vertices.size());
  for (size_t index = 1; index < vertices.size(); ++index) {
    MulticastVertex& vertex = vertices[index];
    vertex.parent = tree.vertices[index].parent;
    vertex.child = children[vertex.parent]++;
    const Peer& own = peer_at(tree.vertices[index]);
    const Peer& parent = peer_at(tree.vertices[vertex.parent]);
    if (own.registration.has_forwarding()) {
      const proto::Forwarding& plane = own.registration.forwarding();
      vertex.replicates = {static_cast<uint16_t>(plane.id()),
                           static_cast<size_t>(plane.ports_size())};
    } else if (!parent.registration.has_forwarding()) {
      continue;
    }
    const absl::StatusOr<std::string> parent_ip = HopHost(own.registration, parent.registration);
    vertex.reachable = parent_ip.ok() && own.takes_datagrams(job) && parent.takes_datagrams(job) &&
                       cluster.fabric.HasLinkUp(parent.node(), own.node());
    const auto direct = std::ranges::find(parent.cards, own.node(), &WiredCard::leads_to);
    vertex.parent_ip = direct != parent.cards.end() ? direct->card.ip() : parent_ip.value_or("");
  }
  return vertices;
}

// Cuts out the workers that do not stay, with the relays that led only to such workers. Their
// children go to their parents.
JobTree Pruned(JobTree tree, absl::FunctionRef<bool(Rank)> is_kept) {
  std::vector<bool> stays(tree.vertices.size());
  std::vector<bool> leads_on(tree.vertices.size());
  for (size_t index = tree.vertices.size(); index-- > 0;) {
    const TreeVertex& vertex = tree.vertices[index];
    stays[index] =
        vertex.role == TreeVertex::Role::kWorker ? is_kept(vertex.index) : leads_on[index];
    if (stays[index] || leads_on[index]) leads_on[vertex.parent] = true;
  }
  JobTree own{.rate = tree.rate};
  std::vector<uint32_t> servers(tree.vertices.size());  // A vertex's children get this parent.
  for (size_t index = 0; index < tree.vertices.size(); ++index) {
    TreeVertex& vertex = tree.vertices[index];
    servers[index] = vertex.parent = servers[vertex.parent];
    if (!stays[index]) continue;
    servers[index] = own.vertices.size();
    own.vertices.push_back(std::move(vertex));
  }
  return own;
}

// The plan's workers are the places in a group. ForGroup gives them their ranks in one group,
// without those that have left.
JobTree ForGroup(JobTree tree, const PlanSettings& settings, uint32_t group) {
  if (settings.workers_are_roots) {
    const Rank root = tree.vertices.front().index;
    return Pruned(std::move(tree), [root](Rank rank) { return rank != root; });
  }
  const net::Groups groups = settings.options.groups();
  if (groups.count == 1) return tree;
  for (TreeVertex& vertex : tree.vertices) {
    if (vertex.role == TreeVertex::Role::kWorker) vertex.index = groups.RankOf(group, vertex.index);
  }
  tree.rate = tree.rate / groups.count;
  return Pruned(std::move(tree), [&](Rank rank) { return settings.ranks.Contains(rank); });
}

// Returns the tree's parts depth first. `common` has the fields that all of them share.
absl::StatusOr<std::vector<net::TreePart>> Divide(
    const JobTree& tree, const net::TreePart& common, const PlanSettings& settings,
    const Cluster& cluster, const std::function<const Peer&(const TreeVertex&)>& peer_at) {
  const net::JobOptions& options = settings.options;
  const size_t count = tree.vertices.size();
  std::vector<net::TreePart> parts(count, common);
  std::vector<net::TreePart::Child> subtrees(count);
  std::vector<std::vector<size_t>> children(count);
  // Parents come before their children, so going backwards finishes each subtree in time.
  for (size_t index = count; index-- > 0;) {
    const TreeVertex& vertex = tree.vertices[index];
    net::TreePart& part = parts[index];
    net::TreePart::Child& subtree = subtrees[index];
    part.member = MemberId{peer_at(vertex).identity()};
    part.label = subtree.label = Label(vertex);
    if (vertex.role == TreeVertex::Role::kWorker) {
      part.rank = vertex.index;
      subtree.ranks.Add(vertex.index);
    }
    for (const size_t child : children[index] | std::views::reverse) {
      subtree.ranks.Add(subtrees[child].ranks);
      subtree.parts += subtrees[child].parts;
      part.children.push_back(std::move(subtrees[child]));
    }
    if (index == 0) break;
    const TreeVertex& parent = tree.vertices[vertex.parent];
    part.parent_label = Label(parent);
    absl::StatusOr<net::DialTarget> target =
        ChooseHop(cluster.fabric, EndAt(peer_at(parent), part.parent_label),
                  EndAt(peer_at(vertex), part.label), options.transport(),
                  settings.stripes.StripeOf(common.key.tree));
    if (!target.ok()) {
      return WithContext(target.status(), absl::StrCat("no data can flow on the hop from ",
                                                       part.parent_label, " to ", part.label));
    }
    subtree.target = *std::move(target);
    const auto cards = static_cast<uint32_t>(subtree.target.tcp_rails.size());
    const uint32_t flows = cards == 0 ? vertex.flows.hashed : cards * vertex.flows.each_card;
    subtree.target.flows =
        options.connections() != 0 ? options.connections() : std::min(flows, net::kMaxFlows);
    subtree.target.era = settings.era;
    children[vertex.parent].push_back(index);
  }
  if (MayMulticast(common.paced, settings, cluster))
    LayOutMulticasts(MulticastVertices(tree, settings.name, cluster, peer_at), parts);
  std::vector<net::TreePart> depth_first;
  for (std::vector<size_t> stack = {0}; !stack.empty();) {
    const size_t index = stack.back();
    stack.pop_back();
    stack.insert(stack.end(), children[index].begin(), children[index].end());
    depth_first.push_back(std::move(parts[index]));
  }
  return depth_first;
}

}  // namespace

std::string Label(const TreeVertex& vertex) {
  if (vertex.role == TreeVertex::Role::kRelay) return "relay " + vertex.node;
  return absl::StrCat(vertex.role == TreeVertex::Role::kShard ? "shard " : "worker ", vertex.index,
                      " on ", vertex.node);
}

absl::StatusOr<std::vector<proto::Plan>> SignPlan(
    const net::TransferId& transfer, const JobPlan& plan, const PlanSettings& settings,
    const Cluster& cluster, const std::function<const Peer&(const TreeVertex&)>& peer_at) {
  net::TreePart common{
      .key = {.transfer = transfer, .epoch = settings.epoch},
      .attempt = settings.attempt,
      .paced = cluster.Paces(plan),
      .combine = settings.options.combines(),
      .lanes = settings.lanes,
      .unbooked_lanes = settings.has_rows ? 1U : 0U,
      .window_bytes = ChooseWindow(plan, settings, cluster),
      // Both waits end well before the workers' own waits do.
      .patience = std::min(settings.timeout / 4, absl::Seconds(5)),
      .dial_timeout = std::min({settings.timeout / 2, settings.longest_dial, absl::Seconds(10)})};
  proto::Plan header;
  header.set_epoch(settings.epoch);
  header.set_window_bytes(common.window_bytes);
  for (const JobTree& tree : plan.trees | std::views::join) {
    header.set_depth(std::max(header.depth(), Depth(tree)));
    if (common.paced) header.set_rate_bps(header.rate_bps() + tree.rate.bits_per_second());
  }

  header.set_turns(TurnsOnPath(plan));
  header.set_duty(DutyOfBusiest(plan));

  const uint32_t stripes = settings.stripes.count;
  const uint32_t groups = settings.options.group_count();
  header.set_rate_bps(header.rate_bps() / groups);
  std::vector<proto::Plan> messages(plan.trees.size(), header);
  for (uint32_t shard = 0; shard < plan.trees.size(); ++shard) {
    common.key.root = shard;
    common.trees = plan.trees[shard].size() * stripes;
    for (uint32_t number = 0; number < common.trees * groups; ++number) {
      const uint32_t group = number / common.trees;
      common.key.transfer.group = transfer.group + group;
      common.key.tree = number % common.trees;
      const JobTree tree = ForGroup(plan.trees[shard][common.key.tree / stripes], settings, group);
      std::string& opening = *messages[shard].add_trees();
      if (tree.vertices.empty()) continue;
      common.rate = tree.rate / stripes;
      BANYAN_ASSIGN_OR_RETURN(const std::vector<net::TreePart> parts,
                              Divide(tree, common, settings, cluster, peer_at));
      opening = net::SignTree(parts, cluster.key);
    }
  }
  return messages;
}

absl::StatusOr<std::string> SignStream(const net::TreeKey& stream, const HopEnd& shard,
                                       const HopEnd& receiver, net::TransportChoice transport,
                                       absl::Duration dial_timeout, const Cluster& cluster) {
  BANYAN_ASSIGN_OR_RETURN(net::DialTarget target,
                          ChooseHop(cluster.fabric, shard, receiver, transport));
  target.era = stream.epoch;
  // A half-precision chunk's gradient is twice its size.
  net::TreePart root{.key = stream,
                     .member = MemberId{shard.registration.identity()},
                     .label = std::string(shard.label),
                     .rate = Rate::Gbps(1),
                     .paced = false,
                     .window_bytes = uint64_t{2} * net::kChunksPerWindow * model::kMaxChunkBytes,
                     .dial_timeout = dial_timeout};
  net::TreePart leaf = root;
  leaf.member = MemberId{receiver.registration.identity()};
  leaf.parent_label = std::exchange(leaf.label, receiver.label);
  leaf.rank = 0;
  root.children.push_back({std::move(target), leaf.label, net::IndexSet::Of(0)});
  return net::SignTree(std::array{root, leaf}, cluster.key);
}

}  // namespace banyan::scheduler
