// These kernels step an optimizer on float32 arrays, in one pass, with torch.optim's semantics.
#pragma once

#include <cstddef>
#include <cstdint>

namespace banyan::kernels {

struct OptimizerSettings {
  enum class Kind : uint8_t { kSgd = 0, kAdam = 1, kAdamW = 2, kAdagrad = 3 };

  Kind kind = Kind::kSgd;
  double learning_rate = 0;
  double weight_decay = 0;
  // SGD uses the next three.
  double momentum = 0;
  double dampening = 0;
  bool nesterov = false;
  // Adam and AdamW use the next three.
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;  // Adagrad uses `epsilon` as well.
  // Adagrad, which steps only rows, uses the next two.
  double rate_decay = 0;
  double initial_sum = 0;

  // Returns how many arrays of state the optimizer keeps beside the parameters.
  int moments() const {
    if (kind == Kind::kSgd) return momentum != 0 ? 1 : 0;
    return kind == Kind::kAdagrad ? 1 : 2;
  }

  bool operator==(const OptimizerSettings&) const = default;
};

// StepFactors are what one step multiplies by, rounded once for both the processor and the GPU.
struct StepFactors {
  // `step` counts the tensor's steps, from 1.
  static StepFactors Of(const OptimizerSettings& settings, uint64_t step);

  uint8_t moments = 0;
  bool nesterov = false;
  float kept = 1;   // Decoupled weight decay keeps this part of the parameter.
  float decay = 0;  // This part of the parameter is added to the gradient.
  float rate = 0;
  float momentum = 0;  // This factor decays SGD's first moment, or Adam's second.
  float fresh1 = 0;    // Each moment takes this part of the gradient.
  float fresh2 = 0;
  float unbias2 = 0;
  float epsilon = 0;
};

struct OptimizerArrays {
  float* parameters;
  // The moments are zero before the first step. Those past OptimizerSettings::moments() are not
  // touched.
  float* first_moment;
  float* second_moment;
  const float* gradient;
  size_t count;
};

// `step` counts this tensor's steps, from 1.
void OptimizerStep(const OptimizerSettings& settings, uint64_t step, OptimizerArrays arrays);

// Steps some rows of a table, as SGD, Adagrad and SparseAdam treat a sparse gradient. `step` counts
// the table's steps.
void StepRows(const OptimizerSettings& settings, uint64_t step, const OptimizerArrays* rows,
              size_t count);

}  // namespace banyan::kernels
