// Draws a fabric as SVG: switches in rows, and under the lowest a rack of hosts for each. A few
// hosts get names and lines, and many get a small square under each of their switches, in the
// colour of that link. So a host on several rails shows on each.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "planning/topology/tiers.h"
#include "scheduler/fabric/job_plan.h"
#include "scheduler/page/markup.h"

namespace banyan::scheduler {

// LinkRates has the recent rates of one direction of a link.
struct LinkRates {
  Rate reserved;
  Rate used;
  std::optional<Rate> derated_to;

  // Returns the rate that counts as full. `busiest` stands in where the link's rate is unknown.
  Rate Scale(const planning::Link& link, Rate busiest) const {
    return link.bookable > Rate() ? derated_to.value_or(link.bookable) : busiest;
  }
};

// The result is above 0.
Rate BusiestRate(const std::vector<LinkRates>& rates);

// These bands colour the part of a link that is used. Frames fill only 95% of one, and packets'
// headers the rest.
inline constexpr std::array<Band, 4> kUseBands = {
    kBands[0], kBands[1], {0.90, kBands[2].colour, "up to 90%"}, kBands[3]};
std::string_view LoadColour(double fraction);

class FabricPicture {
 public:
  static constexpr size_t kMaxNodes = 10'000;
  static constexpr size_t kMaxLinks = 40'000;

  // `topology` outlives the picture.
  FabricPicture(const planning::Topology& topology, std::set<std::string> relays);

  // `rates` has two entries for each link, as in Fabric::Totals.
  std::string Loads(const std::vector<LinkRates>& rates) const;
  std::string Hops(const JobTree& tree) const;

 private:
  struct Box {
    double x = 0;  // `x` and `y` give the box's middle.
    double y = 0;
    double width = 0;
    double height = 0;
    bool named = false;
    planning::NodeId node = 0;
  };
  struct Look {
    std::string_view fill = "#fff";
    std::string tip;
  };

  void PlaceRow(const std::vector<planning::NodeId>& row, double y);
  using Racks = std::vector<std::vector<planning::NodeId>>;

  // Places nothing, and leaves `few_hosts_` false, where the names have no room.
  void PlaceNamedHosts(const Racks& racks, double y);
  // `leaves` has each rack's switch. It is empty where there is no switch.
  void PlaceSquares(const Racks& racks, const std::vector<planning::NodeId>& leaves, double y);
  bool HasLine(const planning::Link& link) const;
  std::string Line(const planning::Link& link, std::string_view style, std::string_view tip) const;
  std::string Frame(std::string_view label, std::string_view lines,
                    const std::vector<Look>& looks) const;

  const planning::Topology& topology_;
  const std::set<std::string> relays_;
  // The nodes' own boxes come first, by node. Hosts' squares under further switches follow.
  std::vector<Box> boxes_;
  std::map<planning::LinkId, size_t> squares_;  // This box stands for a host's link.
  double width_;
  double height_ = 0;
  bool few_hosts_ = false;
};

}  // namespace banyan::scheduler
