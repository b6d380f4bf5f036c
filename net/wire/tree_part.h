// A TreePart is one process's part of a plan. The scheduler signs each process's part of each tree,
// and a stream opens with the receiver's part followed by those of its descendants. So a relay
// needs no configuration, and sends only to addresses that the scheduler named.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/ids.h"
#include "base/units.h"
#include "net/wire/cluster_key.h"
#include "net/wire/dial_target.h"
#include "net/wire/index_set.h"
#include "net/wire/transfer.h"

namespace banyan::net {

inline constexpr uint32_t kMaxShards = 1024;
inline constexpr uint32_t kMaxTreesPerShard = 256;
// A window holds at least this many of a round's largest chunks.
inline constexpr uint32_t kChunksPerWindow = 4;

// Windows cover this much delay, until members have measured more.
inline constexpr absl::Duration kUsualRoundTrip = absl::Milliseconds(1);

struct TreePart {
  struct Child {
    DialTarget target;
    std::string label;
    IndexSet ranks;      // These workers are at and below the child.
    uint32_t parts = 1;  // This many processes are at and below the child.
    // If set, this one of `multicasts` takes chunks to the child, in place of its stream.
    std::optional<uint32_t> multicast;
  };

  // A Multicast is one sender's datagrams, which switches replicate. A part has the one that
  // reaches its process, if any, and those that it sends.
  struct Multicast {
    std::string salt;  // The multicast's id and key derive from this random salt.
    std::string sender_ip;
    std::string parent_ip;  // The address is empty at the sender.
    // This is the process's number among the multicast's receivers. A switch that only passes the
    // datagrams on has none.
    std::optional<uint32_t> receiver;

    bool starts_here() const { return parent_ip.empty(); }
  };

  TreeKey key;
  uint32_t attempt = 0;
  uint32_t trees = 1;  // The root has this many trees.

  MemberId member{};  // Only this process may use the part.
  // Errors name the process by its label, such as "worker 3 on gpu07". The parent's is empty at the
  // root.
  std::string label;
  std::string parent_label;
  // The rank is set where the process takes part in the transfer, as a worker does.
  std::optional<Rank> rank;
  std::vector<Child> children;
  std::vector<Multicast> multicasts;

  Rate rate;
  bool paced = true;
  bool combine = true;
  uint32_t lanes = 1;
  // So many of the last lanes carry traffic that no grant can foresee, such as a table's rows. They
  // are neither paced nor multicast.
  uint32_t unbooked_lanes = 0;
  // Each lane of each stream has this many bytes of buffer, in each direction.
  uint64_t window_bytes = 0;
  // A child that is out of credit waits this long for a silent sibling.
  absl::Duration patience;
  absl::Duration dial_timeout;

  bool is_root() const { return parent_label.empty(); }
  uint32_t booked_lanes() const { return lanes - unbooked_lanes; }
};

// These two functions are for a target that travels outside a plan.
std::string EncodeTarget(const DialTarget& target);
std::optional<DialTarget> DecodeTarget(std::string_view bytes);

// Takes a label such as "worker 3 on gpu07" or "relay leaf0".
std::string_view NodeOfLabel(std::string_view label);

// Signs a whole tree, given depth first, and returns the root's opening.
std::string SignTree(std::span<const TreePart> parts, const ClusterKey& key);

struct OpenedTree {
  TreePart part;
  std::vector<std::string> child_openings;  // The openings are in the order of `part.children`.
};

// Checks the first part's signature and sense, and divides the rest among its children.
absl::StatusOr<OpenedTree> ReadOpening(std::string_view opening, const ClusterKey& key);

}  // namespace banyan::net
