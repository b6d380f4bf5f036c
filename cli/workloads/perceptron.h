// Perceptron is a 784-256-128-10 network with ReLU and a softmax loss. It computes layer by layer
// and knows nothing of Banyan, so the trainer can move one layer while the next is being computed.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "cli/workloads/idx.h"

namespace banyan::cli {

class Perceptron {
 public:
  static constexpr size_t kLayers = 3;
  static constexpr std::array<int64_t, kLayers + 1> kWidths = {kImagePixels, 256, 128, kClasses};

  struct Layer {
    std::vector<float> weight;  // The shape is [outputs, inputs], as in PyTorch.
    std::vector<float> bias;
    std::vector<float> weight_gradient;
    std::vector<float> bias_gradient;
  };
  struct Score {
    double loss = 0;  // The loss is summed over the batch.
    int64_t correct = 0;
  };

  explicit Perceptron(uint64_t seed);

  Layer& layer(size_t index) { return layers_[index]; }

  // A step calls the next methods, in order. The batch may be empty.
  void LoadBatch(const LabelledImages& set, std::span<const uint32_t> indices);
  void Forward(size_t index);  // Forward runs for each layer, first to last.
  // The gradients that follow are those of `scale` times the summed loss.
  Score Evaluate(float scale);
  // Backward runs for each layer, last to first. The layer's parameters are then no longer needed.
  void Backward(size_t index);
  // Takes a step of plain SGD, for a layer that has its gradient.
  void Descend(size_t index, float rate);

 private:
  std::array<Layer, kLayers> layers_;
  std::vector<uint8_t> labels_;
  // `values_` has each layer's input and then the logits, and `slopes_` the loss's gradient by
  // each. All are [batch, width].
  std::array<std::vector<float>, kLayers + 1> values_;
  std::array<std::vector<float>, kLayers + 1> slopes_;
};

}  // namespace banyan::cli
