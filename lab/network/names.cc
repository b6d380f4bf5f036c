#include "lab/network/names.h"

#include <algorithm>
#include <climits>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace banyan::lab {
namespace {

constexpr std::string_view kMadeUpStem = "lab-node-";

std::string Address(std::string_view network, planning::NodeId node) {
  network.remove_suffix(std::string_view("0.0/16").size());
  return absl::StrCat(network, node / 250, ".", node % 250 + 1);
}

bool IsPlainHostName(std::string_view name) {
  const auto plain = [](char c) {
    return absl::ascii_islower(c) || absl::ascii_isdigit(c) || c == '-';
  };
  return name.size() < HOST_NAME_MAX && std::ranges::all_of(name, plain) &&
         absl::ascii_islower(name.front()) && name != "localhost" && !name.starts_with(kMadeUpStem);
}

}  // namespace

std::string DataAddress(planning::NodeId node) { return Address(kDataNetwork, node); }

std::string ControlAddress(planning::NodeId node) { return Address(kControlNetwork, node); }

// Cards' addresses follow the nodes' addresses.
std::string CardAddress(planning::LinkId link, bool at_first_end) {
  constexpr planning::NodeId kFirst = 4000;
  return Address(kDataNetwork, kFirst + 2 * link + (at_first_end ? 0 : 1));
}

std::string HardwareAddress(planning::NodeId node) {
  return absl::StrFormat("02:00:00:01:%02x:%02x", node / 256, node % 256);
}

std::string LinkInterface(planning::LinkId link) { return absl::StrCat("link", link); }

std::string DelayInterface(planning::LinkId link) { return absl::StrCat("delay", link); }

std::string NamespaceFile(planning::NodeId node) {
  return absl::StrCat(kStateFolder, "/net", node);
}

std::string LabHostName(const planning::Topology& topology, planning::NodeId node) {
  const std::string& name = topology.name(node);
  return IsPlainHostName(name) ? name : absl::StrCat(kMadeUpStem, node);
}

}  // namespace banyan::lab
