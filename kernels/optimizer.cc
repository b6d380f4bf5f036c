#include "kernels/optimizer.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/optimizer.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace banyan::kernels::HWY_NAMESPACE {
namespace {

void SgdStep(const StepFactors& factors, OptimizerArrays arrays) {
  const bool decays = factors.decay != 0;
  const bool has_momentum = factors.moments == 1;
  const bool nesterov = factors.nesterov;
  const Floats rate = Splat(factors.rate);
  const Floats decay = Splat(factors.decay);
  const Floats momentum = Splat(factors.momentum);
  const Floats undamped = Splat(factors.fresh1);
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

void AdamStep(const StepFactors& factors, OptimizerArrays arrays) {
  const bool decays_gradient = factors.decay != 0;
  const Floats decay = Splat(factors.decay);
  const Floats kept = Splat(factors.kept);
  const Floats fresh1 = Splat(factors.fresh1);
  const Floats beta2 = Splat(factors.momentum);
  const Floats fresh2 = Splat(factors.fresh2);
  const Floats step_size = Splat(factors.rate);
  const Floats unbias2 = Splat(factors.unbias2);
  const Floats epsilon = Splat(factors.epsilon);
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

void AdagradStep(const StepFactors& factors, OptimizerArrays arrays) {
  const Floats rate = Splat(factors.rate);
  const Floats epsilon = Splat(factors.epsilon);
  ForEachVector(arrays.count, [=](auto at) HWY_ATTR {
    const Floats gradient = at.Load(arrays.gradient);
    const Floats sum = hn::MulAdd(gradient, gradient, at.Load(arrays.first_moment));
    at.Store(sum, arrays.first_moment);
    at.Store(hn::NegMulAdd(rate, hn::Div(gradient, hn::Add(hn::Sqrt(sum), epsilon)),
                           at.Load(arrays.parameters)),
             arrays.parameters);
  });
}

}  // namespace
}  // namespace banyan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace banyan::kernels {

HWY_EXPORT(SgdStep);
HWY_EXPORT(AdamStep);
HWY_EXPORT(AdagradStep);

StepFactors StepFactors::Of(const OptimizerSettings& settings, uint64_t step) {
  const auto round = [](double value) { return static_cast<float>(value); };
  const auto moments = static_cast<uint8_t>(settings.moments());
  if (settings.kind == OptimizerSettings::Kind::kSgd) {
    return {.moments = moments,
            .nesterov = settings.nesterov,
            .decay = round(settings.weight_decay),
            .rate = round(settings.learning_rate),
            .momentum = round(settings.momentum),
            // PyTorch starts the momentum buffer at the first gradient, undamped.
            .fresh1 = round(step == 1 ? 1 : 1 - settings.dampening)};
  }
  const bool decoupled = settings.kind == OptimizerSettings::Kind::kAdamW;
  const auto steps = static_cast<double>(step);
  return {.moments = moments,
          .kept = round(decoupled ? 1 - settings.learning_rate * settings.weight_decay : 1),
          .decay = round(decoupled ? 0 : settings.weight_decay),
          .rate = round(settings.learning_rate / (1 - std::pow(settings.beta1, steps))),
          .momentum = round(settings.beta2),
          .fresh1 = round(1 - settings.beta1),
          .fresh2 = round(1 - settings.beta2),
          .unbias2 = round(1 / std::sqrt(1 - std::pow(settings.beta2, steps))),
          .epsilon = round(settings.epsilon)};
}

void OptimizerStep(const OptimizerSettings& settings, uint64_t step, OptimizerArrays arrays) {
  if (settings.kind == OptimizerSettings::Kind::kSgd) {
    HWY_DYNAMIC_DISPATCH(SgdStep)(StepFactors::Of(settings, step), arrays);
  } else {
    HWY_DYNAMIC_DISPATCH(AdamStep)(StepFactors::Of(settings, step), arrays);
  }
}

void StepRows(const OptimizerSettings& settings, uint64_t step, const OptimizerArrays* rows,
              size_t count) {
  StepFactors factors;
  void (*kernel)(const StepFactors&, OptimizerArrays) = nullptr;
  const auto steps = static_cast<double>(step);
  if (settings.kind == OptimizerSettings::Kind::kSgd) {
    factors = StepFactors::Of(settings, step);
    kernel = HWY_DYNAMIC_POINTER(SgdStep);
  } else if (settings.kind == OptimizerSettings::Kind::kAdagrad) {
    factors.rate =
        static_cast<float>(settings.learning_rate / (1 + (steps - 1) * settings.rate_decay));
    factors.epsilon = static_cast<float>(settings.epsilon);
    kernel = HWY_DYNAMIC_POINTER(AdagradStep);
  } else {
    // SparseAdam adds epsilon before it corrects the bias.
    factors = StepFactors::Of(settings, step);
    factors.rate =
        static_cast<float>(settings.learning_rate * std::sqrt(1 - std::pow(settings.beta2, steps)) /
                           (1 - std::pow(settings.beta1, steps)));
    factors.unbias2 = 1;
    kernel = HWY_DYNAMIC_POINTER(AdamStep);
  }
  for (size_t row = 0; row < count; ++row) kernel(factors, rows[row]);
}

}  // namespace banyan::kernels
#endif
