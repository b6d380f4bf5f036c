// A Pipeline is the cost model: a workload at given sites and with one batching, so that only the
// cuts are open. It refers to the workload, and belongs to one thread.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "absl/time/time.h"
#include "base/units.h"
#include "planning/partition/workload.h"

namespace banyan::partition {

inline constexpr double kNever = std::numeric_limits<double>::infinity();

// A Passage is the rate and delay that the network gives one kind of traffic.
struct Passage {
  Rate rate;
  absl::Duration delay;

  bool operator==(const Passage&) const = default;
};

// A site is where a stage runs. Each figure is that of its weakest replica.
struct Site {
  double speed = 1;  // The speed is relative to the machine that was profiled.
  double memory_bytes = kNever;
  std::optional<Passage> onward;  // This passage leads to the next stage.
  std::optional<Passage> round;   // This passage is the round among its replicas.

  bool operator==(const Site&) const = default;
};

// Stage s has the layers from cuts[s] to just below cuts[s + 1]. None is empty.
using Cuts = std::vector<uint32_t>;

class Pipeline {
 public:
  Pipeline(const Workload& workload, std::span<const Site> sites, const Batching& batching);

  const Batching& batching() const { return batching_; }
  Schedule schedule() const { return workload_->terms().schedule; }
  uint32_t layers() const { return workload_->layers(); }
  uint32_t stages() const { return places_.size(); }
  double speed(uint32_t stage) const { return 1 / places_[stage].slowness; }

  // Returns how many micro-batches' activations a stage holds at once.
  uint32_t InFlight(uint32_t stage) const {
    return schedule() == Schedule::kGPipe ? batching_.count : stages() - stage;
  }
  // Returns the computing time of the layers from `first` on, at a speed of 1.
  StageCost Rest(uint32_t first) const;

  // But for `send_s`, no part of a cost falls as the run of layers grows.
  StageCost Cost(uint32_t stage, uint32_t first, uint32_t end) const {
    const Place& place = places_[stage];
    const Sample low = workload_->UpTo(batching_, first);
    const Sample high = workload_->UpTo(batching_, end);
    const double parameters = workload_->ParameterBytes(first, end);
    return {(high.forward_s - low.forward_s) * place.slowness,
            (high.backward_s - low.backward_s) * place.slowness,
            place.onward.Seconds(high.activation_bytes), place.round.Seconds(parameters),
            parameters * workload_->terms().parameter_copies +
                (high.saved_bytes - low.saved_bytes) * InFlight(stage)};
  }
  double SendTime(uint32_t stage, uint32_t end) const {
    return places_[stage].onward.Seconds(workload_->UpTo(batching_, end).activation_bytes);
  }
  // A stage with a longer round then counts as one that does not fit.
  void LimitRounds(double seconds) { longest_round_s_ = seconds; }
  bool Fits(uint32_t stage, const StageCost& cost) const {
    return cost.memory_bytes <= places_[stage].memory_bytes && cost.round_s <= longest_round_s_;
  }

  std::vector<StageCost> Costs(const Cuts& cuts) const;
  // Returns kNever if a stage does not fit in its memory.
  double StepTime(const Cuts& cuts) const;
  // Returns a lower bound on StepTime, and is equally quick for any number of micro-batches.
  double StepFloor(const Cuts& cuts) const;
  // Returns what a call of StepTime takes, in the steps of a few nanoseconds that budgets count.
  int64_t step_work() const {
    return int64_t{stages()} * (schedule() == Schedule::kGPipe ? 3 : 3 + batching_.count);
  }

 private:
  bool CostIntoScratch(const Cuts& cuts) const;

  struct Toll {
    double Seconds(double bytes) const { return fixed_s + bytes * each_byte_s; }

    double fixed_s = 0;
    double each_byte_s = 0;
  };
  struct Place {
    double slowness = 1;
    double memory_bytes = 0;
    Toll onward;
    Toll round;
  };

  const Workload* workload_;
  Batching batching_;
  std::vector<Place> places_;
  double longest_round_s_ = kNever;
  mutable std::vector<StageCost> scratch_;
};

// Returns a pipeline for each of the workload's batchings.
std::vector<Pipeline> PipelinesAt(const Workload& workload, std::span<const Site> sites);

// Returns the cuts that give each stage equally many layers, give or take one.
Cuts EvenCuts(uint32_t layers, uint32_t stages);

}  // namespace banyan::partition
