// A RoundHistory keeps the times of a job's recent rounds, from the reports of one of its workers.
#pragma once

#include <deque>

#include "net/control/phases.h"

namespace banyan::scheduler {

class RoundHistory {
 public:
  static constexpr size_t kMaxSamples = 90;

  // A Sample is the mean of the rounds that ended between two reports.
  struct Sample {
    uint64_t rounds = 0;
    proto::Phases seconds;
  };

  void Add(const proto::Work& before, const proto::Work& after) {
    if (after.rounds() <= before.rounds()) return;
    if (samples_.size() == kMaxSamples) samples_.pop_front();
    Sample& sample = samples_.emplace_back(after.rounds() - before.rounds());
    for (const net::Phase& phase : net::kPhases) {
      const double seconds = (after.seconds().*phase.get)() - (before.seconds().*phase.get)();
      (sample.seconds.*phase.set)(seconds / static_cast<double>(sample.rounds));
    }
  }

  const std::deque<Sample>& samples() const { return samples_; }

 private:
  std::deque<Sample> samples_;
};

}  // namespace banyan::scheduler
