// The tests of compression share these.
#pragma once

#include <array>
#include <cmath>
#include <random>
#include <vector>

#include "compress/encoder.h"
#include "kernels/sum.h"

namespace banyan::compress {

inline constexpr std::array kLossyCodecs = {kernels::Codec::kSparse,  kernels::Codec::kSign,
                                            kernels::Codec::kInt4,    kernels::Codec::kInt8,
                                            kernels::Codec::kFloat16, kernels::Codec::kBFloat16};
inline constexpr kernels::ElementType kFloat32 = kernels::ElementType::kFloat32;

inline std::vector<float> Gaussian(size_t count, uint32_t seed, float deviation = 1) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

inline Message DenseOf(const std::vector<float>& values) {
  return Message::Dense(kFloat32, values.data(), values.size());
}

inline std::vector<std::byte> InType(kernels::ElementType type, const std::vector<float>& values) {
  std::vector<std::byte> bytes(values.size() * kernels::ElementSize(type));
  kernels::Narrow(values.data(), type, bytes.data(), values.size());
  return bytes;
}

// A message as its receiver has it: a copy that has been parsed.
struct Received {
  explicit Received(const Message& sent)
      : bytes(sent.bytes().begin(), sent.bytes().end()),
        message(Message::Parse(sent.codec(), sent.type(), bytes).value()) {}
  Received(const Received&) = delete;
  Received& operator=(const Received&) = delete;

  std::vector<float> Values() const {
    std::vector<float> values(message.count());
    message.AddTo(1, values.data());
    return values;
  }

  std::vector<std::byte> bytes;
  Message message;
};

inline double SquaredDistance(const std::vector<float>& a, const std::vector<float>& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += std::pow(a[i] - b[i], 2);
  return sum;
}

}  // namespace banyan::compress
