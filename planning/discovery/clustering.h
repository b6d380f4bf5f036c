// A Clustering puts hosts into groups, from votes on whether two belong together. Votes may be few,
// and some may be wrong. It is a plain value.
#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace banyan::planning {

struct Vote {
  uint32_t a = 0;
  uint32_t b = 0;
  bool together = false;
};

struct VoteCount {
  int together = 0;
  int apart = 0;

  // Luck makes far hosts look near more often than noise makes near ones look far.
  int score() const { return together - 2 * apart; }
  bool empty() const { return together + apart == 0; }
  void Add(const VoteCount& other) {
    together += other.together;
    apart += other.apart;
  }
};

class Clustering {
 public:
  Clustering(size_t hosts, std::span<const Vote> votes);

  // Groups are numbered in the order of their first hosts.
  const std::vector<uint32_t>& group_of() const { return group_of_; }
  const std::vector<std::vector<uint32_t>>& groups() const { return groups_; }
  VoteCount Between(uint32_t group, uint32_t other) const;
  // Counts the votes that put the host together with others of its own group.
  int Support(uint32_t host) const { return support_[host]; }

 private:
  void Merge(std::span<const Vote> votes);
  void MoveMisfits(std::span<const Vote> votes);

  std::vector<uint32_t> group_of_;
  std::vector<std::vector<uint32_t>> groups_;
  absl::flat_hash_map<std::pair<uint32_t, uint32_t>, VoteCount> between_;
  std::vector<int> support_;
};

}  // namespace banyan::planning
