// A Lab is a topology as a real network on this machine: a namespace for each node, a shaped cable
// for each link, and equal-cost routes or bridges. Beside it an unshaped control network joins
// every node to a hub.
//
// A lab's state lies in files that all its processes see, so any of them can open it and change a
// link. It needs no tearing down. Methods are for a process that has one thread, unless they say
// otherwise.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "planning/topology/topology.h"

namespace banyan::lab {

// Every node has a route to every other, and every link costs the kernel two devices.
inline constexpr size_t kMaxLabNodes = 512;
inline constexpr size_t kMaxLabLinks = 4096;
// tc cannot express the time that a burst takes at a lower rate.
inline constexpr Rate kMinLabRate = Rate::Mbps(0.01);
inline constexpr absl::Duration kMaxLabDelay = absl::Seconds(10);

// A LabPlan is a topology file that is known to fit in a lab.
struct LabPlan {
  // A bridged lab's topology has the links marked as down that would form loops.
  static absl::StatusOr<LabPlan> Load(const std::string& path, bool bridged);

  std::string text;
  planning::Topology topology;
  bool bridged = false;
};

// LinkCounters counts what one end of a link has sent, with headers.
struct LinkCounters {
  planning::NodeId from = 0;
  planning::NodeId to = 0;
  uint64_t bytes = 0;
  uint64_t packets = 0;
};

class Lab {
 public:
  using Variables = std::map<std::string, std::string>;

  // Succeeds in a copy of this process, which stands in the new lab's hub; see enclosure.h.
  static absl::StatusOr<Lab> Create(const LabPlan& plan);
  // Opens this process's lab, or else that of `process`, and then returns in a forked copy.
  static absl::StatusOr<Lab> Open(std::optional<pid_t> process);

  const planning::Topology& topology() const { return topology_; }
  // Returns the path of the lab's own copy, since the user's file may be a pipe or may change.
  static std::string TopologyFile();

  // Returns the value of --interface for a process on the node.
  std::string InterfacesOf(planning::NodeId node) const;
  // Moves this process to the node's network and host name, or sets errno. It makes only system
  // calls, so it may come between fork and exec in a process that had threads.
  bool Enter(planning::NodeId node) const;

  // Saves the variables by which the lab's commands find its scheduler. Open waits for them.
  static absl::Status Publish(const Variables& variables);
  static absl::StatusOr<Variables> Published();

  static absl::Status CheckRate(Rate rate);
  absl::Status SetRate(planning::LinkId link, Rate rate) const;
  // Each direction of the link then takes `delay` longer.
  absl::Status SetDelay(planning::LinkId link, absl::Duration delay) const;
  // Routes follow at once.
  absl::Status SetUp(planning::LinkId link, bool up) const;

  // Returns the counters of both directions of each link, in the topology's order.
  absl::StatusOr<std::vector<LinkCounters>> Counters() const;

 private:
  Lab(planning::Topology topology, bool bridged);

  absl::Status WriteHostsFile() const;

  planning::Topology topology_;
  bool bridged_;
  std::vector<std::string> namespace_files_;
  std::vector<std::string> host_names_;
};

}  // namespace banyan::lab
