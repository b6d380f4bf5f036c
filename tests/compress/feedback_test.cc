#include "compress/feedback.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include "tests/compress/support.h"

namespace banyan::compress {
namespace {

constexpr size_t kCount = 3000;

CodecChoice AnyChoice(std::mt19937& random) {
  const float density = std::exp2(-static_cast<float>(random() % 9));
  return random() % 8 == 0 ? CodecChoice()
                           : CodecChoice{kLossyCodecs[random() % kLossyCodecs.size()], density};
}

// Cuts a layer into chunks of random sizes.
template <typename Send>
void ForEachChunk(kernels::ElementType type, const void* values, std::mt19937& random,
                  const Send& send) {
  const CodecChoice choice = AnyChoice(random);
  for (size_t offset = 0; offset < kCount;) {
    const size_t count = std::min<size_t>(1 + random() % 1500, kCount - offset);
    const std::byte* start =
        static_cast<const std::byte*>(values) + offset * kernels::ElementSize(type);
    send(Outbound{Message::Dense(type, start, count), offset, choice,
                  static_cast<uint32_t>(random())});
    offset += count;
  }
}

TEST_CASE("With a residual, all that was given has arrived after one exact round") {
  std::mt19937 random(1);
  Encoder encoder;
  ErrorFeedback residual(kCount);
  std::vector<float> given(kCount);
  std::vector<float> arrived(kCount);
  for (uint32_t round = 0; round < 200; ++round) {
    const std::vector<float> values = Gaussian(kCount, round);
    DenseOf(values).AddTo(1, given.data());
    ForEachChunk(kFloat32, values.data(), random, [&](const Outbound& chunk) {
      Received(residual.Send(chunk, encoder).value()).message.AddTo(1, &arrived[chunk.offset]);
    });
  }
  const std::vector<float> zeros(kCount);
  Received(residual.Send({DenseOf(given), 0, {kernels::Codec::kSign}}, encoder).value())
      .message.AddTo(1, arrived.data());
  DenseOf(given).AddTo(-1, arrived.data());
  REQUIRE(SquaredDistance(given, arrived) / kCount > 1);
  residual.Send({DenseOf(zeros)}, encoder)->AddTo(1, arrived.data());
  CHECK(SquaredDistance(given, arrived) / kCount < 1e-9);
  // With nothing owed, the caller's own memory is sent.
  CHECK(residual.Send({DenseOf(given)}, encoder)->bytes().data() == DenseOf(given).bytes().data());
}

TEST_CASE(
    "Both ends of an estimate keep the same bits through changes of codec, ratio and chunks") {
  const kernels::ElementType type =
      GENERATE(kFloat32, kernels::ElementType::kFloat16, kernels::ElementType::kBFloat16);
  std::mt19937 random(2);
  Encoder encoder;
  Estimate sender(kCount);
  Estimate receiver(kCount);
  std::vector<float> values = Gaussian(kCount, 0);
  for (uint32_t round = 1; round < 200; ++round) {
    DenseOf(Gaussian(kCount, round)).AddTo(0.1F, values.data());
    values[5] = 65504;
    const std::vector<std::byte> bytes = InType(type, values);
    ForEachChunk(type, bytes.data(), random, [&](const Outbound& chunk) {
      const Received got(sender.Send(chunk, encoder).value());
      const Received value(receiver.Apply(chunk.offset, got.message, encoder).value());
      // The sender finds no difference from what the receiver has.
      const Message changes = sender.ChangesIn({value.message, chunk.offset}, encoder).value();
      if (value.bytes.size() > 8) REQUIRE(changes.bytes().size() == 8);
    });
  }
}

TEST_CASE(
    "A float16 residual that has outgrown the type arrives finite and whole, over several rounds") {
  const std::vector<std::byte> large =
      InType(kernels::ElementType::kFloat16, std::vector<float>(kCount, 10'000));
  const std::vector<std::byte> zeros(large.size());
  Encoder encoder;
  ErrorFeedback residual(kCount);
  std::vector<float> arrived(kCount);
  const std::vector<std::byte> largest =
      InType(kernels::ElementType::kFloat16, std::vector<float>(kCount, 60'000));
  for (uint64_t round = 0; round < 6; ++round) {
    const std::byte* values = round < 3 ? large.data() : round == 3 ? largest.data() : zeros.data();
    const CodecChoice choice =
        round < 4 ? CodecChoice{kernels::Codec::kSparse, 0.01F} : CodecChoice();
    const Received got(residual
                           .Send({Message::Dense(kernels::ElementType::kFloat16, values, kCount), 0,
                                  choice, 0, round},
                                 encoder)
                           .value());
    REQUIRE(std::ranges::max(got.Values()) <= 65504);
    got.message.AddTo(1, arrived.data());
  }
  CHECK(std::ranges::min(arrived) > 89'980);
  CHECK(std::ranges::max(arrived) < 90'020);
}

TEST_CASE("A chunk that missed an exact round for a NaN is cleared in the next") {
  std::vector<float> values = Gaussian(kCount, 1);
  Encoder encoder;
  ErrorFeedback residual(2 * kCount);
  const auto send = [&](size_t half, uint64_t round, const CodecChoice& choice) {
    return Received(
               residual.Send({DenseOf(values), half * kCount, choice, 0, round}, encoder).value())
        .Values();
  };
  for (const size_t half : {0, 1}) send(half, 0, {kernels::Codec::kSign});
  values.assign(kCount, NAN);
  send(0, 1, {});
  values.assign(kCount, 0);
  send(1, 1, {});
  CHECK((send(1, 2, {}) == values));
  CHECK((send(0, 2, {}) != values));
}

TEST_CASE("An estimate closes in on a value that stands still") {
  const kernels::Codec codec = GENERATE(from_range(kLossyCodecs));
  const std::vector<float> values = Gaussian(kCount, 1);
  Encoder encoder;
  Estimate sender(kCount);
  std::vector<float> received(kCount);
  for (uint32_t round = 0; round < 300; ++round) {
    sender.Send({DenseOf(values), 0, {codec, 0.1F}, round * 0x9e3779b9U}, encoder)
        ->AddTo(1, received.data());
  }
  CHECK(SquaredDistance(received, values) / kCount < 1e-5);
}

TEST_CASE("A chunk with a NaN or an infinity arrives as it is, and leaves no trace in any state") {
  const CodecChoice choice = GENERATE(CodecChoice{kernels::Codec::kSparse, 0.1F},
                                      CodecChoice{kernels::Codec::kInt4}, CodecChoice());
  const std::vector<float> good = Gaussian(kCount, 1);
  std::vector<float> bad = Gaussian(kCount, 2);
  bad[17] = GENERATE(NAN, INFINITY);
  const auto run = [&](bool with_bad) {
    Encoder encoder;
    ErrorFeedback residual(kCount);
    Estimate estimate(kCount);
    Momentum momentum(kCount);
    std::vector<std::byte> room(kCount * sizeof(float));
    std::vector<std::vector<std::byte>> sent;
    const auto send = [&](const std::vector<float>& values, const CodecChoice& how) {
      sent = {Received(residual.Send({DenseOf(values), 0, how}, encoder).value()).bytes,
              Received(estimate.Send({DenseOf(values), 0, how}, encoder).value()).bytes,
              Received(momentum.Smooth(0, DenseOf(values), room.data()).value()).bytes};
    };
    send(good, {kernels::Codec::kSign});
    if (with_bad) {
      send(bad, choice);
      CHECK(std::ranges::count(sent, InType(kFloat32, bad)) == 3);
    }
    send(good, {kernels::Codec::kSign});
    return sent;
  };
  CHECK((run(true) == run(false)));
}

}  // namespace
}  // namespace banyan::compress
