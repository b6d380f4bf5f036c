// The scripts for `ip -batch` and `tc -batch` that make a lab's network. Nothing here runs them.
#pragma once

#include <string>
#include <vector>

#include "lab/network/forwarding.h"
#include "planning/topology/topology.h"

namespace banyan::lab {

// One end of a link of a host that has several.
struct Card {
  planning::LinkId link = 0;
  planning::NodeId host = 0;
  std::string address;
};
// They come in the order of the links.
std::vector<Card> CardsIn(const planning::Topology& topology);

// For ip in the hub, once all nodes have namespaces: the hub's side of the control network.
std::string HubScript(const planning::Topology& topology);

// For ip in a node, after the hub's script and those of all lower nodes: its control
// interface and its links.
std::string LinksScript(const planning::Topology& topology, planning::NodeId node);
// For ip in a node of a routed lab, after that: its data address, and those of its cards.
std::string AddressesScript(const planning::Topology& topology, planning::NodeId node);

// It has one of ip's commands for each address that a node can send to, always in the same order.
std::vector<std::string> RouteCommands(const planning::Topology& topology, planning::NodeId node,
                                       const ForwardingTable& table);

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
