#include "planning/planner/packer.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace banyan::planning {
namespace {

// A new tree must promise at least this part of the rate: kMinGain while the rate is short of the
// target, and kMinSaving afterward, when only crossings are left to save.
constexpr double kMinGain = 2e-4;
constexpr double kMinSaving = 1e-5;
constexpr int kSavingRounds = 12;
constexpr size_t kSourcesAtOnce = 8;
// Tolls alone lead to lopsided trees, of which a solution needs many. Every so often the present
// solution is also routed again under its own load, at a slightly higher rate.
constexpr int kRerouteEvery = 4;
constexpr double kStretch = 1.1;
// Thinning goes on while it keeps this much of the rate.
constexpr double kHolds = 0.995;
// Refining has this many passes in each attempt, and allows so many attempts in a row that gain
// nothing.
constexpr int kNegotiations = 3;
constexpr int kPatience = 200;

}  // namespace

// Takes the sources in turn, and returns false only if none has a tree that promises enough.
bool Packer::AddCheapest(Effort effort, double least_gain) {
  const Prices tolls = program_.Tolls();
  const size_t before = program_.size();
  const size_t sources = builder_.demand().sources.size();
  for (size_t i = 0; i < sources && program_.size() < before + kSourcesAtOnce; ++i) {
    const uint32_t source = next_source_++ % sources;
    std::optional<Tree> tree = builder_.Cheapest(source, tolls, effort);
    if (tree && tolls.Of(tree->usage) < program_.Worth(source) - least_gain) {
      program_.Add(*std::move(tree));
    }
  }
  return program_.size() > before;
}

std::vector<size_t> Packer::AddRerouted(Packing packing, Rate total, int passes) {
  std::vector<size_t> added;
  if (packing.empty()) return added;
  ScaleTo(total, packing);
  balancer_.Reroute(packing, passes);
  for (Tree& tree : packing) added.push_back(program_.Add(std::move(tree)));
  return added;
}

Rate Packer::Generate(uint64_t effort) {
  const uint64_t deadline = work() + effort;
  program_.AllowAll();
  converged_ = false;
  Rate rate = program_.Solve();
  for (int round = 0, saving = 0; work() < deadline; ++round) {
    const bool reached = rate >= target_ * kReached;
    if (reached && ++saving > kSavingRounds) break;
    const bool added = reached ? AddCheapest(Effort::kQuick, kMinSaving)
                               : AddCheapest(Effort::kQuick, kMinGain) ||
                                     AddCheapest(Effort::kThorough, kMinSaving);
    converged_ = !added;
    if (converged_) break;
    if (!reached && round % kRerouteEvery == 0) {
      AddRerouted(program_.Solution(), std::min(rate * kStretch, target_), 1);
    }
    rate = program_.Solve();
  }
  return rate;
}

// Returns the solution's trees except the slowest `count`. A source keeps its last tree.
std::vector<size_t> Packer::WithoutSmallest(size_t count) const {
  std::vector<size_t> trees = program_.support();
  std::ranges::stable_sort(trees, {}, [this](size_t tree) { return program_.tree(tree).rate; });
  std::vector<int> left(builder_.demand().sources.size());
  for (const size_t tree : trees) ++left[program_.tree(tree).source];
  std::vector<size_t> kept;
  for (const size_t tree : trees) {
    if (int& of_source = left[program_.tree(tree).source]; count > 0 && of_source > 1) {
      --of_source;
      --count;
    } else {
      kept.push_back(tree);
    }
  }
  return kept;
}

// Raises the solution's rate without adding to its trees, by turns routing them again at their
// rates, and choosing their rates again on their routes.
Rate Packer::Repair(Rate rate, Rate wanted, int attempts, uint64_t deadline) {
  for (; attempts > 0 && rate < wanted * kReached && work() < deadline; --attempts) {
    const std::vector<size_t> before = program_.support();
    const std::vector<size_t> after = AddRerouted(program_.Solution(), wanted, 2);
    if (after == before) break;
    program_.AllowOnly(after);
    const Rate repaired = program_.Solve();
    if (repaired < rate) {
      program_.AllowOnly(before);
      return program_.Solve();
    }
    rate = repaired;
  }
  return rate;
}

void Packer::Refine(Packing start, size_t max_trees, Rate wanted, uint64_t effort,
                    const std::function<void(Packing)>& offer) {
  const uint64_t deadline = work() + effort;
  Packing packing = std::move(start);
  Rate aim = wanted;
  Rate best;
  for (int round = 0, stale = 0; !packing.empty() && work() < deadline && stale < kPatience;
       ++round) {
    // Halving the fastest trees puts every allowed tree to work.
    while (packing.size() < max_trees && round > 0) {
      Tree& fastest = *std::ranges::max_element(packing, {}, &Tree::rate);
      fastest.rate = fastest.rate / 2;
      packing.push_back(Tree(fastest));
    }
    program_.AllowOnly(AddRerouted(std::move(packing), aim, kNegotiations));
    const Rate rate = program_.Solve();
    packing = program_.Solution();
    offer(packing);
    if (rate >= wanted * kReached) return;
    stale = rate > best * 1.0005 ? 0 : stale + 1;
    best = std::max(best, rate);
    // The steps vary in size: small ones usually succeed, and large ones shake the trees up.
    aim = std::min(wanted, best * (1 + 0.01 * (1 << round % 4)));
  }
}

void Packer::Thin(size_t max_trees, uint64_t effort, const std::function<void(Packing)>& offer) {
  const uint64_t deadline = work() + effort;
  const Rate full = program_.Solve();
  for (Rate rate = full; !program_.support().empty();) {
    const size_t count = program_.support().size();
    if (count <= max_trees) {
      offer(program_.Solution());
      if (rate < full * kHolds || work() >= deadline) return;
    }
    const size_t excess = count - std::min(count, max_trees);
    const std::vector<size_t> kept =
        WithoutSmallest(std::max<size_t>(work() < deadline ? excess / 4 : excess, 1));
    if (kept.size() == count) return;
    program_.AllowOnly(kept);
    rate = Repair(program_.Solve(), full, kept.size() <= max_trees ? 4 : 1, deadline);
  }
}

}  // namespace banyan::planning
