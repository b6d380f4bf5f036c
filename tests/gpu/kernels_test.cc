// Every kernel against the processor's, bit for bit.
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <cstring>
#include <iostream>
#include <limits>
#include <random>

#include "absl/strings/str_cat.h"
#include "compress/feedback.h"
#include "gpu/paged_arrays.h"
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
  for (uint32_t sample = 0; data == Data::kPeriodic && sample < kernels::kSamples; sample += 21)
    values[kernels::PlaceOfSample(sample, count) % count] = 64;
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
    Must(stream->Launch(std::span(reinterpret_cast<const Task*>(pinned.get()), 1)));
    Must(stream->Synchronize());
  }

  // Returns the message, and checks that nothing beyond its room was written.
  std::pair<kernels::Codec, std::string> Encode(kernels::EncodeTask task, const std::string& values,
                                                size_t shift) {
    const GpuBytes source(device, values, shift);
    const GpuBytes scratch(device, std::string(task.scratch_bytes() + 1, '?'));
    std::memset(message(), '#', task.out_bytes() + 64);
    task.values = source.data();
    task.scratch = scratch.data();
    task.out = message();
    task.result = &result();
    Run(task);
    const std::string_view out(reinterpret_cast<char*>(message()), task.out_bytes() + 64);
    REQUIRE(out.find_first_not_of('#', task.out_bytes()) == std::string_view::npos);
    REQUIRE((source.Read() == values && scratch.Read().size() == scratch.size()));
    return {result().codec, std::string(out.substr(result().offset, result().bytes))};
  }

  // A dense message that may not enter the estimate is never given with one.
  std::string Decode(const compress::Message& sent, std::byte* estimate, size_t shift) {
    const GpuBytes target(device, std::string(sent.dense_bytes(), '?'), shift);
    if (sent.codec() == kernels::Codec::kDense &&
        !(kernels::LargestMagnitude(sent.type(), sent.bytes().data(), sent.count()) <=
          kernels::kMaxLossy))
      estimate = nullptr;
    std::byte* const placed = message() + kernels::MessageOffset(sent.codec(), sent.count());
    std::ranges::copy(sent.bytes(), placed);
    Run(kernels::DecodeTask{placed, estimate, target.data(),
                            static_cast<uint32_t>(sent.bytes().size()),
                            static_cast<uint32_t>(sent.count()), sent.type(), sent.codec()});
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
        {.residual = owes ? gpu_floats.Of(0, round % 2) : kernels::PagedArray(),
         .estimate = keeps != compress::Feedback::kResidual ? gpu_estimate.Of(0, round % 2)
                                                            : kernels::PagedArray(),
         .momentum = keeps == compress::Feedback::kEf21Momentum ? gpu_floats.Of(0, round % 2)
                                                                : kernels::PagedArray(),
         .offset = offset,
         .histogram = bench.histogram(),
         .first_spare = round % 3,
         .count = count,
         .kept = static_cast<uint32_t>(choice.Kept(count)),
         .seed = chunk.seed,
         .type = type,
         .codec = choice.Shrinks(type) || lossless ? choice.codec : kernels::Codec::kDense},
        values, shift);
    if (bench.result().cleared && !choice.Shrinks(type)) policy.OnCleared(count);
    REQUIRE(codec == sent.codec());
    REQUIRE((message == expected));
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

  gpu::PagedArrays Paged(size_t size) const {
    return gpu::PagedArrays::Create(bench.device, size, std::array{offset + count}, 2,
                                    count / kernels::kTile + 2)
        .value();
  }

  Bench& bench;
  compress::Feedback keeps;
  kernels::ElementType type;
  uint32_t count;
  uint64_t offset = 0;  // The chunk starts at this element of its feedback.
  size_t shift = count % 3 * kernels::ElementSize(type);
  uint32_t round = 0;
  compress::FeedbackPolicy policy{count};
  compress::ErrorFeedback host{count};
  compress::Estimate common{count};
  // Two engines take turns, so pages move between their spares.
  gpu::PagedArrays gpu_floats = Paged(4);
  gpu::PagedArrays gpu_estimate = Paged(kernels::ElementSize(type));
  GpuBytes gpu_common{bench.device, Zeros(type, count), shift};
};

// Beside the odd sizes, these are aligned, and start at a page, within one, and within a quad.
std::vector<std::pair<uint32_t, uint64_t>> Chunks() {
  std::vector<std::pair<uint32_t, uint64_t>> chunks = {
      {24'576, 8192}, {24'576, 4128}, {21'003, 4064}, {12'288, 7}};
  for (const uint32_t count : kSizes) chunks.emplace_back(count, 0);
  return chunks;
}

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
    for (const auto& [count, offset] : Chunks()) {
      // A sanitizer has time for only a sample of the combinations.
      if (static uint32_t turn = 0; UnderSanitizer() && ++turn % 11 != 0) continue;
      CAPTURE(keeps, type, count, offset, choice.density);
      Twins twins{bench, keeps, type, count, offset};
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
  Twins twins{bench, compress::Feedback::kResidual, kernels::ElementType::kBFloat16, 2 << 20, 0, 0};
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
        const auto [codec, message] = bench.Encode({.common = both.gpu_common.data(),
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
      const float found = kernels::LargestMagnitude(kernels::ElementType::kFloat32, largest,
                                                    kernels::SlicesIn(count));
      REQUIRE((found == truth || (std::isnan(found) && std::isnan(truth))));
      REQUIRE(std::isfinite(found) == (data != Data::kNotFinite));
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

TEST_CASE("Kernels move little more than the bytes that their jobs need", "[traffic]") {
  emulator::Machine& machine = Emulator();
  Bench bench;
  // The number of top-k's candidates varies with its samples.
  const uint32_t seed = GENERATE(1, 2, 3, 4);
  const auto check = [&](const std::string& what, const std::function<size_t()>& run) {
    machine.kernel_bytes = 0;
    machine.counts_traffic = true;
    const size_t needed = run();
    machine.counts_traffic = false;
    const double ratio = static_cast<double>(machine.kernel_bytes) / static_cast<double>(needed);
    std::cout << what << ": " << ratio << "\n";
    CAPTURE(what);
    // A decoder has no need of a message's count.
    CHECK(ratio > 0.9999);
    CHECK(ratio <= 1.15);
  };
  for (const kernels::ElementType type :
       {kernels::ElementType::kFloat32, kernels::ElementType::kBFloat16}) {
    // A chunk has the size that large rounds choose.
    const uint32_t count = kMiB / kernels::ElementSize(type);
    const std::string values = Make(Data::kNormal, type, count, seed);
    const size_t dense = values.size();
    const std::string of = absl::StrCat(" of ", 8 * kernels::ElementSize(type), " bits");
    const auto decode = [&](const std::string& name, kernels::Codec codec,
                            const std::string& message) {
      const compress::Message sent =
          *compress::Message::Parse(codec, type, std::as_bytes(std::span(message)));
      check(absl::StrCat("decode ", name, of),
            [&] { return bench.Decode(sent, nullptr, 0).size() + message.size(); });
    };
    for (const auto& [name, choice] : std::vector<std::pair<std::string, compress::CodecChoice>>{
             {"bf16", {kernels::Codec::kBFloat16}},
             {"int8", {kernels::Codec::kInt8}},
             {"int4", {kernels::Codec::kInt4}},
             {"sign", {kernels::Codec::kSign}},
             {"top 1%", {kernels::Codec::kSparse, 0.01F}}}) {
      if (!choice.Shrinks(type)) continue;
      std::string message;
      // Where a shard's part of a tensor starts within a page, so do its chunks.
      for (const uint64_t offset : {0, 4128}) {
        const Twins state{bench, compress::Feedback::kResidual, type, count, offset};
        check(absl::StrCat("encode ", name, of, " at ", offset), [&] {
          message = bench
                        .Encode({.residual = state.gpu_floats.Of(0, 0),
                                 .offset = offset,
                                 .histogram = bench.histogram(),
                                 .count = count,
                                 .kept = static_cast<uint32_t>(choice.Kept(count)),
                                 .type = type,
                                 .codec = choice.codec},
                                values, 0)
                        .second;
          return dense + 8 * count + message.size();
        });
      }
      decode(name, choice.codec, message);
    }
    std::string message;
    check("encode zero blocks" + of, [&] {
      message = bench
                    .Encode({.count = count, .type = type, .codec = kernels::Codec::kZeroBlocks},
                            Make(Data::kMostlyZero, type, count, 1), 0)
                    .second;
      return dense + message.size();
    });
    decode("zero blocks", kernels::Codec::kZeroBlocks, message);

    const std::string zeros = Zeros(kernels::ElementType::kFloat32, count);
    const std::array<GpuBytes, 5> at = {{{bench.device, zeros},
                                         {bench.device, zeros},
                                         {bench.device, zeros},
                                         {bench.device, zeros},
                                         {bench.device, zeros}}};
    check("sum" + of, [&] {
      bench.Run(kernels::SumTask{at[0].data(), at[1].data(), at[2].data(), nullptr, 1, 1, count,
                                 type, type});
      return 3 * dense;
    });
    check("AdamW" + of, [&] {
      const kernels::OptimizerSettings adam{
          kernels::OptimizerSettings::Kind::kAdamW, 0.01, 0.1, 0, 0, false, 0.9, 0.999, 1e-8};
      bench.Run(kernels::StepTask{at[0].data(), at[1].data(), at[2].data(), at[3].data(),
                                  at[4].data(), kernels::StepFactors::Of(adam, 1), count, type});
      return 28 * count + dense;
    });
  }
}

}  // namespace
}  // namespace banyan::testing
