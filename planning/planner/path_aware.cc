#include "planning/planner/path_aware.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "planning/planner/balancer.h"
#include "planning/planner/packer.h"
#include "planning/planner/planner.h"
#include "planning/planner/rate_program.h"
#include "planning/planner/routes.h"

namespace banyan::planning {
namespace {

// kNearly of a rate counts as hardly less, and kCloseEnough of it is not worth a longer search.
constexpr double kNearly = 0.998;
constexpr double kCloseEnough = 0.994;

// The search gives up this part of the rate to save one tree, or all the crossings of one.
constexpr double kTreeCost = 5e-4;
constexpr double kCrossingsCost = 0.02;

// Uneven shares load the shards' memory and processors unevenly, and shallow trees give up rate, so
// each must gain this much.
constexpr double kWorthwhile = 1.02;
// Spreading a job over more trees must relieve the fullest link by this much.
constexpr double kWorthSpreading = 1.1;

// A phase may take this many steps, of a few nanoseconds each. Slicing gets more for a very large
// demand. Column generation does not, because it would need far more to get anywhere.
constexpr uint64_t kEffort = 40'000'000;
constexpr uint64_t kEffortPerReceiver = 16'000;
// Up to this many links, the other phases are so quick that refining can take their time too.
constexpr size_t kSmallNetwork = 256;
// For more receivers than this, even one round of column generation takes seconds, and slices that
// have most of the bound are left as they are.
constexpr size_t kHugeDemand = 8192;
constexpr double kGoodEnough = 0.85;

Rate Target(const Demand& demand, Rate bound) {
  return std::min(demand.rate.value_or(bound < kUnlimited ? bound : kLocalRate), bound);
}

bool UsesRelay(const Tree& tree) {
  return std::ranges::any_of(tree.vertices.begin() + 1, tree.vertices.end(),
                             [](const Vertex& vertex) { return vertex.workers == 0; });
}

class Search {
 public:
  Search(TreeBuilder& builder, std::span<const Rate> available, std::span<const Rate> others,
         const Packing& first_trees, const Cut& cut)
      : builder_(builder),
        network_(builder.network()),
        demand_(builder.demand()),
        available_(available),
        others_(others),
        first_trees_(first_trees),
        cut_(cut),
        balancer_(builder, available, others, first_trees),
        target_(Target(demand_, std::min(cut.rate, HostBound(network_, demand_, available)))),
        max_slices_(static_cast<int>(1 + (kMaxTrees - 1) / demand_.sources.size())),
        slicing_effort_(std::max(kEffort, kEffortPerReceiver * demand_.receivers.size())),
        shares_(demand_.shares) {
    shares_.resize(first_trees.size(), 1 / static_cast<double>(first_trees.size()));
    for (const Tree& tree : first_trees) {
      least_crossings_ += shares_[tree.source] * Crossings(network_, tree.usage);
    }
    least_crossings_ = std::max(least_crossings_, 1.0);
  }

  Packing Run() && {
    if (target_ <= Rate()) return {};
    const bool may_settle = !demand_.rate && demand_.receivers.size() > kHugeDemand;
    if (!TrySlices() && !(may_settle && RateOf(best_) >= target_ * kGoodEnough)) Pack();
    if (RateOf(best_) > Rate()) {
      TakeShares();
      Spread();
      Shorten();
    }
    return std::move(best_);
  }

 private:
  Rate RateOf(const Packing& packing) const { return std::min(balancer_.Fit(packing), target_); }

  double RelativeCrossings(const Packing& packing) const {
    return Crossings(network_, UsageOf(packing)) / least_crossings_;
  }

  // Keeps the best packing: by rate, then by crossings and by the number of trees.
  void Offer(Packing packing) {
    if (packing.empty()) return;
    const Rate rate = RateOf(packing);
    const bool meets_demand = demand_.rate && rate >= target_ * kReached;
    const double score = std::log(std::max(rate / target_, 1e-300)) + (meets_demand ? 1 : 0) -
                         kTreeCost * static_cast<double>(packing.size()) -
                         kCrossingsCost * std::log(std::max(RelativeCrossings(packing), 0.5));
    if (score <= best_score_) return;
    best_score_ = score;
    best_ = std::move(packing);
  }

  // On a regular fabric a few equal trees reach the bound by shortest ways, and that settles it.
  bool TrySlices() {
    const uint64_t deadline = builder_.work() + slicing_effort_;
    for (int count = 1; true;) {
      Packing sliced = balancer_.Slice(target_, shares_, count);
      const Rate rate = RateOf(sliced);
      seeds_.insert(seeds_.end(), sliced.begin(), sliced.end());
      Offer(std::move(sliced));
      const bool enough = RateOf(best_) >= target_ * (demand_.rate ? kReached : kCloseEnough);
      if (enough) return RelativeCrossings(best_) < 1.001;
      if (count == max_slices_ || builder_.work() > deadline) return false;
      const double needed = count * (target_ / std::max(rate, target_ / kMaxTrees)) * kReached;
      count = std::min(count == 1 ? static_cast<int>(std::ceil(needed)) : 2 * count, max_slices_);
      count = std::max(count, 2);
    }
  }

  void Pack() {
    const Rate found = RateOf(best_);
    RateProgram program(network_, available_, shares_.size(), target_,
                        {found > Rate() ? found : target_, least_crossings_});
    for (Tree& tree : seeds_) program.Add(std::move(tree));
    for (const Tree& tree : first_trees_) program.Add(tree);
    // Without combining, a worker forwards a copy for each worker below, which no toll expresses.
    for (Tree& star : demand_.combine ? Packing() : Stars()) program.Add(std::move(star));
    program.SetFloors(shares_);
    Packer packer(builder_, balancer_, program, target_);
    const Rate even = packer.Generate(kEffort);
    if (demand_.shares.empty() && shares_.size() > 1 && even < target_ * kNearly) {
      ChooseShares(program, packer, even);
    }
    const Rate full = packer.converged() ? program.Solve() : target_;
    const uint64_t effort = kEffort * (network_.topology().links().size() <= kSmallNetwork ? 4 : 1);
    const size_t max_trees = kMaxTrees + shares_.size() - 1;
    const auto offer = [this](Packing packing) { Offer(std::move(packing)); };
    const auto falls_short = [&] {
      return RateOf(best_) < full * (demand_.rate ? kReached : kCloseEnough);
    };
    packer.Thin(max_trees, kEffort, offer);
    if (falls_short() && shares_.size() == 1)
      packer.Refine(AlongTheCut(), max_trees, full, effort, offer);
    if (falls_short()) packer.Refine(best_, max_trees, full, effort, offer);
  }

  // To fill a cut of many uneven links with few trees, each tree must match one of the links.
  Packing AlongTheCut() {
    std::vector<Rate> rates;
    for (const ResourceId link : cut_.links) {
      if (available_[link] > Rate()) rates.push_back(available_[link] * (target_ / cut_.rate));
    }
    std::ranges::sort(rates, std::greater());
    rates.resize(std::min(rates.size(), kMaxTrees));
    return balancer_.Place(rates);
  }

  // Returns the trees in which nobody forwards, or none if some receiver has no route.
  Packing Stars() const {
    Packing stars;
    for (uint32_t source = 0; source < shares_.size(); ++source) {
      const auto has_route = [&](const Receiver& receiver) {
        return network_.routes().Distance(demand_.sources[source], receiver.node).has_value();
      };
      if (!std::ranges::all_of(demand_.receivers, has_route)) return {};
      if (shares_[source] == 0) continue;
      stars.push_back(MakeStar(network_, demand_, source));
      stars.back().rate = target_ * shares_[source];
    }
    return stars;
  }

  // Leaves the program with the highest floors, of a few, that cost next to no rate.
  void ChooseShares(RateProgram& program, Packer& packer, Rate even) const {
    const auto set_floors = [&](double evenness) {
      program.SetFloors(std::vector(shares_.size(), evenness * shares_.front()));
    };
    set_floors(0);
    const Rate free = packer.Generate(kEffort / 2);
    if (free < even * kWorthwhile && !demand_.rate) {
      set_floors(1);
      return;
    }
    for (const double evenness : {0.75, 0.5, 0.25}) {
      set_floors(evenness);
      if (packer.Generate(kEffort / 8) >= free * (demand_.rate ? kReached : kNearly)) return;
    }
    set_floors(0);
  }

  void TakeShares() {
    if (!demand_.shares.empty()) return;
    std::ranges::fill(shares_, 0);
    const Rate total = TotalRate(best_);
    for (const Tree& tree : best_) shares_[tree.source] += tree.rate / total;
  }

  // Evens out the load between switches with more trees. A stated rate leaves room for later
  // demands, so that always pays. A job that takes all it can spreads only if it meets other jobs.
  void Spread() {
    const Rate rate = RateOf(best_);
    const auto contention = [&](const Packing& packing) {
      return Contention(network_, UsageOf(packing), rate, others_);
    };
    const double before = contention(best_);
    if (before <= (demand_.rate ? 0 : kWorthSpreading)) return;
    const NodeId source = demand_.sources.front();
    size_t ways = 0;
    for (const Arc& arc : network_.routes().SwitchArcs(source)) {
      ways += network_.routes().SwitchArcs(arc.to).size();
    }
    const int count = std::min(static_cast<int>(ways), max_slices_);
    if (count < 2) return;
    Packing spread = balancer_.Slice(rate, shares_, count);
    const double gain = before / contention(spread);
    if (RateOf(spread) >= rate * kReached &&
        RelativeCrossings(spread) <= RelativeCrossings(best_) * 1.001 &&
        gain >= (demand_.rate ? 1 + 1e-6 : kWorthSpreading)) {
      best_ = std::move(spread);
    }
  }

  // Trades rate for depth. Aiming at half the rate lets each worker serve twice the children, and
  // so does cutting the rate in two slices, whose trees then forward through different workers.
  void Shorten() {
    if (demand_.payload_bytes == 0 || builder_.relays_serve_all()) return;
    const Rate full = RateOf(best_);
    const Rate least = demand_.rate.value_or(std::min(demand_.least_rate, full)) * kReached;
    absl::Duration shortest = RoundTime(demand_, full, Depth(best_));
    const auto consider = [&](Packing packing) {
      const Rate rate = packing.empty() ? Rate() : RateOf(packing);
      if (rate <= Rate() || rate < least) return;
      const absl::Duration time = RoundTime(demand_, rate, Depth(packing));
      if (time * kWorthwhile >= shortest) return;
      shortest = time;
      best_ = std::move(packing);
    };
    const uint64_t deadline = builder_.work() + 2 * slicing_effort_;
    const auto promising = [&](Rate aim) {
      return aim >= least && RoundTime(demand_, aim, 1) * kWorthwhile < shortest &&
             aim * static_cast<double>(demand_.receivers.size()) >= full &&
             builder_.work() < deadline;
    };
    for (Rate aim = full; promising(aim); aim = aim / 2) {
      const int most = std::min(max_slices_, aim == full ? 4 : 2);
      for (int count = 1; count <= most && promising(aim); count *= 2) {
        consider(balancer_.Slice(aim, shares_, count, kSteepDepthPrice));
      }
    }
    // A star would pass relays by, and have the source send each byte many times.
    if (std::ranges::none_of(best_, UsesRelay)) consider(Stars());
  }

  TreeBuilder& builder_;
  const Network& network_;
  const Demand& demand_;
  std::span<const Rate> available_;
  std::span<const Rate> others_;
  const Packing& first_trees_;
  const Cut& cut_;
  Balancer balancer_;
  Rate target_;
  int max_slices_;  // Each source may have this many slices.
  uint64_t slicing_effort_;
  std::vector<double> shares_;
  double least_crossings_ = 0;

  Packing seeds_;
  Packing best_;
  double best_score_ = -std::numeric_limits<double>::infinity();
};

}  // namespace

Packing PlanPathAware(TreeBuilder& builder, std::span<const Rate> available,
                      std::span<const Rate> others, const Packing& first_trees, const Cut& cut) {
  return Search(builder, available, others, first_trees, cut).Run();
}

}  // namespace banyan::planning
