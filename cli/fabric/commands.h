// The commands that need no running scheduler: `banyan plan` and `banyan topology`. Each field is a
// flag. Bad usage and bad input files are InvalidArgument.
#pragma once

#include <cstdint>
#include <ostream>
#include <string>

#include "absl/status/status.h"

namespace banyan::cli {

struct PlanOptions {
  // The topology file.
  std::string topology;
  // A JSON file of requests, which are served in order and all stay reserved.
  std::string requests;
  // This is the host that sends a single request, or a hostlist of shards that share its payload.
  std::string source;
  // These are a single request's receivers, as a hostlist.
  std::string to;
  // This is the rate that a single request reserves, such as 10Gbps. By default, it is all there
  // is.
  std::string rate;
  // This is a single request's payload, such as 16MiB. A small one gets shallower trees.
  std::string size;
  // It makes a single request a training round, which sends up the trees as well as down.
  bool upward = false;
  // path-aware, random or unicast.
  std::string routing = "path-aware";
  // The seed for --routing random.
  uint64_t seed = 0;
  // Print JSON.
  bool json = false;
  // A picture of the trees and the link loads goes to this SVG file too.
  std::string svg;
};

// A refused request is part of the answer, and no error.
absl::Status RunPlan(const PlanOptions& options, std::ostream& out);

struct TopologyCheckOptions {
  // The topology file.
  std::string file;
  // Print JSON, with hostlists expanded.
  bool json = false;
};

absl::Status RunTopologyCheck(const TopologyCheckOptions& options, std::ostream& out);

struct TopologyImportOptions {
  // Another tool's description, or - for standard input.
  std::string file;
  // This rate is for links whose rate the file does not give.
  std::string rate;
  // This rate is for such links between switches. By default, it is `rate`.
  std::string uplink_rate;
  // The keys of Kubernetes labels, with commas, from the hosts' own switches upward.
  std::string labels;
};

// `notes` gets what was assumed or left out.
absl::Status RunTopologyImport(const TopologyImportOptions& options, std::ostream& out,
                               std::ostream& notes);

struct SpineLeafOptions {
  // The number of spine switches.
  int64_t spines = 2;
  // The number of leaf switches.
  int64_t leaves = 4;
  // The number of gpu hosts on each leaf.
  int64_t hosts_per_leaf = 2;
  // The number of ps hosts, for shards. They are dealt out to the leaves in turn.
  int64_t spare_hosts = 1;
  // The rate of a host's link.
  std::string host_rate = "100Gbps";
  // The rate of a link from a leaf to a spine. By default, that of a host's link.
  std::string spine_rate;
  // Which switches run relays: all, spines, leaves or none.
  std::string relays = "all";
};

absl::Status RunTopologySpineLeaf(const SpineLeafOptions& options, std::ostream& out);

}  // namespace banyan::cli
