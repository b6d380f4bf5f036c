// The scripts for `ip -batch` and `tc -batch` that make a lab's network. Nothing here runs them.
#pragma once

#include <string>

#include "lab/network/forwarding.h"
#include "planning/topology/topology.h"

namespace banyan::lab {

// For ip in the hub, once all nodes have namespaces: the hub's side of the control network.
std::string HubScript(const planning::Topology& topology);

// For ip in a node, after the hub's script and those of all lower nodes: its interfaces.
std::string InterfacesScript(const planning::Topology& topology, planning::NodeId node);

// Returns commands for ip in a node, with the routes in which `table` differs from `before`. An
// empty `before` gives all.
std::string RoutesScript(const planning::Topology& topology, planning::NodeId node,
                         const ForwardingTable& table, const ForwardingTable& before = {});

// Returns commands for ip at one end of a link.
std::string LinkStateScript(planning::LinkId link, bool up);

// Returns commands for tc at one end of a link, which limit what that end sends.
std::string ShapeScript(planning::LinkId link, Rate rate);

// Returns commands for ip at one end of a link, which bring up its delay line's device.
std::string TapScript(planning::LinkId link);

// These return commands for tc there, which send the link's arrivals to that device, and no longer.
std::string DivertScript(planning::LinkId link);
std::string UndivertScript(planning::LinkId link);

}  // namespace banyan::lab
