// Every kernel against the processor's, bit for bit.
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "compress/feedback.h"
#include "kernels/gpu/tasks.h"
#include "kernels/search.h"
#include "kernels/sum.h"
#include "tests/gpu/support.h"

namespace banyan::testing {
namespace {

enum class Data { kNormal, kTies, kMostlyZero, kPeriodic, kTiny, kHuge, kNotFinite };

constexpr std::array kSizes = {1, 7, 64, 65, 1001, 4096, 20'011, 70'000};
constexpr std::array kTypes = {kernels::ElementType::kFloat32, kernels::ElementType::kFloat16,
                               kernels::ElementType::kBFloat16};

// All but kNormal lie on a grid, on which a block's sum is the same in any order.
std::string Make(Data data, kernels::ElementType type, size_t count, uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<float> values(count);
  for (size_t index = 0; index < count; ++index) {
    const float grid = static_cast<float>(static_cast<int>(random() % 65) - 32) / 8;
    float& value = values[index] = grid;
    if (data == Data::kNormal) value = std::normal_distribution<float>()(random);
    if (data == Data::kMostlyZero && (index / 64 % 5 != 1 || index % 50 != 3))
      value = index % 999 == 0 ? -0.0F : 0;
    if (data == Data::kTiny) value = grid * 0x1p-128F;
    if (data == Data::kHuge) value = grid * kernels::LargestSent(type) / 4;
  }
  // Large exactly where top-k takes its samples, so that its first threshold is too high.
  for (uint32_t sample = 1; data == Data::kPeriodic && sample <= 200; ++sample) {
    values[uint64_t{sample * 0x9e3779b9U} * count >> 32] = 64;
  }
  if (data == Data::kNotFinite) values[random() % count] = seed % 2 == 0 ? NAN : -INFINITY;
  std::string bytes(count * kernels::ElementSize(type), 0);
  kernels::Narrow(values.data(), type, bytes.data(), count);
  return bytes;
}

std::string Zeros(kernels::ElementType type, size_t count) {
  return std::string(count * kernels::ElementSize(type), 0);
}
float* Floats(std::string& bytes) { return reinterpret_cast<float*>(bytes.data()); }

struct Bench {
  Bench() {
    if (!__builtin_cpu_supports("fma")) SKIP("without FMA, the processor rounds differently");
  }

  template <typename Task>
  void Run(const Task& task) {
    std::memcpy(pinned.get(), &task, sizeof task);
    Must(stream->Launch(device.Kernel(Task::kKernel).value(), pinned.get(), 1));
    Must(device.Call("wait", [&] { return gpu::driver().cuStreamSynchronize(stream->handle()); }));
  }

  // Returns the message, and checks that nothing beyond it was written.
  std::pair<kernels::Codec, std::string> Encode(kernels::EncodeTask task, const std::string& values,
                                                size_t shift) {
    const GpuBytes source(device, values, shift);
    const GpuBytes scratch(device, std::string(kernels::EncodeTask::ScratchBytes(task.count), '?'));
    std::memset(message(), '#', values.size() + 64);
    task.values = source.data();
    task.scratch = scratch.data();
    task.out = message();
    task.result = &result();
    Run(task);
    const std::string_view out(reinterpret_cast<char*>(message()), values.size() + 64);
    REQUIRE(out.find_first_not_of('#', result().bytes) == std::string_view::npos);
    REQUIRE((source.Read() == values && scratch.Read().size() == scratch.size()));
    return {result().codec, std::string(out.substr(0, result().bytes))};
  }

  std::string Decode(const compress::Message& sent, std::byte* estimate, size_t shift) {
    const GpuBytes target(device, std::string(sent.dense_bytes(), '?'), shift);
    const GpuBytes scratch(
        device,
        std::string(kernels::DecodeTask::ScratchBytes(sent.count(), sent.bytes().size()), '?'));
    std::ranges::copy(sent.bytes(), message());
    Run(kernels::DecodeTask{message(), estimate, target.data(), scratch.data(),
                            static_cast<uint32_t>(sent.bytes().size()),
                            static_cast<uint32_t>(sent.count()), sent.type(), sent.codec()});
    REQUIRE(scratch.Read().size() == scratch.size());
    return target.Read();
  }

  kernels::EncodeResult& result() const {
    return *reinterpret_cast<kernels::EncodeResult*>(pinned.get() + 1024);
  }
  uint16_t* histogram() const { return reinterpret_cast<uint16_t*>(pinned.get() + 2048); }
  std::byte* message() const { return pinned.get() + 4096; }

  gpu::Device& device = Gpu();
  std::shared_ptr<gpu::Stream> stream = gpu::Stream::Create(device).value();
  gpu::Memory pinned = device.AllocatePinned(size_t{5} << 20).value();
  compress::Encoder encoder;
};

// One chunk's sender and receiver, on the GPU and on the processor, through a series of rounds.
struct Twins {
  void Round(Data data, const compress::CodecChoice& choice) {
    CAPTURE(round, data, choice.codec);
    const std::string values = Make(data, type, count, ++round + count);
    compress::ErrorCurve expected_curve;
    const compress::Outbound chunk{compress::Message::Dense(type, values.data(), count),
                                   0,
                                   choice,
                                   round * 0x51ed27U,
                                   round,
                                   &expected_curve};
    const compress::Message sent = *host.Send(chunk, bench.encoder, keeps);
    const std::string expected(sent.view());

    const bool lossless = choice.codec == kernels::Codec::kZeroBlocks;
    const bool owes = policy.Choose(keeps, chunk) == compress::FeedbackPolicy::Path::kResidual;
    const auto [codec, message] = bench.Encode(
        {.residual = owes ? gpu_floats.data() : nullptr,
         .estimate = keeps != compress::Feedback::kResidual ? gpu_estimate.data() : nullptr,
         .momentum = keeps == compress::Feedback::kEf21Momentum ? gpu_floats.data() : nullptr,
         .histogram = bench.histogram(),
         .count = count,
         .kept = static_cast<uint32_t>(choice.Kept(count)),
         .seed = chunk.seed,
         .type = type,
         .codec = choice.Shrinks(type) || lossless ? choice.codec : kernels::Codec::kDense},
        values, shift);
    if (bench.result().cleared && !choice.Shrinks(type)) policy.OnCleared(count);
    REQUIRE(codec == sent.codec());
    REQUIRE((message == expected));
    REQUIRE((gpu_floats.Read().size() == gpu_floats.size() &&
             gpu_estimate.Read().size() == gpu_estimate.size()));
    if (expected_curve.elements() > 0) {
      REQUIRE(bench.result().sampled);
      compress::ErrorCurve curve;
      curve.Add(std::span<const uint16_t, kernels::kBins>(bench.histogram(), kernels::kBins),
                count);
      for (size_t level = 0; level < compress::ErrorCurve::kLevels; ++level)
        REQUIRE(curve.ErrorAt(level) == expected_curve.ErrorAt(level));
    }
    Receive(*compress::Message::Parse(codec, type, std::as_bytes(std::span(message))));
  }

  void Receive(const compress::Message& message) {
    std::string decoded = Zeros(type, count);
    bench.encoder.Decode(message, reinterpret_cast<std::byte*>(decoded.data()));
    REQUIRE((bench.Decode(message, nullptr, shift) == decoded));
    if (message.codec() == kernels::Codec::kZeroBlocks) return;
    REQUIRE((bench.Decode(message, gpu_common.data(), shift) ==
             common.Apply(0, message, bench.encoder)->view()));
  }

  Bench& bench;
  compress::Feedback keeps;
  kernels::ElementType type;
  uint32_t count;
  size_t shift = count % 3 * kernels::ElementSize(type);
  uint32_t round = 0;
  compress::FeedbackPolicy policy{count};
  compress::ErrorFeedback host{count};
  compress::Estimate common{count};
  GpuBytes gpu_floats{bench.device, Zeros(kernels::ElementType::kFloat32, count), count % 3 * 4};
  GpuBytes gpu_estimate{bench.device, Zeros(type, count), shift};
  GpuBytes gpu_common{bench.device, Zeros(type, count), shift};
};

TEST_CASE("Every codec, with each kind of feedback, writes and reads the processor's bits",
          "[kernels]") {
  Bench bench;
  const compress::CodecChoice choice = GENERATE(
      compress::CodecChoice{kernels::Codec::kInt8}, compress::CodecChoice{kernels::Codec::kInt4},
      compress::CodecChoice{kernels::Codec::kSign}, compress::CodecChoice{kernels::Codec::kFloat16},
      compress::CodecChoice{kernels::Codec::kBFloat16},
      compress::CodecChoice{kernels::Codec::kSparse, 0.01F},
      compress::CodecChoice{kernels::Codec::kSparse, 0.0002F},
      compress::CodecChoice{kernels::Codec::kSparse, 0.6F});
  const compress::Feedback keeps = GENERATE(
      compress::Feedback::kResidual, compress::Feedback::kEf21, compress::Feedback::kEf21Momentum);
  // A sign's scale is a sum, whose order differs between processors too. So its values stay on a
  // grid, which a running mean would leave.
  const bool signs = choice.codec == kernels::Codec::kSign;
  if (signs && keeps == compress::Feedback::kEf21Momentum) return;
  for (const kernels::ElementType type : kTypes) {
    for (const uint32_t count : kSizes) {
      CAPTURE(keeps, type, count, choice.density);
      Twins twins{bench, keeps, type, count};
      for (const Data data : {Data::kTiny, Data::kMostlyZero, Data::kPeriodic, Data::kNotFinite,
                              Data::kTies, Data::kNormal}) {
        if (!signs || data > Data::kTiny || data == Data::kTies || data == Data::kPeriodic)
          twins.Round(data, choice);
      }
      // The exact round shows all that the state holds.
      twins.Round(Data::kTies, {});
      for (const Data data : {Data::kHuge, Data::kHuge, Data::kNotFinite})
        twins.Round(data, choice);
      twins.Round(Data::kHuge, {});
    }
  }
}

TEST_CASE("The largest chunk is encoded as the processor does it", "[kernels]") {
  Bench bench;
  Twins twins{bench, compress::Feedback::kResidual, kernels::ElementType::kBFloat16, 2 << 20};
  twins.Round(Data::kNormal, {kernels::Codec::kSparse, 0.00002F});
  twins.Round(Data::kNormal, {kernels::Codec::kInt4});
}

TEST_CASE("The exact codecs write and read the processor's bits", "[kernels]") {
  Bench bench;
  for (const kernels::ElementType type : kTypes) {
    for (const uint32_t count : kSizes) {
      CAPTURE(type, count);
      Twins twins{bench, compress::Feedback::kResidual, type, count};
      for (const Data data : {Data::kMostlyZero, Data::kMostlyZero, Data::kNotFinite,
                              Data::kMostlyZero, Data::kNormal}) {
        twins.Round(data, {kernels::Codec::kZeroBlocks});
      }
      Twins both{bench, compress::Feedback::kEf21, type, count};
      for (const Data data : {Data::kMostlyZero, Data::kMostlyZero, Data::kNotFinite,
                              Data::kMostlyZero, Data::kTies}) {
        const std::string values = Make(data, type, count, ++both.round);
        const compress::Message sent = *both.common.ChangesIn(
            {compress::Message::Dense(type, values.data(), count)}, bench.encoder);
        const auto [codec, message] = bench.Encode({.estimate = both.gpu_common.data(),
                                                    .count = count,
                                                    .type = type,
                                                    .codec = kernels::Codec::kChanges},
                                                   values, both.shift);
        REQUIRE((codec == sent.codec() && message == sent.view()));
        REQUIRE((bench.Decode(sent, both.gpu_common.data(), both.shift) == values));
        REQUIRE(both.common.Apply(0, sent, bench.encoder).ok());
      }
    }
  }
}

TEST_CASE("Sums, scaling and the check for finite values match the processor's", "[kernels]") {
  Bench bench;
  const Data data = GENERATE(Data::kNormal, Data::kTiny, Data::kHuge, Data::kNotFinite);
  for (const kernels::ElementType type : kTypes) {
    for (const uint32_t count : kSizes) {
      CAPTURE(data, type, count);
      const size_t shift = count % 4 * kernels::ElementSize(type);
      const std::string a = Make(data, type, count, 1);
      const std::string b = Make(Data::kNormal, type, count, 2);
      const GpuBytes first(bench.device, a, shift);
      const GpuBytes second(bench.device, b);
      const GpuBytes wide(bench.device, Zeros(kernels::ElementType::kFloat32, count),
                          count % 4 * 4);
      std::string expected = Zeros(kernels::ElementType::kFloat32, count);
      kernels::Widen(type, {a.data(), 0.3F}, Floats(expected), count);
      bench.Run(kernels::SumTask{.first = first.data(),
                                 .out = wide.data(),
                                 .first_weight = 0.3F,
                                 .count = count,
                                 .type = type});
      REQUIRE((wide.Read() == expected));

      expected = a;
      kernels::WeightedSum(type,
                           std::array{kernels::Term{a.data(), 0.3F}, kernels::Term{b.data(), 0.7F}},
                           expected.data(), count);
      bench.Run(kernels::SumTask{first.data(), second.data(), first.data(), nullptr, 0.3F, 0.7F,
                                 count, type, type});
      REQUIRE((first.Read() == expected));

      const std::string checked = Make(data, type, count, count);
      first.Write(checked);
      auto* largest = reinterpret_cast<float*>(bench.message());
      bench.Run(kernels::SumTask{
          .first = first.data(), .largest = largest, .count = count, .type = type});
      const float truth = kernels::LargestMagnitude(type, checked.data(), count);
      REQUIRE((*largest == truth || (std::isnan(*largest) && std::isnan(truth))));
      REQUIRE(std::isfinite(*largest) == (data != Data::kNotFinite));
    }
  }
}

TEST_CASE("SGD, Adam and AdamW match the processor's", "[kernels]") {
  using Kind = kernels::OptimizerSettings::Kind;
  Bench bench;
  const kernels::OptimizerSettings settings =
      GENERATE(kernels::OptimizerSettings{.learning_rate = 0.1},
               kernels::OptimizerSettings{Kind::kSgd, 0.1, 0.01, 0.9, 0.2},
               kernels::OptimizerSettings{Kind::kSgd, 0.1, 0, 0.9, 0, true},
               kernels::OptimizerSettings{Kind::kAdam, 0.01, 0.1, 0, 0, false, 0.9, 0.999, 1e-8},
               kernels::OptimizerSettings{Kind::kAdamW, 0.01, 0.1, 0, 0, false, 0.9, 0.999, 1e-8});
  for (const uint32_t count : kSizes) {
    const kernels::ElementType type = kTypes[count % 3];
    CAPTURE(settings.kind, settings.momentum, count);
    std::array<std::string, 3> host = {
        Make(Data::kNormal, kernels::ElementType::kFloat32, count, 0),
        Zeros(kernels::ElementType::kFloat32, count), Zeros(kernels::ElementType::kFloat32, count)};
    const std::array<GpuBytes, 3> arrays = {{{bench.device, host[0], count % 4 * 4},
                                             {bench.device, host[1]},
                                             {bench.device, host[2], 4}}};
    const GpuBytes value(bench.device, Zeros(type, count), kernels::ElementSize(type));
    for (uint32_t step = 1; step <= 3; ++step) {
      std::string gradient = Make(step == 2 ? Data::kMostlyZero : Data::kNormal,
                                  kernels::ElementType::kFloat32, count, step);
      std::memcpy(bench.message(), gradient.data(), gradient.size());
      kernels::OptimizerStep(
          settings, step,
          {Floats(host[0]), Floats(host[1]), Floats(host[2]), Floats(gradient), count});
      bench.Run(kernels::StepTask{bench.message(), arrays[0].data(), arrays[1].data(),
                                  arrays[2].data(), value.data(),
                                  kernels::StepFactors::Of(settings, step), count, type});
      for (size_t array = 0; array < host.size(); ++array)
        REQUIRE((arrays[array].Read() == host[array]));
      std::string narrow = Zeros(type, count);
      kernels::Narrow(Floats(host[0]), type, narrow.data(), count);
      REQUIRE((value.Read() == narrow));
    }
  }
}

}  // namespace
}  // namespace banyan::testing
