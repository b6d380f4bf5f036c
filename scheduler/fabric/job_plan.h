// What a job asks of the fabric, and the trees that it gets.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/routing.h"
#include "base/units.h"

namespace banyan::scheduler {

struct JobShape {
  std::string name;
  // The node of each process. Several workers and shards may share a node.
  // Each rank has its node, which is empty for one that is absent.
  std::vector<std::string> worker_nodes;
  std::vector<std::string> shard_nodes;  // It is indexed by shard number.
  Routing routing = Routing::kPathAware;
  // It is false under --deterministic and EF21, where an upward hop carries one copy for each
  // worker below it.
  bool combine = true;
  bool upward = true;  // It is false where nothing ever goes up.
  uint64_t model_bytes = 0;
  // The least rate, summed over all trees, at which a round may run. Zero: no guarantee.
  Rate min_rate;
  // The job's claim on spare capacity, relative to other jobs.
  double weight = 1;
  // Whether what probes have found of its hosts holds for this job's traffic.
  bool fits_probes = false;
  std::vector<double> shares;  // A job that has shares already keeps them.
};

// How many TCP connections a hop should have.
struct FlowCount {
  uint32_t hashed = 1;     // So many are needed where a hash chooses all of their ways.
  uint32_t each_card = 1;  // So many are needed on each card, where the hop names its cards.
};

// One process in a tree.
struct TreeVertex {
  enum class Role { kShard, kRelay, kWorker };

  Role role = Role::kWorker;
  uint32_t index = 0;   // The shard's number or the worker's rank. Unused for a relay.
  std::string node;     // Names the relay.
  uint32_t parent = 0;  // An earlier position in the tree's list. Unused for the first vertex.
  FlowCount flows;      // This is for the hop from the parent.
};

// Hops from one shard to all the job's workers.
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
  // The fraction of the model that each shard owns. It adds up to 1, and only a move changes it.
  std::vector<double> shares;
  // Each shard has at least one tree, even for a share of 0.
  std::vector<std::vector<JobTree>> trees;
};

}  // namespace banyan::scheduler
