// Error feedback for one chunk: what its receivers are owed, and what is left once some is sent.
// That is worked out from the arrays as it is needed, so feedback costs no pass of its own.
#pragma once

#include "kernels/gpu/elements.h"
#include "kernels/gpu/tasks.h"

namespace banyan::gpu {

class Owed {
 public:
  // The task has a residual or an estimate.
  explicit BANYAN_DEVICE Owed(const kernels::EncodeTask& task)
      : type_(task.type),
        follows_(task.estimate != nullptr),
        smoothed_(task.momentum != nullptr),
        source_(smoothed_ ? task.momentum : task.values,
                smoothed_ ? kernels::ElementType::kFloat32 : task.type, task.count),
        state_(follows_ ? task.estimate : task.residual,
               follows_ ? task.type : kernels::ElementType::kFloat32, task.count) {}

  struct Loaded {
    Octet values;
    Octet state;
    Octet owed;
  };

  BANYAN_DEVICE Loaded Load(Place place) const {
    const Octet source = folded_ ? Octet{} : source_.Load(place);
    Loaded loaded{Octet::Of([&](int i) { return Value(source.at[i]); }), state_.Load(place)};
    loaded.owed =
        Octet::Of([&](int i) { return Combine(loaded.values.at[i], loaded.state.at[i]); });
    return loaded;
  }
  BANYAN_DEVICE float Get(uint32_t index) const {
    return Combine(Value(source_.Get(index)), state_.Get(index));
  }

  BANYAN_DEVICE void Settle(Place place, const Loaded& loaded, const Octet& sent) const {
    state_.Store(place, Octet::Of([&](int i) {
                   return After(loaded.state.at[i], loaded.owed.at[i], sent.at[i]);
                 }));
  }
  BANYAN_DEVICE void Settle(uint32_t index, float sent) const {
    state_.Set(index, After(state_.Get(index), Get(index), sent));
  }

  // Where only some elements will be settled, a residual must first take in all the values.
  BANYAN_DEVICE void Fold(Place place, const Loaded& loaded) const {
    if (!follows_ && !folded_) state_.Store(place, loaded.owed);
  }
  BANYAN_DEVICE void OnAllFolded() { folded_ = !follows_; }

  BANYAN_DEVICE const Array& state() const { return state_; }

 private:
  BANYAN_DEVICE float Value(float source) const {
    return smoothed_ ? RoundTo(type_, source) : source;
  }
  BANYAN_DEVICE float Combine(float value, float state) const {
    if (folded_) return state;
    return follows_ ? value - state : value + state;
  }
  BANYAN_DEVICE float After(float state, float owed, float sent) const {
    return follows_ ? AddDecoded(type_, state, sent) : owed - sent;
  }

  kernels::ElementType type_;
  bool follows_;
  bool smoothed_;
  bool folded_ = false;
  Array source_;
  Array state_;
};

}  // namespace banyan::gpu
