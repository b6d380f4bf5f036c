#include <algorithm>
#include <array>
#include <bit>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "kernels/copy.h"
#include "kernels/optimizer.h"
#include "kernels/search.h"
#include "kernels/sum.h"
#include "tests/support/reference_optimizer.h"
#include "tests/support/targets.h"

namespace banyan::kernels {
namespace {

using Catch::Matchers::WithinAbs;
using Kind = OptimizerSettings::Kind;

std::vector<float> RandomFloats(size_t count, uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<float> values(count);
  for (float& value : values) value = std::uniform_real_distribution<float>(-2, 2)(random);
  return values;
}

// It follows the formats' definitions.
double Decode(ElementType type, uint16_t bits) {
  if (type == ElementType::kBFloat16) return std::bit_cast<float>(uint32_t{bits} << 16);
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  const double magnitude = exponent == 0    ? std::ldexp(fraction, -24)
                           : exponent != 31 ? std::ldexp(1024 + fraction, exponent - 25)
                           : fraction == 0  ? INFINITY
                                            : NAN;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

TEST_CASE("Minima, maxima and products are NaN where any term is, whichever comes first") {
  const std::vector<float> first = {1, -3, NAN, 2, INFINITY};
  const std::vector<float> second = {2, -4, 5, NAN, -1};
  const auto fold = [&](Folding folding) {
    std::vector<float> out(first.size());
    Fold(folding, ElementType::kFloat32, std::to_array<Term>({{first.data()}, {second.data()}}),
         out.data(), out.size());
    CHECK((std::isnan(out[2]) && std::isnan(out[3])));
    return std::vector{out[0], out[1], out[4]};
  };
  CHECK(fold(Folding::kMin) == std::vector<float>{1, -4, -1});
  CHECK(fold(Folding::kMax) == std::vector<float>{2, -3, INFINITY});
  CHECK(fold(Folding::kProduct) == std::vector<float>{2, 12, -INFINITY});
}

TEST_CASE("A mean of integers is exact where their sum does not fit, and is truncated") {
  std::vector<int64_t> first = {INT64_MAX, INT64_MIN, -3, 3};
  const std::vector<int64_t> second = {INT64_MAX - 2, INT64_MIN, 0, 0};
  Fold(Folding::kSum, ElementType::kInt64, std::to_array<Term>({{first.data()}, {second.data()}}),
       first.data(), first.size(), 2);
  CHECK(first == std::vector<int64_t>{INT64_MAX - 1, INT64_MIN, -1, 1});
}

TEST_CASE("A copy of any size and alignment writes its bytes and no others") {
  OnEveryTarget();
  const Reuse reuse = GENERATE(Reuse::kSoon, Reuse::kLate);
  std::vector<std::byte> from(400);
  for (size_t i = 0; i < from.size(); ++i) from[i] = static_cast<std::byte>(1 + i % 251);
  int wrong = 0;
  for (size_t offset = 0; offset < 64; offset += 3) {
    for (size_t size = 0; size < 300; size += 7) {
      std::vector<std::byte> to(from.size());
      std::vector<std::byte> expected = to;
      std::copy_n(&from[5], size, &expected[offset]);
      CopyChunk(&from[5], &to[offset], size, reuse);
      wrong += to == expected ? 0 : 1;
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("Every half-precision value widens exactly, and narrows back to itself") {
  OnEveryTarget();
  const ElementType type = GENERATE(ElementType::kFloat16, ElementType::kBFloat16);
  std::vector<uint16_t> all(65536);
  std::iota(all.begin(), all.end(), 0);
  std::vector<float> wide(all.size());
  std::vector<uint16_t> back(all.size());
  Widen(type, {all.data(), 1}, wide.data(), all.size());
  Narrow(wide.data(), type, back.data(), all.size());
  int wrong = 0;
  for (const uint16_t bits : all) {
    const double exact = Decode(type, bits);
    const bool right = std::isnan(exact)
                           ? std::isnan(wide[bits]) && std::isnan(Decode(type, back[bits]))
                           : wide[bits] == exact && back[bits] == bits;
    wrong += right ? 0 : 1;
  }
  CHECK(wrong == 0);
}

TEST_CASE("Narrowing rounds to nearest, and a tie to even") {
  OnEveryTarget();
  const ElementType type = GENERATE(ElementType::kFloat16, ElementType::kBFloat16);
  int wrong = 0;
  for (uint16_t low = 0; std::isfinite(Decode(type, low + 1)); ++low) {
    const auto tie = static_cast<float>((Decode(type, low) + Decode(type, low + 1)) / 2);
    const std::array<float, 3> values = {std::nextafter(tie, 0.0F), tie,
                                         std::nextafter(tie, INFINITY)};
    std::array<uint16_t, 3> got{};
    Narrow(values.data(), type, got.data(), values.size());
    wrong += got[0] == low && got[1] == low + low % 2 && got[2] == low + 1 ? 0 : 1;
  }
  CHECK(wrong == 0);

  const float too_large = type == ElementType::kFloat16 ? -70000 : -3.4e38F;
  uint16_t bits = 0;
  Narrow(&too_large, type, &bits, 1);
  CHECK(Decode(type, bits) == -INFINITY);
}

TEST_CASE("Sums are right at every length and alignment, and write nothing past their end") {
  OnEveryTarget();
  for (size_t count = 0; count < 70; ++count) {
    const std::vector<float> a = RandomFloats(count + 2, 1);
    const std::vector<float> b = RandomFloats(count + 2, 2);
    std::vector<float> out = a;
    std::vector<float> sum = a;
    const std::array<Term, 3> terms = {{{&out[1], 0.5}, {&b[1], 0.25}, {b.data(), 0.125}}};
    WeightedSum(ElementType::kFloat32, terms, &out[1], count);
    AddScaled(ElementType::kFloat32, {&b[1], 3}, &sum[1], count);
    for (size_t i = 0; i < count + 2; ++i) {
      const bool inside = i >= 1 && i <= count;
      REQUIRE_THAT(out[i],
                   WithinAbs(inside ? 0.5 * a[i] + 0.25 * b[i] + 0.125 * b[i - 1] : a[i], 1e-6));
      REQUIRE_THAT(sum[i], WithinAbs(inside ? a[i] + 3.0 * b[i] : a[i], 1e-6));
    }
  }
}

struct Case {
  OptimizerSettings settings;
  float after_five_steps;
};

// The last figure is from PyTorch 2.13.0: a float32 parameter of 1.5, and gradients 0.5, -1, 2, 0,
// 0.25.
constexpr std::array<Case, 7> kCases = {{
    {{.learning_rate = 0.1}, 1.32500005F},
    {{.learning_rate = 0.1, .weight_decay = 0.01, .momentum = 0.9}, 1.05319059F},
    {{.learning_rate = 0.1, .momentum = 0.9, .dampening = 0.5}, 1.18369508F},
    {{.learning_rate = 0.1, .weight_decay = 0.1, .momentum = 0.8, .nesterov = true}, 0.824844122F},
    {{.kind = Kind::kAdam, .learning_rate = 0.1, .beta1 = 0.9, .beta2 = 0.999, .epsilon = 1e-8},
     1.32546222F},
    {{.kind = Kind::kAdam,
      .learning_rate = 0.1,
      .weight_decay = 0.2,
      .beta1 = 0.5,
      .beta2 = 0.9,
      .epsilon = 0.1},
     1.26000988F},
    {{.kind = Kind::kAdamW,
      .learning_rate = 0.1,
      .weight_decay = 0.2,
      .beta1 = 0.5,
      .beta2 = 0.9,
      .epsilon = 0.1},
     1.20628023F},
}};

TEST_CASE("Searches list the right elements at every length and density") {
  OnEveryTarget();
  std::mt19937 random(1);
  for (size_t count = 0; count < 200; ++count) {
    const uint32_t one_in = std::to_array({1, 2, 40})[count % 3];
    std::vector<float> floats(count);
    std::vector<uint16_t> halves(count);
    std::vector<uint32_t> expected;
    for (uint32_t index = 0; index < count; ++index) {
      if (random() % one_in != 0) continue;
      floats[index] = index % 2 == 0 ? 2 : -2;
      halves[index] = 1 << index % 16;
      expected.push_back(index);
    }
    const std::vector<float> zeros(count);
    std::vector<uint32_t> found(count + kIndexSlack);
    const auto are_listed = [&](size_t size) {
      return std::ranges::equal(std::span(found).first(size), expected);
    };
    CAPTURE(count);
    REQUIRE(are_listed(FindAtLeast(floats.data(), count, 2, found.data())));
    REQUIRE(are_listed(
        FindDifferent(ElementType::kFloat32, floats.data(), zeros.data(), count, found.data())));
    REQUIRE(are_listed(
        FindDifferent(ElementType::kBFloat16, halves.data(), zeros.data(), count, found.data())));
  }
}

TEST_CASE("Optimizers give what PyTorch gives") {
  OnEveryTarget();
  const Case& test = kCases[GENERATE(range<size_t>(0, kCases.size()))];
  float parameter = 1.5;
  float first = 0;
  float second = 0;
  testing::ReferenceParameter reference{.value = parameter};
  uint64_t step = 0;
  for (const float gradient : {0.5F, -1.0F, 2.0F, 0.0F, 0.25F}) {
    OptimizerStep(test.settings, ++step, {&parameter, &first, &second, &gradient, 1});
    reference.Step(test.settings, gradient);
  }
  CHECK_THAT(parameter, WithinAbs(test.after_five_steps, 4e-7));
  CHECK_THAT(reference.value, WithinAbs(test.after_five_steps, 4e-7));
}

TEST_CASE("An element's step does not depend on where its array is cut") {
  OnEveryTarget();
  const OptimizerSettings& settings = kCases[GENERATE(range<size_t>(0, kCases.size()))].settings;
  constexpr size_t kCount = 101;
  const auto run = [&](size_t cut) {
    std::vector<float> parameters = RandomFloats(kCount, 1);
    std::vector<float> first(kCount);
    std::vector<float> second(kCount);
    for (uint32_t step = 1; step <= 3; ++step) {
      const std::vector<float> gradient = RandomFloats(kCount, 1 + step);
      for (const auto& [from, to] : {std::pair<size_t, size_t>(0, cut), {cut, kCount}}) {
        OptimizerStep(settings, step,
                      {&parameters[from], &first[from], &second[from], &gradient[from], to - from});
      }
    }
    return parameters;
  };
  for (size_t cut = 1; cut < 40; cut += 3) REQUIRE(run(cut) == run(0));
}

}  // namespace
}  // namespace banyan::kernels
