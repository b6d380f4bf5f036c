#include <algorithm>
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstring>
#include <numeric>

#include "tests/compress/decode_fuzzer.h"
#include "tests/compress/support.h"
#include "tests/support/targets.h"

namespace banyan::compress {
namespace {

TEST_CASE(
    "Each lossy codec has its size and its error on normal values, also in a short last block") {
  OnEveryTarget();
  // A sign keeps 2/pi of the energy, the top 10% keep 44%, and stochastic rounding adds a sixth of
  // a step squared, where a block's largest value is about 2.6.
  const auto [codec, bytes, error] =
      GENERATE(table<kernels::Codec, double, double>({{kernels::Codec::kSparse, 0.3, 0.56},
                                                      {kernels::Codec::kSign, 10.0 / 64, 0.357},
                                                      {kernels::Codec::kInt4, 34.0 / 64, 0.0235},
                                                      {kernels::Codec::kInt8, 66.0 / 64, 7.2e-5},
                                                      {kernels::Codec::kFloat16, 2, 4.3e-8},
                                                      {kernels::Codec::kBFloat16, 2, 2.8e-6}}));
  const std::vector<float> values = Gaussian(20'011, 1);
  const auto count = static_cast<double>(values.size());
  Encoder encoder;
  const Received got(encoder.Lossy({codec, 0.1F}, kFloat32, values, 7).value());
  CHECK(static_cast<double>(got.bytes.size()) / count == Catch::Approx(bytes).epsilon(0.01));
  CHECK(CodecChoice{codec, 0.1F}.BytesPerElement(4) == Catch::Approx(bytes).epsilon(0.01));
  CHECK(SquaredDistance(got.Values(), values) / count == Catch::Approx(error).epsilon(0.1));
}

TEST_CASE("Every instruction set decodes a message to the same bits") {
  const kernels::Codec codec = GENERATE(from_range(kLossyCodecs));
  Encoder encoder;
  const Received got(encoder.Lossy({codec, 0.3F}, kFloat32, Gaussian(1003, 1), 7).value());
  hwy::SetSupportedTargetsForTest(0);
  std::vector<std::vector<float>> sums;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    hwy::GetChosenTarget().Update(target);
    got.message.AddTo(1, sums.emplace_back(Gaussian(1003, 2)).data());
    CHECK((sums.back() == sums.front()));
  }
}

TEST_CASE(
    "Stochastic rounding is unbiased in every element, and so is a node's sum of such messages") {
  constexpr int kTrials = 4000;
  const kernels::Codec codec =
      GENERATE(kernels::Codec::kInt4, kernels::Codec::kInt8, kernels::Codec::kSign);
  const std::vector<float> a = Gaussian(200, 1);
  const std::vector<float> b = Gaussian(200, 2);
  Encoder encoder;
  const Received fixed_a(encoder.Lossy({codec}, kFloat32, a, 1).value());
  const Received fixed_b(encoder.Lossy({codec}, kFloat32, b, 2).value());
  std::vector<float> exact_sum(a.size());
  fixed_a.message.AddTo(0.25F, exact_sum.data());
  fixed_b.message.AddTo(0.75F, exact_sum.data());

  std::mt19937 seeds(3);
  std::vector<float> mean(a.size());
  std::vector<float> mean_sum(a.size());
  for (int trial = 0; trial < kTrials; ++trial) {
    encoder.Lossy({codec}, kFloat32, a, seeds())->AddTo(1.0F / kTrials, mean.data());
    const auto parts =
        std::to_array<Encoder::Part>({{fixed_a.message, 0.25F}, {fixed_b.message, 0.75F}});
    encoder.Merge(parts, seeds()).AddTo(1.0F / kTrials, mean_sum.data());
  }
  // Five standard errors of half a step. Rounding to nearest would be ten times as far off.
  const double bound =
      5 * (4.0 / (codec == kernels::Codec::kInt8 ? 127 : 7)) / 2 / std::sqrt(kTrials);
  for (size_t i = 0; i < a.size(); ++i) {
    if (codec != kernels::Codec::kSign) REQUIRE(std::abs(mean[i] - a[i]) < bound);
    REQUIRE(std::abs(mean_sum[i] - exact_sum[i]) < bound);
  }
}

TEST_CASE("Selection equals a stable sort's, on ties, zeros, heavy tails and a misleading sample") {
  OnEveryTarget();
  TopK top;
  for (uint32_t seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    std::vector<float> values = Gaussian(1 + random() % (seed % 2 == 0 ? 300 : 20'000), seed);
    for (float& value : values) {
      const std::array kinds = {value, std::round(value), 0.0F, -1.0F, std::exp(8 * value)};
      value = kinds[seed % 6 % 5];
    }
    // Large values exactly where the sample looks.
    for (uint32_t i = 0, place = 0; seed % 6 == 5 && i < 1024; ++i) {
      values[(place += 0x9e3779b9U) * values.size() >> 32] *= 1000;
    }
    const size_t k = random() % (values.size() / (1 + random() % 8) + 1);
    std::vector<uint32_t> expected(values.size());
    std::iota(expected.begin(), expected.end(), 0);
    std::erase_if(expected, [&](uint32_t index) { return !std::isnormal(values[index]); });
    std::ranges::stable_sort(expected, std::greater(),
                             [&](uint32_t index) { return std::abs(values[index]); });
    expected.resize(std::min(k, expected.size()));
    std::ranges::sort(expected);
    REQUIRE(std::ranges::equal(top.Select(values, k), expected));
  }
}

TEST_CASE("Sparse messages merge by union, and a dense one among them makes the sum exact") {
  std::vector<float> a(100'000);
  std::vector<float> b = a;
  a[3] = b[3] = 2;
  a[99'999] = -4;
  b[500] = 8;
  Encoder encoder;
  const Received sparse_a(encoder.Lossy({kernels::Codec::kSparse}, kFloat32, a, 0).value());
  const Received sparse_b(encoder.Lossy({kernels::Codec::kSparse}, kFloat32, b, 0).value());
  std::vector<float> expected(a.size());
  expected[3] = 2;
  expected[500] = 4;
  expected[99'999] = -2;
  const Received both(encoder.Merge(
      std::to_array<Encoder::Part>({{sparse_a.message, 0.5F}, {sparse_b.message, 0.5F}}), 0));
  CHECK(both.bytes.size() == 8 + 3 * 2 + 1 + 2 + 3);
  CHECK((both.Values() == expected));

  expected[7] = (b[7] = 1.2345678F) / 2;
  const Received mixed(encoder.Merge(
      std::to_array<Encoder::Part>({{sparse_a.message, 0.5F}, {DenseOf(b), 0.5F}}), 0));
  CHECK(mixed.message.codec() == kernels::Codec::kZeroBlocks);
  CHECK((mixed.Values() == expected));
}

TEST_CASE("A merged sum overflows its type, and a merged mean does not") {
  const std::vector<float> large(256, 30'000);
  Encoder encoder;
  const Received part(
      encoder.Lossy({kernels::Codec::kInt8}, kernels::ElementType::kFloat16, large, 0).value());
  const auto merged = [&](float weight) {
    const std::vector<Encoder::Part> parts(3, {part.message, weight});
    return Received(encoder.Merge(parts, 0)).Values().front();
  };
  CHECK(std::isinf(merged(1)));
  CHECK(std::abs(merged(1.0F / 3) - 30'000) < 500);
}

TEST_CASE("The exact codecs keep every bit, and give way to dense where they would not shrink") {
  OnEveryTarget();
  const kernels::ElementType type = GENERATE(kFloat32, kernels::ElementType::kBFloat16);
  constexpr size_t kCount = 5003;
  std::vector<float> few(kCount);
  few[0] = -0.0F;
  few[130] = 1e-40F;
  few[kCount - 1] = 3;
  const std::vector<std::byte> sparse = InType(type, few);
  const std::vector<std::byte> full = InType(type, Gaussian(kCount, 1));
  const std::vector<std::byte> zeros(sparse.size());
  Encoder encoder;
  for (const kernels::Codec codec : {kernels::Codec::kZeroBlocks, kernels::Codec::kChanges}) {
    const auto encode = [&](const std::vector<std::byte>& values) {
      const Message dense = Message::Dense(type, values.data(), kCount);
      return codec == kernels::Codec::kChanges ? encoder.Changes(dense, zeros.data())
                                               : encoder.SkipZeros(dense);
    };
    const Received got(encode(sparse));
    CHECK(got.message.codec() == codec);
    CHECK(got.bytes.size() < (codec == kernels::Codec::kChanges ? 30 : 600));
    std::vector<std::byte> out = codec == kernels::Codec::kChanges ? zeros : full;
    got.message.CopyTo(out.data());
    CHECK((out == sparse));
    CHECK(encode(full).bytes().data() == full.data());
  }
}

TEST_CASE("Values that a codec cannot hold are left to the dense form") {
  const kernels::Codec codec = GENERATE(from_range(kLossyCodecs));
  std::vector<float> values = Gaussian(1000, 1);
  values[999] = GENERATE(NAN, -INFINITY, 3e38F);
  Encoder encoder;
  CHECK(!encoder.Lossy({codec, 0.1F}, kFloat32, values, 0));
  values[999] = 70'000;
  CHECK(encoder.Lossy({codec, 0.1F}, kFloat32, values, 0).has_value() ==
        (codec != kernels::Codec::kFloat16));
}

TEST_CASE(
    "A message that is cut or lengthened is refused, and a changed one is refused or harmless") {
  std::mt19937 random(1);
  Encoder encoder;
  int refused = 0;
  for (int trial = 0; trial < 400; ++trial) {
    const auto codec = static_cast<kernels::Codec>(1 + trial % (kernels::kCodecs - 1));
    const kernels::ElementType type =
        codec >= kernels::Codec::kFloat16
            ? kFloat32
            : static_cast<kernels::ElementType>(random() % kernels::kFloatTypes);
    std::vector<float> values = Gaussian(100 + random() % 100, trial);
    values.resize(4 * values.size());
    const std::vector<std::byte> dense = InType(type, values);
    const std::vector<std::byte> zeros(dense.size());
    const Message whole = Message::Dense(type, dense.data(), values.size());
    const Received got(codec == kernels::Codec::kZeroBlocks ? encoder.SkipZeros(whole)
                       : codec == kernels::Codec::kChanges
                           ? encoder.Changes(whole, zeros.data())
                           : encoder.Lossy({codec, 0.05F}, type, values, trial).value());
    REQUIRE(got.message.codec() == codec);
    std::vector<std::byte> bytes = got.bytes;
    bytes.push_back({});
    for (size_t size = 0; size <= bytes.size(); ++size) {
      if (Message::Parse(codec, type, std::span(bytes).first(size)).ok())
        REQUIRE(size == got.bytes.size());
    }
    for (int change = 0; change < 20; ++change) {
      bytes = got.bytes;
      bytes[random() % (change % 2 == 0 ? 12 : bytes.size())] = static_cast<std::byte>(random());
      refused += Message::Parse(codec, type, bytes).ok() ? 0 : 1;
      bytes.insert(bytes.begin(), {static_cast<std::byte>(codec), static_cast<std::byte>(type)});
      LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
    }
  }
  CHECK(refused > 1000);
}

TEST_CASE("A lossy message with a NaN, or an index past its chunk, is refused") {
  const auto parse = [](uint16_t value, uint16_t gap) {
    const std::array<uint16_t, 6> words = {100, 0, 1, 0, value, gap};
    return Message::Parse(kernels::Codec::kSparse, kFloat32,
                          std::as_bytes(std::span(words)).first(11))
        .ok();
  };
  CHECK(parse(0x3f80, 99));
  CHECK(!parse(0x3f80, 100));
  CHECK(!parse(0x7fc0, 99));
  CHECK(!parse(0xff80, 99));
}

}  // namespace
}  // namespace banyan::compress
