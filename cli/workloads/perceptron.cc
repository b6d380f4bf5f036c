#include "cli/workloads/perceptron.h"

#include <Eigen/Core>
#include <cmath>

#include "base/random.h"

namespace banyan::cli {
namespace {

using Matrix = Eigen::Map<Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>>;

Matrix Rows(std::vector<float>& values, int64_t width) {
  return {values.data(), std::ssize(values) / width, width};
}

// The constants describe Fashion-MNIST's training images, whose pixels run from 0 to 255.
constexpr float kPixelMean = 73;
constexpr float kPixelDeviation = 90;

}  // namespace

Perceptron::Perceptron(uint64_t seed) {
  for (size_t index = 0; index < kLayers; ++index) {
    Layer& layer = layers_[index];
    layer.weight.resize(kWidths[index + 1] * kWidths[index]);
    layer.bias.resize(kWidths[index + 1]);
    layer.weight_gradient.resize(layer.weight.size());
    layer.bias_gradient.resize(layer.bias.size());
    const float bound = 1 / std::sqrt(static_cast<float>(kWidths[index]));
    for (size_t i = 0; i < layer.weight.size(); ++i) {
      layer.weight[i] = bound * SignedUnit(RandomBits(RandomBits(seed, index), i));
    }
  }
}

void Perceptron::LoadBatch(const LabelledImages& set, std::span<const uint32_t> indices) {
  for (size_t index = 0; index <= kLayers; ++index) {
    values_[index].resize(indices.size() * kWidths[index]);
    if (index > 0) slopes_[index].resize(values_[index].size());
  }
  labels_.clear();
  float* input = values_[0].data();
  for (const size_t image : indices) {
    labels_.push_back(set.labels[image]);
    for (const uint8_t pixel : std::span(set.pixels).subspan(image * kImagePixels, kImagePixels)) {
      *input++ = (static_cast<float>(pixel) - kPixelMean) * (1 / kPixelDeviation);
    }
  }
}

void Perceptron::Forward(size_t index) {
  Layer& layer = layers_[index];
  Matrix output = Rows(values_[index + 1], kWidths[index + 1]);
  output.noalias() =
      Rows(values_[index], kWidths[index]) * Rows(layer.weight, kWidths[index]).transpose();
  output.rowwise() += Rows(layer.bias, kWidths[index + 1]).row(0);
  if (index + 1 < kLayers) output = output.cwiseMax(0);
}

Perceptron::Score Perceptron::Evaluate(float scale) {
  const Matrix logits = Rows(values_[kLayers], kClasses);
  Matrix slopes = Rows(slopes_[kLayers], kClasses);
  Score score;
  for (Eigen::Index row = 0; row < logits.rows(); ++row) {
    const Eigen::Index label = labels_[row];
    Eigen::Index guess = 0;
    const float top = logits.row(row).maxCoeff(&guess);
    slopes.row(row) = (logits.row(row).array() - top).exp();
    const float total = slopes.row(row).sum();
    slopes.row(row) *= scale / total;
    slopes(row, label) -= scale;
    score.loss += std::log(total) + top - logits(row, label);
    score.correct += guess == label ? 1 : 0;
  }
  return score;
}

void Perceptron::Backward(size_t index) {
  Layer& layer = layers_[index];
  const Matrix input = Rows(values_[index], kWidths[index]);
  const Matrix slopes = Rows(slopes_[index + 1], kWidths[index + 1]);
  Rows(layer.weight_gradient, kWidths[index]).noalias() = slopes.transpose() * input;
  Rows(layer.bias_gradient, kWidths[index + 1]) = slopes.colwise().sum();
  if (index == 0) return;
  Matrix earlier = Rows(slopes_[index], kWidths[index]);
  earlier.noalias() = slopes * Rows(layer.weight, kWidths[index]);
  earlier = (input.array() > 0).select(earlier, 0);
}

void Perceptron::Descend(size_t index, float rate) {
  Layer& layer = layers_[index];
  Rows(layer.weight, kWidths[index]) -= rate * Rows(layer.weight_gradient, kWidths[index]);
  Rows(layer.bias, kWidths[index + 1]) -= rate * Rows(layer.bias_gradient, kWidths[index + 1]);
}

}  // namespace banyan::cli
