#include "kernels/optimizer.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/optimizer.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace banyan::HWY_NAMESPACE {
namespace {

void SgdStep(const OptimizerSettings& settings, uint64_t step, OptimizerArrays arrays) {
  const bool decays = settings.weight_decay != 0;
  const bool has_momentum = settings.momentum != 0;
  const bool nesterov = settings.nesterov;
  const Floats rate = Splat(settings.learning_rate);
  const Floats decay = Splat(settings.weight_decay);
  const Floats momentum = Splat(settings.momentum);
  // PyTorch starts the momentum buffer at the first gradient, undamped.
  const Floats undamped = Splat(step == 1 ? 1 : 1 - settings.dampening);
  ForEachVector(arrays.count, [=](auto at) HWY_ATTR {
    const Floats parameter = at.Load(arrays.parameters);
    Floats gradient = at.Load(arrays.gradient);
    if (decays) gradient = hn::MulAdd(decay, parameter, gradient);
    if (has_momentum) {
      const Floats velocity =
          hn::MulAdd(undamped, gradient, hn::Mul(momentum, at.Load(arrays.first_moment)));
      at.Store(velocity, arrays.first_moment);
      gradient = nesterov ? hn::MulAdd(momentum, velocity, gradient) : velocity;
    }
    at.Store(hn::NegMulAdd(rate, gradient, parameter), arrays.parameters);
  });
}

void AdamStep(const OptimizerSettings& settings, uint64_t step, OptimizerArrays arrays) {
  const bool decoupled = settings.kind == OptimizerSettings::Kind::kAdamW;
  const bool decays_gradient = !decoupled && settings.weight_decay != 0;
  const auto steps = static_cast<double>(step);
  const Floats decay = Splat(settings.weight_decay);
  const Floats kept = Splat(decoupled ? 1 - settings.learning_rate * settings.weight_decay : 1);
  const Floats fresh1 = Splat(1 - settings.beta1);
  const Floats beta2 = Splat(settings.beta2);
  const Floats fresh2 = Splat(1 - settings.beta2);
  const Floats step_size = Splat(settings.learning_rate / (1 - std::pow(settings.beta1, steps)));
  const Floats unbias2 = Splat(1 / std::sqrt(1 - std::pow(settings.beta2, steps)));
  const Floats epsilon = Splat(settings.epsilon);
  ForEachVector(arrays.count, [=](auto at) HWY_ATTR {
    const Floats parameter = hn::Mul(kept, at.Load(arrays.parameters));
    Floats gradient = at.Load(arrays.gradient);
    if (decays_gradient) gradient = hn::MulAdd(decay, parameter, gradient);
    Floats first = at.Load(arrays.first_moment);
    first = hn::MulAdd(fresh1, hn::Sub(gradient, first), first);
    const Floats second = hn::MulAdd(hn::Mul(fresh2, gradient), gradient,
                                     hn::Mul(beta2, at.Load(arrays.second_moment)));
    const Floats denominator = hn::MulAdd(hn::Sqrt(second), unbias2, epsilon);
    at.Store(first, arrays.first_moment);
    at.Store(second, arrays.second_moment);
    at.Store(hn::NegMulAdd(step_size, hn::Div(first, denominator), parameter), arrays.parameters);
  });
}

}  // namespace
}  // namespace banyan::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace banyan {

HWY_EXPORT(SgdStep);
HWY_EXPORT(AdamStep);

void OptimizerStep(const OptimizerSettings& settings, uint64_t step, OptimizerArrays arrays) {
  if (settings.kind == OptimizerSettings::Kind::kSgd) {
    HWY_DYNAMIC_DISPATCH(SgdStep)(settings, step, arrays);
  } else {
    HWY_DYNAMIC_DISPATCH(AdamStep)(settings, step, arrays);
  }
}

}  // namespace banyan
#endif
