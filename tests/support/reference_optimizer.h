// torch.optim's algorithms for one parameter, in double precision and with no regard for speed.
#pragma once

#include <cmath>

#include "kernels/optimizer.h"

namespace banyan::testing {

struct ReferenceParameter {
  double value = 0;
  double first = 0;
  double second = 0;
  int steps = 0;

  void Step(const kernels::OptimizerSettings& settings, double gradient) {
    ++steps;
    if (settings.kind == kernels::OptimizerSettings::Kind::kAdamW) {
      value -= settings.learning_rate * settings.weight_decay * value;
    } else {
      gradient += settings.weight_decay * value;
    }
    if (settings.kind != kernels::OptimizerSettings::Kind::kSgd) {
      first = settings.beta1 * first + (1 - settings.beta1) * gradient;
      second = settings.beta2 * second + (1 - settings.beta2) * gradient * gradient;
      gradient = first / (1 - std::pow(settings.beta1, steps)) /
                 (std::sqrt(second / (1 - std::pow(settings.beta2, steps))) + settings.epsilon);
    } else if (settings.momentum != 0) {
      first =
          steps == 1 ? gradient : settings.momentum * first + (1 - settings.dampening) * gradient;
      gradient = settings.nesterov ? gradient + settings.momentum * first : first;
    }
    value -= settings.learning_rate * gradient;
  }
};

}  // namespace banyan::testing
