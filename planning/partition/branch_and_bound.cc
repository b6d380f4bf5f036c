#include "planning/partition/branch_and_bound.h"

#include <algorithm>
#include <vector>

#include "planning/partition/trips.h"

namespace banyan::partition {
namespace {

constexpr int64_t kBranchWork = 6;

// Settled sums up what the stages whose cuts are already chosen imply for the step's time.
struct Settled {
  double trip_s = 0;  // A micro-batch takes this long through these stages and their hops and back.
  double slowest_forward_s = 0;
  double slowest_backward_s = 0;
  double slowest_send_s = 0;
  double last_round_s = 0;  // The first stage's round counts, since its backward pass ends last.
  double least_s = 0;
};

// At best, the remaining layers take the shortest trip, and yet are spread perfectly over the
// remaining stages, whose speeds add up to `speeds`.
double Bound(const Pipeline& pipeline, const Settled& settled, const StageCost& rest,
             double rest_trip_s, double speeds) {
  const uint32_t count = pipeline.batching().count;
  const double forward_s = rest.forward_s / speeds;
  const double backward_s = rest.backward_s / speeds;
  const double trip_s = settled.trip_s + settled.last_round_s;
  const double whole_trip_s = trip_s + rest_trip_s;
  if (pipeline.schedule() == Schedule::kGPipe) {
    return whole_trip_s +
           (count - 1) *
               (std::max({settled.slowest_forward_s, settled.slowest_send_s, forward_s}) +
                std::max({settled.slowest_backward_s, settled.slowest_send_s, backward_s}));
  }
  // The first stage starts a micro-batch only when an earlier one is back.
  const uint32_t trips = (count - 1) / pipeline.stages() + 1;
  return std::max({settled.least_s, trip_s + count * (forward_s + backward_s),
                   whole_trip_s + (count - 1) * settled.slowest_send_s,
                   settled.last_round_s + trips * (settled.trip_s + rest_trip_s)});
}

class Branching {
 public:
  Branching(const Pipeline& pipeline, double to_beat_s)
      : pipeline_(pipeline),
        count_(pipeline.batching().count),
        trips_(pipeline, to_beat_s / count_),
        speeds_(pipeline.stages() + 1),
        cuts_(pipeline.stages() + 1) {
    for (uint32_t at = pipeline.stages(); at-- > 0;)
      speeds_[at] = speeds_[at + 1] + pipeline.speed(at);
  }

  bool Search(const Settled& settled, uint32_t stage, Choice& best, int64_t& budget) {
    if (stage + 1 == pipeline_.stages()) {
      cuts_.back() = pipeline_.layers();
      budget -= pipeline_.step_work();
      best.Consider(pipeline_, cuts_);
      return true;
    }
    const uint32_t most = pipeline_.layers() - (pipeline_.stages() - 1 - stage);
    for (uint32_t end = cuts_[stage] + 1; end <= most; ++end) {
      budget -= kBranchWork;
      if (budget < 0) return false;
      const StageCost cost = pipeline_.Cost(stage, cuts_[stage], end);
      const double busy_s = count_ * (cost.forward_s + cost.backward_s);
      if (!pipeline_.Fits(stage, cost) || settled.trip_s + busy_s >= best.step_s) break;
      const double rest_trip_s = trips_.From(stage + 1, end);
      const Settled more = Settle(settled, stage, cost, rest_trip_s);
      const double least_s =
          Bound(pipeline_, more, pipeline_.Rest(end), rest_trip_s, speeds_[stage + 1]);
      if (least_s >= best.step_s * (1 - kSameTime)) continue;
      cuts_[stage + 1] = end;
      if (!Search(more, stage + 1, best, budget)) return false;
    }
    return true;
  }

 private:
  Settled Settle(const Settled& before, uint32_t stage, const StageCost& cost,
                 double rest_trip_s) const {
    Settled more{before.trip_s + cost.forward_s + cost.backward_s + 2 * cost.send_s,
                 std::max(before.slowest_forward_s, cost.forward_s),
                 std::max(before.slowest_backward_s, cost.backward_s),
                 std::max(before.slowest_send_s, cost.send_s),
                 stage == 0 ? cost.round_s : before.last_round_s};
    // Under 1F1B a stage idles until its first micro-batch is back, and again for its last, except
    // for the passes that it has in hand. With few micro-batches the two waits may be the same.
    const double away_s = 2 * cost.send_s + rest_trip_s;
    const uint32_t in_hand = pipeline_.InFlight(stage) - 1;
    const double first_s = std::max(away_s - in_hand * cost.forward_s, 0.0);
    const double last_s = std::max(away_s - in_hand * cost.backward_s, 0.0);
    const double idle_s = count_ > in_hand + 1 ? first_s + last_s : std::max(first_s, last_s);
    more.least_s = std::max(before.least_s, before.trip_s + more.last_round_s + idle_s +
                                                count_ * (cost.forward_s + cost.backward_s));
    return more;
  }

  const Pipeline& pipeline_;
  const uint32_t count_;
  const Trips trips_;
  std::vector<double> speeds_;  // Each entry sums the speeds from that stage on.
  Cuts cuts_;
};

}  // namespace

bool Choice::Consider(const Pipeline& pipeline, const Cuts& other) {
  if (pipeline.schedule() != Schedule::kGPipe && pipeline.StepFloor(other) >= step_s) return false;
  const double other_s = pipeline.StepTime(other);
  if (other_s >= step_s * (1 - kSameTime)) return false;
  *this = {pipeline.batching(), other, other_s};
  return true;
}

double LeastStepTime(const Pipeline& pipeline) {
  double top_speed = 0;
  double speeds = 0;
  for (uint32_t at = 0; at < pipeline.stages(); ++at) {
    top_speed = std::max(top_speed, pipeline.speed(at));
    speeds += pipeline.speed(at);
  }
  const StageCost all = pipeline.Rest(0);
  return Bound(pipeline, {}, all, (all.forward_s + all.backward_s) / top_speed, speeds);
}

bool BranchAndBound(const Pipeline& pipeline, Choice& best, int64_t& budget) {
  if (LeastStepTime(pipeline) >= best.step_s) return true;
  budget -= Trips::Work(pipeline);
  return budget > 0 && Branching(pipeline, best.step_s).Search({}, 0, best, budget);
}

}  // namespace banyan::partition
