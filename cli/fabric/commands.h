// `banyan plan` and these `banyan topology` commands need no running scheduler. Each field is a
// flag. Bad usage and bad input files are InvalidArgument.
#pragma once

#include <cstdint>
#include <ostream>
#include <string>

#include "absl/status/status.h"

namespace banyan::cli {

struct PlanOptions {
  std::string topology;
  // This JSON file has requests, which are served in order and all stay reserved.
  std::string requests;
  // A single request comes from this host, or from a hostlist of shards that share its payload.
  std::string source;
  // A single request goes to the receivers in this hostlist.
  std::string to;
  // A single request reserves this rate, such as 10Gbps. By default, it takes all there is.
  std::string rate;
  // A single request has a payload of this size, such as 16MiB. A small one gets shallower trees.
  std::string size;
  // `upward` makes a single request a training round, which sends up the trees as well as down.
  bool upward = false;
  // The routing is path-aware, random or unicast.
  std::string routing = "path-aware";
  // Only --routing random uses the seed.
  uint64_t seed = 0;
  bool json = false;
  // A picture of the trees and the link loads goes to this SVG file too.
  std::string svg;
};

// A refused request is part of the answer, and no error.
absl::Status RunPlan(const PlanOptions& options, std::ostream& out);

struct TopologyCheckOptions {
  std::string file;
  // The JSON has its hostlists expanded.
  bool json = false;
};

absl::Status RunTopologyCheck(const TopologyCheckOptions& options, std::ostream& out);

struct TopologyImportOptions {
  // The file is another tool's description, or - for standard input.
  std::string file;
  // This rate is for links whose rate the file does not give.
  std::string rate;
  // This rate is for such links between switches. By default, it is `rate`.
  std::string uplink_rate;
  // These Kubernetes label keys, with commas between, name switches from the hosts' own upward.
  std::string labels;
};

// `notes` gets what was assumed or left out.
absl::Status RunTopologyImport(const TopologyImportOptions& options, std::ostream& out,
                               std::ostream& notes);

struct SpineLeafOptions {
  int64_t spines = 2;
  int64_t leaves = 4;
  int64_t hosts_per_leaf = 2;
  // The spare hosts, named ps0 and so on, are for shards. They are dealt out to the leaves in turn.
  int64_t spare_hosts = 1;
  std::string host_rate = "100Gbps";
  // A link from a leaf to a spine has this rate, or by default that of a host's link.
  std::string spine_rate;
  // These switches run relays: all, spines, leaves or none.
  std::string relays = "all";
};

absl::Status RunTopologySpineLeaf(const SpineLeafOptions& options, std::ostream& out);

}  // namespace banyan::cli
