// ShardTrees are the trees of which a shard is the root under its job's newest plan. The shard
// numbers them through all groups. They change only while the engines are paused.
#pragma once

#include <cstdint>
#include <vector>

#include "model/chunk_schedule.h"
#include "net/wire/groups.h"
#include "net/wire/transfer.h"

namespace banyan::server {

class ShardTrees {
 public:
  ShardTrees(JobId job, uint32_t shard, net::Groups groups, const net::IndexSet& ranks)
      : first_{.transfer = {job, net::Purpose::kRound}, .root = shard} {
    for (uint32_t group = 0; group < groups.count; ++group)
      ranks_.push_back(groups.Among(group, ranks));
  }

  void OnPlan(uint64_t epoch, uint32_t trees) {
    first_.epoch = epoch;
    in_group_ = trees / groups();
  }

  uint32_t shard() const { return first_.root; }
  uint32_t groups() const { return ranks_.size(); }
  uint32_t in_group() const { return in_group_; }
  // A group with no ranks has no trees, though it has their numbers.
  const net::IndexSet& RanksOfGroup(uint32_t group) const { return ranks_[group]; }
  const net::IndexSet& RanksOf(uint32_t tree) const { return ranks_[tree / in_group_]; }

  uint32_t Number(uint32_t group, uint32_t tree) const { return group * in_group_ + tree; }
  uint32_t Number(const net::TreeKey& key) const { return Number(key.transfer.group, key.tree); }
  uint32_t TreeOf(const model::ChunkSchedule& schedule, model::ChunkId id) const {
    return Number(schedule[id].group, schedule.TreeOf(id));
  }
  net::TreeKey Key(uint32_t tree) const {
    net::TreeKey key = first_;
    key.transfer.group = tree / in_group_;
    key.tree = tree % in_group_;
    return key;
  }
  bool Has(const net::TreeKey& key) const {
    return key.tree < in_group_ && key.transfer.group < groups() && key == Key(Number(key));
  }

 private:
  net::TreeKey first_;
  std::vector<net::IndexSet> ranks_;  // The index is the group.
  uint32_t in_group_ = 0;
};

}  // namespace banyan::server
