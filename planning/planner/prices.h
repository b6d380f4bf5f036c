// Prices are what the tree builder pays for each resource. In the plain form a price is a fixed
// toll for each copy. With capacities, it also follows the load of the trees placed so far: a link
// gets a little dearer as it fills, and very dear beyond its capacity.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "planning/planner/network.h"
#include "planning/planner/usage.h"

namespace banyan::planning {

class Prices {
 public:
  // `crossing` is the part of every link's toll that stands for crossing it at all.
  Prices(std::vector<double> tolls, double crossing)
      : tolls_(std::move(tolls)), crossing_(crossing) {}

  // A crossing costs 1. `others` is the load of other jobs, by resource, and may be empty; it only
  // makes links dearer. Load may reach `available`, which must outlive the prices.
  Prices(const Network& network, std::span<const Rate> available, std::span<const Rate> others);

  double crossing() const { return crossing_; }
  void AddToll(ResourceId resource, double toll) { tolls_[resource] += toll; }

  // Sets the rate of the tree that is being priced.
  void set_rate(Rate rate) { rate_ = rate; }

  double Of(Use use) const {
    const double toll = tolls_[use.resource] * use.copies;
    if (load_.empty()) return toll;
    const Rate before = load_[use.resource];
    const Rate after = before + rate_ * use.copies;
    const double price =
        toll + use.copies * slopes_[use.resource] * (before + after).bits_per_second() / 2;
    return after <= available_[use.resource] ? price
                                             : price + Overload(use.resource, before, after);
  }
  double Of(const Usage& usage) const {
    double price = 0;
    for (const Use& use : usage) price += Of(use);
    return price;
  }

  // Adds load, or with a negative sign takes it away.
  void Charge(Use use, double sign = 1) {
    if (!load_.empty()) load_[use.resource] += rate_ * (sign * use.copies);
  }
  void Charge(const Usage& usage, double sign = 1) {
    for (const Use& use : usage) Charge(use, sign);
  }

  // Returns whether the use fits in what is available, or exceeds it by at most the part `slack`.
  bool HasRoomFor(Use use, double slack) const {
    return load_[use.resource] + rate_ * use.copies <= available_[use.resource] * (1 + slack);
  }
  // Returns whether any resource of `usage` is loaded beyond what is available.
  bool Overloads(const Usage& usage) const;
  // Makes overload dearer wherever there is some now. Trees that each do best to stay where they
  // are then start to give way to each other, as in the negotiated routing of circuits.
  void Harden();

 private:
  bool IsOverloaded(ResourceId resource) const { return !HasRoomFor({resource, 0}, 1e-9); }
  double Overload(ResourceId resource, Rate before, Rate after) const;

  std::vector<double> tolls_;
  double crossing_ = 1;
  std::span<const Rate> available_;
  std::vector<double> slopes_;  // A toll rises by this much with each bit a second of load.
  std::vector<float> hardness_;
  std::vector<Rate> load_;
  Rate rate_;
};

}  // namespace banyan::planning
