#include "compress/budget.h"

#include <algorithm>
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <numbers>

#include "compress/knapsack.h"
#include "compress/layer_split.h"
#include "tests/compress/support.h"

namespace banyan::compress {
namespace {

using Catch::Approx;
using Catch::Matchers::ContainsSubstring;
using Layers = std::vector<std::vector<LayerOption>>;

Layers RandomLayers(size_t count, size_t options, std::mt19937& random) {
  Layers layers(count);
  for (std::vector<LayerOption>& layer : layers) {
    LayerOption option{0, static_cast<double>(100 + random() % 900)};
    for (size_t i = 0; i < options; ++i) {
      option = {option.cost + static_cast<double>(1 + random() % 10),
                option.error * static_cast<double>(random() % 101) / 100};
      layer.push_back(option);
    }
  }
  return layers;
}

double BruteForce(std::span<const std::vector<LayerOption>> layers, double budget) {
  if (budget < 0) return INFINITY;
  if (layers.empty()) return 0;
  double best = INFINITY;
  for (const LayerOption& option : layers.front()) {
    best = std::min(best, option.error + BruteForce(layers.subspan(1), budget - option.cost));
  }
  return best;
}

TEST_CASE("The knapsack matches brute force up to six layers, and stays near it beyond") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 500; ++trial) {
    CAPTURE(trial);
    const size_t count = 1 + trial % 8;
    const Layers layers = RandomLayers(count, 1 + random() % 4, random);
    const auto budget = static_cast<double>(10 * count + random() % (15 * count));
    const std::vector<size_t> chosen = SolveKnapsack(layers, budget);
    LayerOption total;
    for (size_t i = 0; i < count; ++i) {
      total = {total.cost + layers[i][chosen[i]].cost, total.error + layers[i][chosen[i]].error};
    }
    REQUIRE(total.cost <= budget);
    REQUIRE(total.error == Approx(BruteForce(layers, budget)).epsilon(count <= 6 ? 1e-12 : 0.1));
  }
}

TEST_CASE("An error curve predicts what top-k leaves") {
  std::vector<float> values = Gaussian(50'000, 1);
  for (float& value : values) value *= std::abs(value);
  ErrorCurve curve;
  curve.Add(values);
  Encoder encoder;
  for (size_t level = 0; level + 2 < ErrorCurve::kLevels; ++level) {
    const CodecChoice choice{kernels::Codec::kSparse,
                             static_cast<float>(ErrorCurve::Density(level))};
    const Received got(encoder.Lossy(choice, kFloat32, values, 0).value());
    REQUIRE(curve.ErrorAt(level) == Approx(SquaredDistance(got.Values(), values)).epsilon(0.08));
  }
}

TEST_CASE("Splitting by error leaves less of it than one ratio does, in no more bytes") {
  const std::vector<std::vector<float>> layers = {Gaussian(40'000, 1, 0.1F), Gaussian(8000, 2),
                                                  Gaussian(2000, 3, 3)};
  const auto run = [&](bool by_error) {
    Encoder encoder;
    LayerSplit split(layers.size(), by_error);
    std::pair<double, size_t> error_and_bytes;
    for (int round = 0; round < 2; ++round) {
      split.StartRound({kernels::Codec::kSparse, 0.02F});
      error_and_bytes = {};
      for (size_t layer = 0; layer < layers.size(); ++layer) {
        if (ErrorCurve* curve = split.CurveFor(layer)) curve->Add(layers[layer]);
        const Received got(
            encoder.Lossy(split.ChoiceFor(layer), kFloat32, layers[layer], 0).value());
        error_and_bytes.first += SquaredDistance(got.Values(), layers[layer]);
        error_and_bytes.second += got.bytes.size();
      }
    }
    return error_and_bytes;
  };
  CHECK(run(true).first < 0.5 * run(false).first);
  CHECK(run(true).second <= run(false).second);
}

constexpr float kElements = 1e6;
const model::Model kModel{{{.shape = {1'000'000}}}};

Compression Adaptive(double step_seconds, double cap = 0) {
  return Compression::Parse({.compression = "adaptive", .step_seconds = step_seconds, .cap = cap})
      .value();
}

TEST_CASE(
    "The budget is the grant times what the step has left, and buys the finest codec that fits") {
  const auto choose = [](double mbps, uint32_t workers = 4, double step = 1.1, double cap = 0) {
    return Budget(Adaptive(step, cap), kModel, workers)
        .Choose(absl::Seconds(0.1), Rate::Mbps(mbps));
  };
  // A Mbit/s carries 0.108 bytes an element in nine tenths of a second.
  CHECK(choose(38) == RoundCodecs());
  CHECK(choose(36).up.codec == kernels::Codec::kBFloat16);
  CHECK(choose(18).up.codec == kernels::Codec::kInt8);
  CHECK(choose(9).down.codec == kernels::Codec::kInt4);
  const RoundCodecs sparse = choose(4);
  CHECK(sparse.down.BytesPerElement(4) == Approx(4 * 0.1076).epsilon(0.01));
  CHECK(sparse.up.density == Approx(sparse.down.density / 4));
  CHECK(choose(0.01) ==
        RoundCodecs{{kernels::Codec::kSparse, 0.02F}, {kernels::Codec::kSparse, 0.04F}});
  CHECK(choose(0.01, 4, 1.1, 1000).up.density == 0.001F);
  CHECK(choose(0.01, 4, 1.1, 1) == RoundCodecs());
  CHECK(choose(0.01, 64).up.codec == kernels::Codec::kInt4);
  // Without a step time, communication may take as long as the compute did.
  CHECK(choose(380, 4, 0) == RoundCodecs());
  CHECK(choose(360, 4, 0).up.codec == kernels::Codec::kBFloat16);
}

// Runs a round whose chunks come evenly over `overlap` seconds, and returns its length.
double RunRound(Budget& budget, double mbps, double overlap = 0, RoundCodecs* used = nullptr) {
  const RoundCodecs codecs = budget.Choose(absl::Milliseconds(30), Rate::Mbps(330));
  if (used != nullptr) *used = codecs;
  CodecChoice merged = codecs.up;
  merged.density = std::min(1.0F, 3 * merged.density);
  const RoundRecord record{
      .caller_seconds = static_cast<float>(overlap),
      .elements = kElements,
      .dense_bytes = 4 * kElements,
      .up_bytes = static_cast<float>(kElements * merged.BytesPerElement(4)),
      .down_bytes = static_cast<float>(kElements * codecs.down.BytesPerElement(4))};
  const absl::Duration time =
      std::max(Rate::Mbps(mbps).TimeFor(std::max(record.up_bytes, record.down_bytes)),
               absl::Seconds(overlap + 0.001));
  budget.Observe(codecs, record, time);
  return absl::ToDoubleSeconds(time);
}

TEST_CASE("Steps keep to their time while other traffic takes up to nine tenths of the grant") {
  Budget budget(Adaptive(0.1, 1000), kModel, 4);
  double total = 0;
  for (int step = 0; step < 200; ++step) {
    const double seconds =
        RunRound(budget, 180 + 150 * std::cos(2 * std::numbers::pi * step / 100));
    REQUIRE(seconds <= 0.07);
    total += seconds;
  }
  CHECK(total / 200 > 0.04);
}

TEST_CASE(
    "With compute beside the round, steps settle on a slow link and turn dense on a fast one") {
  Budget budget(Adaptive(0.2, 1000), kModel, 4);
  int late = 0;
  for (int step = 0; step < 300; ++step) late += RunRound(budget, 20, 0.15) > 0.17 ? 1 : 0;
  CHECK(late <= 4);
  RoundCodecs used;
  for (int step = 0; step < 1100; ++step) RunRound(budget, 330, 0.15, &used);
  CHECK(used == RoundCodecs());
}

TEST_CASE("A small round between two steps does not change the next step's codec") {
  Budget budget(Adaptive(0.1, 1000), kModel, 4);
  RunRound(budget, 100);
  const RoundCodecs codecs = budget.Choose(absl::Milliseconds(30), Rate::Mbps(330));
  budget.Observe(codecs,
                 {.elements = 2000, .dense_bytes = 8000, .up_bytes = 999, .down_bytes = 999},
                 absl::Milliseconds(1));
  CHECK(budget.Choose(absl::Milliseconds(30), Rate::Mbps(330)) == codecs);
  CHECK(codecs.up.codec == kernels::Codec::kInt4);
}

TEST_CASE("Flags that make no sense are refused by name") {
  const auto refusal = [](const CompressionFlags& flags) {
    return std::string(Compression::Parse(flags).status().message());
  };
  for (const char* name : {"zip", "topk", "topk:", "topk:0", "topk:2", "topk:nan", "topk:1%"}) {
    CHECK_THAT(refusal({name}), ContainsSubstring("--compression '"));
  }
  CHECK_THAT(refusal({"int8", "ef22"}), ContainsSubstring("--feedback 'ef22'"));
  CHECK_THAT(refusal({"lossless", "ef21"}), ContainsSubstring("needs a lossy"));
  CHECK_THAT(refusal({.compression = "int8", .step_seconds = 1}),
             ContainsSubstring("need --compression adaptive"));
  CHECK_THAT(refusal({.compression = "adaptive", .cap = 0.5}),
             ContainsSubstring("--compression-cap"));
  CHECK(refusal({"topk:1e-3", "ef21-momentum"}).empty());
}

}  // namespace
}  // namespace banyan::compress
