// A JobShape is what a job asks of the fabric, and a JobPlan has the trees that it gets.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/routing.h"
#include "base/units.h"

namespace banyan::scheduler {

struct JobShape {
  std::string name;
  // Each rank has its node, which is empty for a rank that is absent. Several workers and shards
  // may share a node.
  std::vector<std::string> worker_nodes;
  std::vector<std::string> shard_nodes;  // The nodes are indexed by shard number.
  Routing routing = Routing::kPathAware;
  // `combine` is false under --deterministic and EF21, where an upward hop carries one copy for
  // each worker below it.
  bool combine = true;
  bool upward = true;  // `upward` is false where nothing ever goes up.
  uint64_t model_bytes = 0;
  // A round runs at no less than this rate, summed over all trees. Zero gives no guarantee.
  Rate min_rate;
  // The weight is the job's claim on spare capacity, relative to other jobs.
  double weight = 1;
  // What probes have found of the job's hosts holds for its traffic.
  bool fits_probes = false;
  std::vector<double> shares;  // A job that has shares already keeps them.
};

// A FlowCount says how many TCP connections a hop should have.
struct FlowCount {
  uint32_t hashed = 1;     // So many are needed where a hash chooses all of their ways.
  uint32_t each_card = 1;  // So many are needed on each card, where the hop names its cards.
};

// A TreeVertex is one process in a tree.
struct TreeVertex {
  enum class Role { kShard, kRelay, kWorker };

  Role role = Role::kWorker;
  uint32_t index = 0;   // The index is a shard's number or a worker's rank. A relay has none.
  std::string node;     // A relay is identified by its node.
  uint32_t parent = 0;  // The parent is an earlier position in the list. The root has none.
  FlowCount flows;      // The hop from the parent has these flows.
};

// A JobTree has the hops from one shard to all the job's workers.
struct JobTree {
  // The shard comes first. Every worker appears once, a relay at most once and never as a leaf.
  std::vector<TreeVertex> vertices;
  // The rate is positive. A shard stripes its chunks over its trees in proportion to their rates.
  Rate rate;
};

struct JobPlan {
  // The epoch counts from 1. It rises whenever `trees` changes.
  uint64_t epoch = 0;
  // The trees' rates are real ones, and are booked. Otherwise they are only weights.
  bool booked = false;
  // Each shard owns this fraction of the model. They add up to 1, and only a move changes them.
  std::vector<double> shares;
  // Each shard has at least one tree, even for a share of 0.
  std::vector<std::vector<JobTree>> trees;
};

}  // namespace banyan::scheduler
