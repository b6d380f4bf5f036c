// Times the kernels beside a plain copy, on one thread and on arrays far larger than the caches.
// Bytes count each array once for being read and once for being written.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <random>
#include <vector>

#include "compress/feedback.h"
#include "kernels/optimizer.h"
#include "kernels/sum.h"
#include "memory/zeroed_array.h"

namespace banyan::lab {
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
  const std::array<kernels::Term, 2> terms = {{{a.data(), 0.5F}, {b.data(), 0.5F}}};
  float* out = in_place ? a.data() : third.data();
  Measure(state, 3,
          [&] { kernels::WeightedSum(kernels::ElementType::kFloat32, terms, out, kCount); });
}

void Sum(benchmark::State& state) { MeasureSum(state, /*in_place=*/false); }

void SumInPlace(benchmark::State& state) { MeasureSum(state, /*in_place=*/true); }

void AdamW(benchmark::State& state) {
  // The arrays are allocated as a shard's are.
  static std::array<memory::ZeroedArray, 4> memory;
  const auto [parameters, first, second, gradient] = std::apply(
      [](auto&... arrays) { return std::array{*arrays.template At<float>(0, kCount)...}; }, memory);
  static const std::vector<float> values = RandomValues();
  for (float* array : {parameters, first, second, gradient}) std::ranges::copy(values, array);
  static uint64_t step = 0;
  // These settings are PyTorch's defaults.
  constexpr kernels::OptimizerSettings kSettings{.kind = kernels::OptimizerSettings::Kind::kAdamW,
                                                 .learning_rate = 1e-3,
                                                 .weight_decay = 1e-2,
                                                 .beta1 = 0.9,
                                                 .beta2 = 0.999,
                                                 .epsilon = 1e-8};
  Measure(state, 7, [&] {
    kernels::OptimizerStep(kSettings, ++step, {parameters, first, second, gradient, kCount});
  });
}

// Encodes chunk by chunk, as a worker does. A residual is fed new values in every round.
void MeasureCodec(benchmark::State& state, const compress::CodecChoice& choice,
                  bool with_feedback) {
  constexpr size_t kChunk = 64 << 10;
  static const std::vector<float> values = [] {
    std::minstd_rand random(1);
    std::normal_distribution<float> normal;
    std::vector<float> all(kCount);
    for (float& value : all) value = normal(random);
    return all;
  }();
  compress::Encoder encoder;
  compress::ErrorFeedback residual(kCount);
  std::vector<std::byte> out(kCount * 2);
  uint32_t round = 0;
  const auto encode = [&] {
    auto end = out.begin();
    ++round;
    for (size_t offset = 0; offset < kCount; offset += kChunk) {
      const std::span chunk = std::span(values).subspan((offset + round * kChunk) % kCount, kChunk);
      const std::optional<compress::Message> message =
          with_feedback ? residual
                              .Send({compress::Message::Dense(kernels::ElementType::kFloat32,
                                                              chunk.data(), kChunk),
                                     offset, choice},
                                    encoder)
                              .value()
                        : encoder.Lossy(choice, kernels::ElementType::kFloat32, chunk, round);
      if (message) end = std::ranges::copy(message->bytes(), end).out;
    }
  };
  encode();  // The first round takes the residual's memory.
  Measure(state, 1, encode);
}

void TopKWithFeedback(benchmark::State& state) {
  MeasureCodec(state, {kernels::Codec::kSparse, 0.01F}, true);
}

void Int8(benchmark::State& state) { MeasureCodec(state, {kernels::Codec::kInt8}, false); }

BENCHMARK(TopKWithFeedback)->Unit(benchmark::kMillisecond);
BENCHMARK(Int8)->Unit(benchmark::kMillisecond);
BENCHMARK(Copy)->Unit(benchmark::kMillisecond);
BENCHMARK(Sum)->Unit(benchmark::kMillisecond);
BENCHMARK(SumInPlace)->Unit(benchmark::kMillisecond);
BENCHMARK(AdamW)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace banyan::lab

BENCHMARK_MAIN();
