// These are the names by which the kernel knows a lab's nodes and links. They all derive from the
// nodes' and links' numbers, because their own names are users' text.
#pragma once

#include <string>
#include <string_view>

#include "planning/topology/topology.h"

namespace banyan::lab {

// Both networks are in the range set aside for benchmarks, so no real name server is in them.
inline constexpr std::string_view kDataNetwork = "198.18.0.0/16";
inline constexpr std::string_view kControlNetwork = "198.19.0.0/16";

// The hub is the namespace in the middle of the control network, where the scheduler runs.
inline constexpr std::string_view kHubAddress = "198.19.255.254";

// Every node has both interfaces. The first holds its one data address, however many links it has.
inline constexpr std::string_view kDataInterface = "data";
inline constexpr std::string_view kControlInterface = "control";

// The folder is on a file system that only the lab's processes see, and that ends with them.
inline constexpr std::string_view kStateFolder = "/dev/shm/banyan-lab";

std::string DataAddress(planning::NodeId node);
std::string ControlAddress(planning::NodeId node);

// The name is the same at both ends.
std::string LinkInterface(planning::LinkId link);

// A host with several links has an address on each, as a host with several cards does.
std::string CardAddress(planning::LinkId link, bool at_first_end);
// Only a bridged lab tells nodes apart by their hardware addresses.
std::string HardwareAddress(planning::NodeId node);
// Names the device that holds a link's arrivals back, where the link has a delay.
std::string DelayInterface(planning::LinkId link);

// Names the file that keeps the node's network namespace alive.
std::string NamespaceFile(planning::NodeId node);

// Returns the node's own name where every program would take it for a host name, or else a made-up
// one. No two nodes have the same.
std::string LabHostName(const planning::Topology& topology, planning::NodeId node);

}  // namespace banyan::lab
