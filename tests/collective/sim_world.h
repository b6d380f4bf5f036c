// A world of simulated ranks that follow one list of collectives, and the results that are due.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "collective/rank_member.h"
#include "tests/sim/cluster.h"

namespace banyan::sim {

struct Planned {
  size_t group = 0;
  collective::Kind kind = collective::Kind::kAllReduce;
  kernels::ElementType type = kernels::ElementType::kFloat32;
  net::Reduction reduction = net::Reduction::kNone;
  uint32_t root = 0;
  uint64_t elements = 0;         // The whole vector has so many.
  std::vector<uint64_t> counts;  // It is empty for even parts.
  bool in_place = false;
};

struct WorldScript {
  std::vector<std::string> nodes;  // Each rank has one.
  std::vector<std::vector<Rank>> groups;
  std::vector<Planned> calls;
  size_t overlap = 4;  // A rank has at most so many calls under way.
  absl::Duration timeout = absl::Seconds(120);
  bool deterministic = false;
};

WorldScript RandomWorld(uint64_t seed);

// It must not outlive the cluster's last event.
class SimWorld {
 public:
  SimWorld(Cluster& cluster, WorldScript script);
  ~SimWorld();

  // These two change what one rank does, before the start.
  void Replace(Rank rank, size_t call, Planned other) {
    ranks_[rank].calls[call] = std::move(other);
  }
  void StopAfter(Rank rank, size_t calls) { ranks_[rank].calls.resize(calls); }
  void Start();
  void Close(Rank rank);
  void Close();

  size_t size() const { return ranks_.size(); }
  Process& process(Rank rank) { return *ranks_[rank].process; }
  uint64_t started_calls() const { return started_; }
  uint64_t finished_calls() const { return finished_; }
  bool ended() const;
  bool closed() const { return open_groups_ == 0; }

  bool IsRight(Rank rank, size_t call) const;
  // It gives the message of the rank's first call that has failed.
  std::string ErrorAt(Rank rank) const;
  // It has a line for each call that has failed, has not ended, or has a wrong result.
  std::vector<std::string> Problems() const;

 private:
  struct Made {
    std::vector<uint64_t> whole;  // Both are words, for their alignment.
    std::vector<uint64_t> part;
    std::optional<absl::Status> outcome;
    bool right = false;
  };
  struct SimRank {
    Process* process = nullptr;
    collective::RankMember* member = nullptr;
    std::vector<Planned> calls;
    std::map<size_t, Made> made;
    size_t next = 0;
    size_t under_way = 0;
  };

  std::optional<uint32_t> PlaceOf(Rank rank, size_t group) const;
  JobId IdOf(size_t group) const;
  void Continue(Rank rank);
  void Make(Rank rank, size_t index, uint32_t place);

  Cluster& cluster_;
  const WorldScript script_;
  std::deque<SimRank> ranks_;
  uint64_t started_ = 0;
  uint64_t finished_ = 0;
  size_t open_groups_ = 0;
  // The cluster's members may end calls as they are destroyed.
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>(true);
};

}  // namespace banyan::sim
