// A SumTask and a StepTask, each in one pass, with the roundings of the processor's kernels.
#pragma once

#include "kernels/gpu/elements.h"
#include "kernels/gpu/tasks.h"

namespace banyan::gpu {

template <typename Team>
BANYAN_DEVICE void Run(Team& team, const kernels::SumTask& task) {
  const Array first(task.first, task.type, task.count);
  const Array second(task.second, task.type, task.count);
  const Array out(task.out, task.out_type, task.count);
  const uint32_t largest = team.Max(OctetsIn(task.count), [&](uint32_t octet) {
    const Place place = Place::Whole(octet);
    const Octet a = first.Load(place);
    Octet sum = Octet::Of([&](int i) { return a.at[i] * task.first_weight; });
    if (task.second != nullptr) {
      const Octet b = second.Load(place);
      sum = Octet::Of([&](int i) { return fmaf(b.at[i], task.second_weight, sum.at[i]); });
    }
    if (task.out != nullptr) out.Store(place, sum);
    return sum.Largest();
  });
  if (task.largest == nullptr) return;
  team.ForEach(1, [&](uint32_t) { *task.largest = std::bit_cast<float>(largest); });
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
BANYAN_DEVICE void Run(Team& team, const kernels::StepTask& task) {
  const auto floats = [&](const std::byte* data) {
    return Array(data, kernels::ElementType::kFloat32, task.count);
  };
  const int moments = task.factors.moments;
  team.ForEach(OctetsIn(task.count), [&](uint32_t octet) {
    const Place place = Place::Whole(octet);
    const Octet gradient = floats(task.gradient).Load(place);
    const Octet before = floats(task.parameters).Load(place);
    Octet first = moments >= 1 ? floats(task.first_moment).Load(place) : Octet{};
    Octet second = moments >= 2 ? floats(task.second_moment).Load(place) : Octet{};
    const Octet after = Octet::Of([&](int i) {
      return StepElement(task.factors, before.at[i], gradient.at[i], first.at[i], second.at[i]);
    });
    floats(task.parameters).Store(place, after);
    if (moments >= 1) floats(task.first_moment).Store(place, first);
    if (moments >= 2) floats(task.second_moment).Store(place, second);
    if (task.value != nullptr) Array(task.value, task.type, task.count).Store(place, after);
  });
}

}  // namespace banyan::gpu
