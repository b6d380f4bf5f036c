// These kernels run a SumTask or a StepTask in one pass, and round as the processor's kernels do.
#pragma once

#include "kernels/gpu/elements.h"

namespace banyan::gpu {

template <typename Team>
BANYAN_DEVICE void RunSlice(Team& team, const kernels::SumTask& task, uint32_t number) {
  const Run slice = Run::Of(number, kernels::kSlice, task.count);
  const Array first = slice.In(task.first, task.type);
  const Array second = slice.In(task.second, task.type);
  const Array out = slice.In(task.out, task.out_type);
  const float first_weight = task.first_weight;
  const float second_weight = task.second_weight;
  struct Terms {
    Raw first;
    Raw second;
  };
  WithEvenness(first.even() && second.even() && out.even(), [&](auto even) {
    using Even = decltype(even);
    team.Stream(
        QuadsIn(slice.count),
        [&](uint32_t quad) {
          return Terms{first.Load<Even::value>(quad),
                       second ? second.Load<Even::value>(quad) : Raw{}};
        },
        [&](uint32_t quad, const Terms& terms) {
          const Quad a = Widen(first.type(), terms.first);
          const Quad b = Widen(first.type(), terms.second);
          const Quad sum = Quad::Of([&](int i) {
            return second ? fmaf(b.at[i], second_weight, a.at[i] * first_weight)
                          : a.at[i] * first_weight;
          });
          if (out) out.Store<Even::value>(quad, sum);
          team.Raise(sum.Largest());
        });
  });
  if (task.largest == nullptr) return;
  const uint32_t largest = team.TakeLargest();
  team.ForEach(1, [&](uint32_t) { Put(task.largest + number, std::bit_cast<float>(largest)); });
}

// Returns the new parameter.
BANYAN_DEVICE float StepElement(const kernels::StepFactors& by, float parameter, float gradient,
                                float& first, float& second) {
  parameter *= by.kept;
  if (by.decay != 0) gradient = fmaf(by.decay, parameter, gradient);
  if (by.moments == 1) {
    first = fmaf(by.fresh1, gradient, by.momentum * first);
    gradient = by.nesterov ? fmaf(by.momentum, first, gradient) : first;
  } else if (by.moments == 2) {
    first = fmaf(by.fresh1, gradient - first, first);
    second = fmaf(by.fresh2 * gradient, gradient, by.momentum * second);
    gradient = first / fmaf(sqrtf(second), by.unbias2, by.epsilon);
  }
  return fmaf(-by.rate, gradient, parameter);
}

template <typename Team>
BANYAN_DEVICE void RunSlice(Team& team, const kernels::StepTask& task, uint32_t number) {
  constexpr kernels::ElementType kFloat = kernels::ElementType::kFloat32;
  const Run slice = Run::Of(number, kernels::kSlice, task.count);
  const kernels::StepFactors factors = task.factors;
  const Array gradient = slice.In(task.gradient, kFloat);
  const Array parameters = slice.In(task.parameters, kFloat);
  const Array first = slice.In(factors.moments >= 1 ? task.first_moment : nullptr, kFloat);
  const Array second = slice.In(factors.moments >= 2 ? task.second_moment : nullptr, kFloat);
  const Array value = slice.In(task.value, task.type);
  struct Loaded {
    Raw gradient;
    Raw parameters;
    Raw first;
    Raw second;
  };
  WithEvenness(
      gradient.even() && parameters.even() && first.even() && second.even() && value.even(),
      [&](auto even) {
        using Even = decltype(even);
        team.Stream(
            QuadsIn(slice.count),
            [&](uint32_t quad) {
              return Loaded{gradient.Load<Even::value>(quad), parameters.Load<Even::value>(quad),
                            first ? first.Load<Even::value>(quad) : Raw{},
                            second ? second.Load<Even::value>(quad) : Raw{}};
            },
            [&](uint32_t quad, const Loaded& loaded) {
              const Quad slope = Widen(kFloat, loaded.gradient);
              const Quad before = Widen(kFloat, loaded.parameters);
              Quad mean = Widen(kFloat, loaded.first);
              Quad square = Widen(kFloat, loaded.second);
              const Quad after = Quad::Of([&](int i) {
                return StepElement(factors, before.at[i], slope.at[i], mean.at[i], square.at[i]);
              });
              parameters.Store<Even::value>(quad, after);
              if (first) first.Store<Even::value>(quad, mean);
              if (second) second.Store<Even::value>(quad, square);
              if (value) value.Store<Even::value>(quad, after);
            });
      });
}

}  // namespace banyan::gpu
