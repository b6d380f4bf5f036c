#include "compress/layer_split.h"

#include <algorithm>

#include "compress/knapsack.h"

namespace banyan::compress {

void LayerSplit::StartRound(const CodecChoice& choice) {
  choice_ = choice;
  if (choice.codec != kernels::Codec::kSparse) return;
  std::vector<size_t> known;
  std::vector<std::vector<LayerOption>> options;
  double budget = 0;
  for (size_t layer = 0; layer < curves_.size(); ++layer) {
    const auto elements = static_cast<double>(curves_[layer].elements());
    if (elements == 0) continue;
    known.push_back(layer);
    budget += choice.density * elements;
    options.emplace_back().reserve(ErrorCurve::kLevels);
    for (size_t level = 0; level < ErrorCurve::kLevels; ++level) {
      options.back().push_back(
          {elements * ErrorCurve::Density(level), curves_[layer].ErrorAt(level)});
    }
    curves_[layer] = {};
  }
  const std::vector<size_t> levels = SolveKnapsack(options, budget);
  double spent = 0;
  for (size_t i = 0; i < known.size(); ++i) spent += options[i][levels[i]].cost;
  // The budget that the densities' fixed steps leave unspent goes to all layers alike.
  for (size_t i = 0; i < known.size(); ++i) {
    densities_[known[i]] =
        static_cast<float>(ErrorCurve::Density(levels[i]) * budget / spent / choice.density);
  }
}

CodecChoice LayerSplit::ChoiceFor(size_t layer) const {
  if (choice_.codec != kernels::Codec::kSparse || densities_.empty() || densities_[layer] == 0)
    return choice_;
  return {kernels::Codec::kSparse, std::min(1.0F, choice_.density * densities_[layer])};
}

ErrorCurve* LayerSplit::CurveFor(size_t layer) {
  return choice_.codec == kernels::Codec::kSparse && !curves_.empty() ? &curves_[layer] : nullptr;
}

}  // namespace banyan::compress
