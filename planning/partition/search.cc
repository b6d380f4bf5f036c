#include "planning/partition/search.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "planning/partition/bisection.h"
#include "planning/partition/trips.h"

namespace banyan::partition {
namespace {

constexpr int kMaxAttempts = 8;

double Longest(const Pipeline& pipeline, const Cuts& cuts, double StageCost::* part) {
  return std::ranges::max(pipeline.Costs(cuts), {}, part).*part;
}

// The bottleneck is most of a step, but every hop also adds to the time that the pipeline takes to
// fill and drain. So the search bisects again with hops weighed more heavily, while they matter.
void BisectForHops(const Pipeline& pipeline, Choice& best) {
  double weight = 1;
  for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
    const std::optional<Cuts> cuts = Bisect(pipeline, weight);
    if (!cuts) break;
    best.Consider(pipeline, *cuts);
    const double dearest_s = 2 * Longest(pipeline, *cuts, &StageCost::send_s);
    const double computing_s = Bottleneck(pipeline, *cuts, 0);
    if (dearest_s * pipeline.stages() <= 1e-3 * best.step_s) break;
    if (attempt > 0 && computing_s * pipeline.batching().count > best.step_s) break;
    weight = 2 * std::max(weight, computing_s / dearest_s);
  }
}

// Even a light stage starts its round late, since it waits for the others. So the search also
// bisects with the longest round held ever shorter.
Choice CutsFor(Pipeline pipeline) {
  Choice best;
  BisectForHops(pipeline, best);
  if (best.cuts.empty()) return best;
  Cuts latest = best.cuts;
  for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
    const double round_s = Longest(pipeline, latest, &StageCost::round_s);
    if (round_s <= 0.01 * best.step_s) break;
    pipeline.LimitRounds(0.85 * round_s);
    Choice limited;
    BisectForHops(pipeline, limited);
    if (limited.cuts.empty()) break;
    latest = limited.cuts;
    if (limited.step_s < best.step_s) best = std::move(limited);
  }
  return best;
}

// Trades the bottleneck against the trip: the shortest trip under ever lower limits.
void ShortenTrips(const Pipeline& pipeline, double to_beat_s, Choice& choice, int64_t& budget) {
  for (double limit_s = to_beat_s / pipeline.batching().count;
       limit_s > 0 && budget >= Trips::Work(pipeline);) {
    budget -= Trips::Work(pipeline) + pipeline.step_work();
    const Trips trips(pipeline, limit_s);
    if (trips.From(0, 0) >= std::min(to_beat_s, choice.step_s)) return;
    const Cuts cuts = trips.Shortest();
    choice.Consider(pipeline, cuts);
    limit_s = 0.99 * Bottleneck(pipeline, cuts, Trips::HopWeight(pipeline));
  }
}

// Moves the cuts from `first` to just below `end`, where that leaves no stage empty.
bool Shift(Cuts& cuts, size_t first, size_t end, int64_t by) {
  if (cuts[first] + by <= cuts[first - 1] || cuts[end - 1] + by >= cuts[end]) return false;
  for (size_t at = first; at < end; ++at) cuts[at] += by;
  return true;
}

// Tries to shift runs of 1, 2, 4 and more neighbouring cuts by this many layers.
bool ShiftRuns(const Pipeline& pipeline, int64_t by, Choice& choice, int64_t& budget) {
  bool improved = false;
  Cuts cuts = choice.cuts;
  const size_t stages = pipeline.stages();
  for (size_t run = 1; run < 2 * (stages - 1); run *= 2) {
    for (size_t first = 1; first < stages && budget > 0; ++first) {
      std::ranges::copy(choice.cuts, cuts.begin());
      budget -= 1 + pipeline.stages() / 16;
      if (!Shift(cuts, first, std::min(first + run, stages), by)) continue;
      budget -= pipeline.step_work();
      improved |= choice.Consider(pipeline, cuts);
    }
  }
  return improved;
}

// Runs a local search under the whole cost model, which sees what a bottleneck does not.
void Polish(const Pipeline& pipeline, Choice& choice, int64_t& budget) {
  for (bool improved = true; std::exchange(improved, false);) {
    for (int64_t by = 1; by < pipeline.layers() && budget > 0; by += 1 + by / 4) {
      improved |= ShiftRuns(pipeline, by, choice, budget);
      improved |= ShiftRuns(pipeline, -by, choice, budget);
    }
  }
}

class CrossSearch {
 public:
  explicit CrossSearch(std::span<const Pipeline> pipelines) {
    for (const Pipeline& pipeline : pipelines)
      lines_.push_back({&pipeline, LeastStepTime(pipeline)});
    std::ranges::stable_sort(lines_, {}, &Line::least_s);
  }

  Found Run(Budget budget) {
    const Pipeline& any = *lines_.front().pipeline;
    // The budget is lifted, so that no plan is worse than the even split.
    cross_budget_ = INT64_MAX;
    Offer(EvenCuts(any.layers(), any.stages()));
    cross_budget_ = budget.cross;
    // The search alternates between the cuts for a batching and the batchings for those cuts. Going
    // on with every batching that could still win, and not only with the best, keeps it out of
    // local optima.
    for (Line& line : lines_) {
      if (line.least_s >= best_.step_s || (cross_budget_ <= 0 && !best_.cuts.empty())) break;
      const Choice own = CutsFor(*line.pipeline);
      if (own.cuts.empty()) continue;
      cross_budget_ -= kMaxAttempts * line.pipeline->step_work();
      if (own.step_s < line.choice.step_s * (1 - kSameTime)) line.choice = own;
      Offer(own.cuts);
    }
    if (best_.cuts.empty()) return {.exact = true};

    Improve(budget.trips, [&](Line& line) {
      ShortenTrips(*line.pipeline, best_.step_s, line.choice, budget.trips);
    });
    Improve(budget.polish, [&](Line& line) { Polish(*line.pipeline, line.choice, budget.polish); });
    const bool exact = std::ranges::all_of(lines_, [&](const Line& line) {
      return BranchAndBound(*line.pipeline, best_, budget.proof);
    });
    return {best_, exact};
  }

 private:
  struct Line {
    const Pipeline* pipeline = nullptr;
    double least_s = 0;
    Choice choice;
  };

  // The best lines come first, since the budget may not last.
  template <typename Step>
  void Improve(const int64_t& budget, Step step) {
    std::ranges::stable_sort(lines_, {}, [](const Line& line) { return line.choice.step_s; });
    for (Line& line : lines_) {
      if (line.least_s >= best_.step_s || line.choice.cuts.empty() || budget <= 0) continue;
      const double before_s = line.choice.step_s;
      step(line);
      if (line.choice.step_s < before_s) Offer(Cuts(line.choice.cuts));
    }
  }

  void Offer(const Cuts& cuts) {
    for (Line& line : lines_) {
      if (line.least_s >= best_.step_s) continue;
      if (cross_budget_ > 0) {
        cross_budget_ -= line.pipeline->step_work();
        line.choice.Consider(*line.pipeline, cuts);
      }
      if (line.choice.step_s < best_.step_s * (1 - kSameTime)) best_ = line.choice;
    }
  }

  std::vector<Line> lines_;
  Choice best_;
  int64_t cross_budget_ = 0;
};

}  // namespace

Found Search(std::span<const Pipeline> pipelines, Budget budget) {
  return CrossSearch(pipelines).Run(budget);
}

Choice BestBatching(std::span<const Pipeline> pipelines, const Cuts& cuts) {
  std::vector<std::pair<double, const Pipeline*>> floors;
  for (const Pipeline& pipeline : pipelines)
    floors.emplace_back(pipeline.StepFloor(cuts), &pipeline);
  std::ranges::sort(floors);
  Choice best;
  for (const auto& [floor_s, pipeline] : floors) best.Consider(*pipeline, cuts);
  return best;
}

}  // namespace banyan::partition
