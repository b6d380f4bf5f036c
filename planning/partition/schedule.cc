#include "planning/partition/schedule.h"

#include <algorithm>
#include <ranges>
#include <vector>

namespace banyan::partition {
namespace {

// Takes the tasks in an order in which each one's input is the last that its hop has carried.
template <typename Visit>
double Play(Schedule schedule, uint32_t count, std::span<const StageCost> stages, Visit visit) {
  struct Clocks {
    double stage = 0;
    double on = 0;
    double back = 0;
  };
  std::vector<Clocks> clocks(stages.size());
  const size_t last = stages.size() - 1;
  const auto run = [&](Task::Kind kind, size_t at, uint32_t batch, double& clock, double ready,
                       double seconds) {
    const double start = std::max(clock, ready);
    clock = start + seconds;
    visit(Task{kind, at, batch, start, clock});
  };
  const auto forward = [&](size_t at, uint32_t batch) {
    Clocks& own = clocks[at];
    run(Task::kForward, at, batch, own.stage, at > 0 ? clocks[at - 1].on : 0, stages[at].forward_s);
    if (at < last) run(Task::kSendOn, at, batch, own.on, own.stage, stages[at].send_s);
  };
  const auto backward = [&](size_t at, uint32_t batch) {
    Clocks& own = clocks[at];
    run(Task::kBackward, at, batch, own.stage, own.back, stages[at].backward_s);
    if (at > 0)
      run(Task::kSendBack, at - 1, batch, clocks[at - 1].back, own.stage, stages[at - 1].send_s);
  };
  const auto ahead = [&](size_t at) -> uint32_t {
    return schedule == Schedule::kGPipe ? count : stages.size() - at;
  };

  for (uint32_t batch = 0; batch < ahead(0); ++batch) {
    for (size_t at = 0; at <= last && batch < ahead(at); ++at) forward(at, batch);
  }
  for (uint32_t batch = 0; batch < count; ++batch) {
    for (size_t at = stages.size(); at-- > 0;) {
      backward(at, batch);
      if (batch + ahead(at) < count) forward(at, batch + ahead(at));
    }
  }
  double end = 0;
  for (size_t at = 0; at <= last; ++at) {
    run(Task::kRound, at, 0, clocks[at].stage, 0, stages[at].round_s);
    end = std::max(end, clocks[at].stage);
  }
  return end;
}

// In each direction, the first micro-batch passes every stage and hop, and the others follow at the
// pace of the slowest.
double GPipeTime(uint32_t count, std::span<const StageCost> stages) {
  double first = 0;
  double slowest = 0;
  for (const StageCost& stage : stages) {
    first += stage.forward_s + stage.send_s;
    slowest = std::max({slowest, stage.forward_s, stage.send_s});
  }
  first += (count - 1) * slowest;
  slowest = 0;
  double end = 0;
  for (const StageCost& stage : stages | std::views::reverse) {
    first += stage.backward_s + stage.send_s;
    slowest = std::max({slowest, stage.backward_s, stage.send_s});
    end = std::max(end, first + (count - 1) * slowest + stage.round_s);
  }
  return end;
}

}  // namespace

double StepTime(Schedule schedule, uint32_t micro_batches, std::span<const StageCost> stages) {
  if (schedule == Schedule::kGPipe) return GPipeTime(micro_batches, stages);
  return Play(schedule, micro_batches, stages, [](const Task& /*task*/) {});
}

// Under 1F1B a stage waits for the first micro-batch, and the last still has to go back. Between
// them it computes all of them, and starts one only when an earlier one has returned from the end.
double StepFloor(Schedule schedule, uint32_t micro_batches, std::span<const StageCost> stages) {
  if (schedule == Schedule::kGPipe) return GPipeTime(micro_batches, stages);
  const auto trip = [](const StageCost& stage) {
    return stage.forward_s + stage.backward_s + 2 * stage.send_s;
  };
  double onward_s = 0;
  for (const StageCost& stage : stages) onward_s += trip(stage);
  double before_s = stages.front().round_s;
  double floor_s = 0;
  size_t in_flight = stages.size();
  for (const StageCost& stage : stages) {
    const size_t trips = (micro_batches - 1) / in_flight-- + 1;
    const double busy_s =
        micro_batches * std::max(stage.forward_s + stage.backward_s, stage.send_s);
    floor_s = std::max(floor_s, before_s + std::max(busy_s, static_cast<double>(trips) * onward_s));
    before_s += trip(stage);
    onward_s -= trip(stage);
  }
  return floor_s;
}

void ForEachTask(Schedule schedule, uint32_t micro_batches, std::span<const StageCost> stages,
                 absl::FunctionRef<void(const Task&)> visit) {
  Play(schedule, micro_batches, stages, visit);
}

}  // namespace banyan::partition
