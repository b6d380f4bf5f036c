// Trains the perceptron for an epoch, and compresses each step's gradients with one ratio for all
// layers and with the knapsack's. Prints the squared error and the bytes of both, as JSON.
#include <array>
#include <iostream>
#include <numeric>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/json.h"
#include "cli/workloads/perceptron.h"
#include "compress/encoder.h"
#include "compress/layer_split.h"

namespace banyan::lab {
namespace {

constexpr size_t kBatch = 64;
constexpr float kLearningRate = 0.1F;

struct Trial {
  explicit Trial(bool by_error) : split(cli::Perceptron::kLayers, by_error) {}

  void Compress(size_t layer, std::vector<float> gradient) {
    if (compress::ErrorCurve* curve = split.CurveFor(layer)) curve->Add(gradient);
    const std::optional<compress::Message> message =
        encoder.Lossy(split.ChoiceFor(layer), kernels::ElementType::kFloat32, gradient, 0);
    bytes += message ? message->bytes().size() : gradient.size() * sizeof(float);
    if (!message) return;
    message->AddTo(-1, gradient.data());
    error += std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0);
  }

  compress::LayerSplit split;
  compress::Encoder encoder;
  double error = 0;
  uint64_t bytes = 0;
};

void Descend(std::vector<float>& values, const std::vector<float>& gradient) {
  for (size_t i = 0; i < values.size(); ++i) values[i] -= kLearningRate * gradient[i];
}

void Run(const cli::LabelledImages& images) {
  cli::Perceptron model(0);
  std::array trials = {Trial(false), Trial(true)};
  std::array<uint32_t, kBatch> batch{};
  for (size_t first = 0; first + kBatch <= images.labels.size(); first += kBatch) {
    std::iota(batch.begin(), batch.end(), first);
    model.LoadBatch(images, batch);
    for (size_t index = 0; index < cli::Perceptron::kLayers; ++index) model.Forward(index);
    model.Evaluate(1.0F / kBatch);
    for (Trial& trial : trials) trial.split.StartRound({kernels::Codec::kSparse, 0.02F});
    for (size_t index = cli::Perceptron::kLayers; index-- > 0;) {
      model.Backward(index);
      cli::Perceptron::Layer& layer = model.layer(index);
      for (Trial& trial : trials) trial.Compress(index, layer.weight_gradient);
      Descend(layer.weight, layer.weight_gradient);
      Descend(layer.bias, layer.bias_gradient);
    }
  }
  std::cout << JsonLine({{"uniform error", trials[0].error},
                         {"uniform bytes", trials[0].bytes},
                         {"knapsack error", trials[1].error},
                         {"knapsack bytes", trials[1].bytes}})
            << "\n";
}

}  // namespace
}  // namespace banyan::lab

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  const absl::StatusOr<banyan::cli::DataSet> data =
      banyan::cli::LoadDataSet(argc > 1 ? argv[1] : ".");
  if (!data.ok()) {
    std::cerr << data.status().message() << "\n";
    return 2;
  }
  banyan::lab::Run(data->train);
}
