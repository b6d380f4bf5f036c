// WorkerTrees are the trees that reach a worker under its job's newest plan. They open one by one,
// from all shards, while the engines are paused.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "base/units.h"
#include "net/wire/index_set.h"
#include "net/wire/stripes.h"
#include "net/wire/tree_part.h"

namespace banyan::worker {

class WorkerTrees {
 public:
  explicit WorkerTrees(uint32_t shards = 1, net::Stripes stripes = {})
      : stripes_(stripes), rates_(shards) {}

  // Returns true where the tree starts a new epoch. Its shard is below the job's count.
  bool Add(const net::TreePart& part) {
    const bool newer = keys_.empty() || part.key.epoch > epoch();
    if (newer) {
      keys_.clear();
      rates_.assign(rates_.size(), {});
      opened_.assign(rates_.size(), 0);
      whole_shards_.clear();
    }
    keys_.push_back(part.key);
    lanes_ = part.lanes;
    window_bytes_ = part.window_bytes;
    rates_[part.key.root].resize(part.trees);
    rates_[part.key.root][part.key.tree] = part.rate;
    if (++opened_[part.key.root] == part.trees) whole_shards_.Add(part.key.root);
    return newer;
  }

  void Clear() { *this = WorkerTrees(rates_.size(), stripes_); }

  net::Stripes stripes() const { return stripes_; }

  bool Has(const net::TreeKey& tree) const { return std::ranges::find(keys_, tree) != keys_.end(); }
  uint64_t epoch() const { return keys_.empty() ? 0 : keys_.front().epoch; }
  bool complete() const { return whole_shards_.size() == rates_.size(); }
  net::IndexSet missing_shards() const {
    return net::IndexSet::Range(0, rates_.size()).Without(whole_shards_);
  }

  // The following need the trees to be complete.
  uint32_t lanes() const { return lanes_; }
  // A model with tables or with state to read has one more lane, for rows and requests.
  uint8_t request_lane() const { return static_cast<uint8_t>(lanes_ - 1); }
  uint64_t window_bytes() const { return window_bytes_; }
  std::span<const net::TreeKey> keys() const { return keys_; }
  std::span<const std::vector<Rate>> rates() const { return rates_; }
  net::TreeKey Key(uint32_t shard, uint32_t tree) const {
    return {keys_.front().transfer, epoch(), shard, tree};
  }
  // Rows and requests take turns on a shard's trees of stripe 0.
  net::TreeKey RequestKey(uint32_t shard, uint64_t turn) const {
    return Key(shard, stripes_.Tree(turn % (rates_[shard].size() / stripes_.count), 0));
  }

 private:
  net::Stripes stripes_;
  std::vector<net::TreeKey> keys_;
  std::vector<std::vector<Rate>> rates_;  // The indexes are shard, then tree.
  std::vector<uint32_t> opened_;          // The index is the shard.
  net::IndexSet whole_shards_;
  uint32_t lanes_ = 1;
  uint64_t window_bytes_ = 0;
};

}  // namespace banyan::worker
