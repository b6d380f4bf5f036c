// The kernels beside a plain copy, on one thread and on arrays far larger than the caches. Bytes
// count each array once for being read and once for being written.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <random>
#include <vector>

#include "kernels/optimizer.h"
#include "kernels/sum.h"
#include "model/zeroed_array.h"

namespace banyan {
namespace {

constexpr size_t kCount = 16 << 20;

std::vector<float> RandomValues() {
  std::minstd_rand random(1);
  std::uniform_real_distribution<float> uniform(0.5F, 1);
  std::vector<float> values(kCount);
  for (float& value : values) value = uniform(random);
  return values;
}

template <typename Kernel>
void Measure(benchmark::State& state, int passes, Kernel kernel) {
  while (state.KeepRunning()) {
    kernel();
    benchmark::ClobberMemory();
  }
  state.SetBytesProcessed(state.iterations() * passes * kCount * sizeof(float));
}

void Copy(benchmark::State& state) {
  static const std::vector<float> from = RandomValues();
  static std::vector<float> to(kCount);
  benchmark::DoNotOptimize(to.data());
  Measure(state, 2, [&] { std::memcpy(to.data(), from.data(), kCount * sizeof(float)); });
}

void MeasureSum(benchmark::State& state, bool in_place) {
  static std::vector<float> a = RandomValues();
  static const std::vector<float> b = RandomValues();
  static std::vector<float> third(kCount);
  const std::array<Term, 2> terms = {{{a.data(), 0.5F}, {b.data(), 0.5F}}};
  float* out = in_place ? a.data() : third.data();
  Measure(state, 3, [&] { WeightedSum(ElementType::kFloat32, terms, out, kCount); });
}

void Sum(benchmark::State& state) { MeasureSum(state, /*in_place=*/false); }

void SumInPlace(benchmark::State& state) { MeasureSum(state, /*in_place=*/true); }

void AdamW(benchmark::State& state) {
  // As a shard allocates them.
  static std::array<ZeroedArray, 4> memory;
  const auto [parameters, first, second, gradient] = std::apply(
      [](auto&... arrays) { return std::array{*arrays.template At<float>(0, kCount)...}; }, memory);
  static const std::vector<float> values = RandomValues();
  for (float* array : {parameters, first, second, gradient}) std::ranges::copy(values, array);
  static uint64_t step = 0;
  // PyTorch's defaults.
  constexpr OptimizerSettings kSettings{.kind = OptimizerSettings::Kind::kAdamW,
                                        .learning_rate = 1e-3,
                                        .weight_decay = 1e-2,
                                        .beta1 = 0.9,
                                        .beta2 = 0.999,
                                        .epsilon = 1e-8};
  Measure(state, 7,
          [&] { OptimizerStep(kSettings, ++step, {parameters, first, second, gradient, kCount}); });
}

BENCHMARK(Copy)->Unit(benchmark::kMillisecond);
BENCHMARK(Sum)->Unit(benchmark::kMillisecond);
BENCHMARK(SumInPlace)->Unit(benchmark::kMillisecond);
BENCHMARK(AdamW)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace banyan

BENCHMARK_MAIN();
