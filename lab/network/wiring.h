// Writes the scripts for `ip -batch` and `tc -batch` that make a lab's network, and runs none.
#pragma once

#include <string>
#include <vector>

#include "lab/network/forwarding.h"
#include "planning/topology/topology.h"

namespace banyan::lab {

// A Card is a host's end of a link, where the host has several links.
struct Card {
  planning::LinkId link = 0;
  planning::NodeId host = 0;
  std::string address;
};
// Returns the cards in the order of the links.
std::vector<Card> CardsIn(const planning::Topology& topology);

// Sets up the hub's side of the control network. Run it with ip once all nodes have namespaces.
std::string HubScript(const planning::Topology& topology);

// Sets up a node's control interface and links. Run it with ip in the node, after the hub's script
// and those of all lower nodes.
std::string LinksScript(const planning::Topology& topology, planning::NodeId node);
// Adds the data address and the cards' addresses in a node of a routed lab, after LinksScript.
std::string AddressesScript(const planning::Topology& topology, planning::NodeId node);

// Returns an ip command for each address that a node can send to, always in the same order.
std::vector<std::string> RouteCommands(const planning::Topology& topology, planning::NodeId node,
                                       const ForwardingTable& table);

// Returns commands for ip at one end of a link.
std::string LinkStateScript(planning::LinkId link, bool up);

// Returns commands for tc at one end of a link, which limit what that end sends.
std::string ShapeScript(planning::LinkId link, Rate rate);

// Returns commands for ip at one end of a link, which bring up its delay line's device.
std::string TapScript(planning::LinkId link);

// Return tc's commands that start and stop diverting a link's arrivals to its delay line's device.
std::string DivertScript(planning::LinkId link);
std::string UndivertScript(planning::LinkId link);

}  // namespace banyan::lab
