// Owed is a chunk's error feedback: what its receivers still lack, and what is left once some is
// sent. That is worked out from the arrays as it is needed, so feedback costs no pass of its own.
#pragma once

#include "kernels/gpu/pages.h"

namespace banyan::gpu {

// A tile passes kRefused to Raise if one of its values may not enter the feedback.
inline constexpr uint32_t kRefused = UINT32_MAX;

// Returns the task's state, which is its estimate or else its residual.
BANYAN_DEVICE Pages StateOf(const kernels::EncodeTask& task) {
  return task.estimate ? Pages(task, task.estimate, task.type)
                       : Pages(task, task.residual, kernels::ElementType::kFloat32);
}
BANYAN_DEVICE Pages MomentumOf(const kernels::EncodeTask& task) {
  return {task, task.momentum, kernels::ElementType::kFloat32};
}

BANYAN_DEVICE float Smooth(float fresh, float mean) {
  return fmaf(fresh, kernels::kMomentumStep, mean * (1 - kernels::kMomentumStep));
}

// Returns what is owed for one element. The task's pages must not have been committed yet.
BANYAN_DEVICE float OwedAt(const kernels::EncodeTask& task, uint32_t index) {
  float value = Array(task.values, task.type, task.count).Get(index);
  if (task.momentum)
    value = RoundTo(task.type, Smooth(value, MomentumOf(task).Element(index).Get(0)));
  const float state = StateOf(task).Element(index).Get(0);
  return task.estimate ? value - state : value + state;
}

BANYAN_DEVICE bool IsSampled(const kernels::EncodeTask& task) {
  return task.histogram != nullptr && (kernels::IsLossy(task.codec) || task.residual);
}

// Returns whether the first pass over the tile also writes its new feedback, which needs whole,
// aligned quads and spare pages. Other tiles are only surveyed then, and get a second pass.
BANYAN_DEVICE bool TakesOnePass(const kernels::EncodeTask& task, Run tile) {
  return ChunkPages(task).HasSpares(tile) && tile.count % 64 == 0 && task.offset % 4 == 0 &&
         tile.In(task.values, task.type).even();
}

// An Owed computes one tile's feedback.
class Owed {
 public:
  BANYAN_DEVICE Owed(const kernels::EncodeTask& task, Run tile)
      : tile_(tile),
        follows_(task.estimate),
        stride_(IsSampled(task) ? kernels::HistogramStride(task.count) : 0),
        values_(tile.In(task.values, task.type)),
        state_(StateOf(task).Old(tile)),
        new_state_(StateOf(task).New(tile)),
        mean_(MomentumOf(task).Old(tile)),
        new_mean_(MomentumOf(task).New(tile)) {}

  struct Loaded {
    Raw values;
    Raw state;
    Raw mean;
  };
  struct Worked {
    Quad mean;
    Quad values;  // The values have been smoothed, where there is a momentum.
    Quad state;
    Quad owed;
    uint32_t largest;
    float part;  // InSixteens merges this field over a block's quads.
  };

  template <bool kEven>
  BANYAN_DEVICE Loaded Load(uint32_t quad) const {
    return {values_.Load<kEven>(quad), state_.Load<kEven>(quad),
            mean_ ? mean_.Load<kEven>(quad) : Raw{}};
  }

  BANYAN_DEVICE Worked Work(const Loaded& loaded) const {
    Worked worked{.values = Widen(values_.type(), loaded.values),
                  .state = Widen(state_.type(), loaded.state)};
    const bool refused = worked.values.Largest() > Magnitude(kernels::kMaxLossy);
    if (mean_) {
      const Quad old = Widen(kernels::ElementType::kFloat32, loaded.mean);
      worked.mean = Quad::Of([&](int i) { return Smooth(worked.values.at[i], old.at[i]); });
      worked.values = Quad::Of([&](int i) { return RoundTo(values_.type(), worked.mean.at[i]); });
    }
    worked.owed = Quad::Of([&](int i) {
      return follows_ ? worked.values.at[i] - worked.state.at[i]
                      : worked.values.at[i] + worked.state.at[i];
    });
    worked.largest = refused ? kRefused : worked.owed.Largest();
    return worked;
  }

  // Passes the quad's largest magnitude to Raise, and counts its samples in Shared::bins.
  template <typename Team>
  BANYAN_DEVICE void Survey(Team& team, uint32_t quad, const Worked& worked) const {
    team.Raise(worked.largest);
    if (stride_ == 0) return;
    uint32_t phase = (tile_.first + 4 * quad) % stride_;
    BANYAN_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
      if (phase == 0 && 4 * quad + i < tile_.count)
        team.Count(team.shared().bins[kernels::BinOf(worked.owed.at[i])]);
      phase = phase + 1 == stride_ ? 0 : phase + 1;
    }
  }

  template <bool kEven>
  BANYAN_DEVICE void Settle(uint32_t quad, const Worked& worked, const Quad& sent) const {
    Keep<kEven>(quad, worked, Quad::Of([&](int i) {
                  return follows_ ? AddDecoded(values_.type(), worked.state.at[i], sent.at[i])
                                  : worked.owed.at[i] - sent.at[i];
                }));
  }
  template <bool kEven>
  BANYAN_DEVICE void Keep(uint32_t quad, const Worked& worked, const Quad& state) const {
    new_state_.Store<kEven>(quad, state);
    if (mean_) new_mean_.Store<kEven>(quad, worked.mean);
  }
  // Only some elements will be settled, so a residual first takes in all the values.
  template <bool kEven>
  BANYAN_DEVICE void Fold(uint32_t quad, const Worked& worked) const {
    if (!follows_) new_state_.Store<kEven>(quad, worked.owed);
    if (mean_) new_mean_.Store<kEven>(quad, worked.mean);
  }

  // Calls each(quad, worked) for all of the tile.
  template <bool kEven, typename Team, typename Each>
  BANYAN_DEVICE void ForEach(Team& team, const Each& each) const {
    team.Stream(
        QuadsIn(tile_.count), [&](uint32_t quad) { return Load<kEven>(quad); },
        [&](uint32_t quad, const Loaded& loaded) { each(quad, Work(loaded)); });
  }

 private:
  Run tile_;
  bool follows_;
  uint32_t stride_;  // The stride is 0 where nothing is sampled.
  Array values_;
  Array state_;
  Array new_state_;
  Array mean_;
  Array new_mean_;
};

template <typename Team>
BANYAN_DEVICE void ClearBins(Team& team, const kernels::EncodeTask& task) {
  team.ForEach(IsSampled(task) ? kernels::kBins : 0,
               [&](uint32_t bin) { team.shared().bins[bin] = 0; });
}

template <typename Team>
BANYAN_DEVICE void WriteBins(Team& team, const kernels::EncodeTask& task, uint16_t* to) {
  team.ForEach(IsSampled(task) ? kernels::kBins : 0, [&](uint32_t bin) {
    Put(to + bin, static_cast<uint16_t>(team.shared().bins[bin]));
  });
}

}  // namespace banyan::gpu
