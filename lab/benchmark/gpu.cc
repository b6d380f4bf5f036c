// Times the GPU's kernels and staging beside plain copies, and prints a Markdown table.
//   gpu [MI_VALUES [TORCH_TOPK_SECONDS]]
#include <algorithm>
#include <cstring>
#include <functional>
#include <iostream>
#include <random>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "gpu/paged_arrays.h"
#include "gpu/staging.h"
#include "net/io/event_loop.h"

namespace banyan::lab {
namespace {

// This chunk size is the largest that a round chooses by itself.
constexpr uint32_t kChunkBytes = kMiB;
constexpr uint32_t kChunk = kChunkBytes / sizeof(float);
constexpr size_t kScratchBytes = kChunkBytes / 4;
constexpr size_t kMessageBytes =
    kernels::EncodeTask{.count = kChunk, .codec = kernels::Codec::kInt8}.out_bytes();
constexpr int kRuns = 9;

class Benchmark {
 public:
  Benchmark(gpu::Device& device, size_t values)
      : device_(device),
        stream_(gpu::Stream::Create(device).value()),
        chunks_(values / kChunk),
        bytes_(chunks_ * kChunkBytes),
        pages_(values / kernels::kTile),
        residual_(gpu::PagedArrays::Create(device, sizeof(float), std::array<uint64_t, 1>{values},
                                           1, pages_)
                      .value()) {
    for (gpu::Memory& array : arrays_) array = stream_->Allocate(bytes_).value();
    scratch_ = stream_->Allocate(chunks_ * kScratchBytes).value();
    messages_ = stream_->Allocate(chunks_ * kMessageBytes).value();
    pinned_ = device.AllocatePinned(bytes_).value();
    tasks_ = device.AllocatePinned(chunks_ * sizeof(kernels::EncodeTask)).value();
    results_ = device.AllocatePinned(chunks_ * kernels::SlicesIn(kChunk) * sizeof(float)).value();
    std::minstd_rand random(1);
    std::normal_distribution<float> normal;
    std::ranges::generate(std::span(reinterpret_cast<float*>(pinned_.get()), chunks_ * kChunk),
                          [&] { return normal(random); });
    CHECK_OK(stream_->Copy(pinned_.get(), At(0, 0), bytes_));
  }

  void Run(double torch_seconds) {
    std::cout
        << absl::StrFormat(
               "%s, %d Mi float32 values in chunks of 1 MiB, the median of %d runs.\n\n",
               device_.name(), chunks_ * kChunk / kMiB, kRuns)
        << "| What | Time | GB/s | Against its peer | Target | Met |\n|---|---|---|---|---|---|\n";
    const double copy = Row("Copy on the device", 8,
                            Time([&] { CHECK_OK(stream_->Copy(At(0, 0), At(1, 0), bytes_)); }));
    ElementWise(copy);
    Codecs(copy, torch_seconds);
    Staging();
  }

 private:
  std::byte* At(size_t array, size_t chunk) const {
    return arrays_[array].get() + chunk * kChunkBytes;
  }
  std::byte* Scratch(size_t chunk) const { return scratch_.get() + chunk * kScratchBytes; }
  std::byte* Message(size_t chunk) const { return messages_.get() + chunk * kMessageBytes; }
  kernels::EncodeResult* Result(size_t chunk) const {
    return reinterpret_cast<kernels::EncodeResult*>(results_.get()) + chunk;
  }

  // Returns the median seconds of the work, after one run to warm up.
  double Time(const std::function<void()>& work) const {
    std::vector<double> times;
    for (int run = 0; run <= kRuns; ++run) {
      const absl::Time start = net::MonotonicNow();
      work();
      CHECK_OK(stream_->Synchronize());
      if (run > 0) times.push_back(absl::ToDoubleSeconds(net::MonotonicNow() - start));
    }
    std::ranges::sort(times);
    return times[kRuns / 2];
  }

  template <typename Make>
  double TimeKernel(const Make& make) const {
    using Task = decltype(make(0));
    for (size_t chunk = 0; chunk < chunks_; ++chunk)
      reinterpret_cast<Task*>(tasks_.get())[chunk] = make(chunk);
    const std::span tasks(reinterpret_cast<const Task*>(tasks_.get()), chunks_);
    return Time([&] { CHECK_OK(stream_->Launch(tasks)); });
  }

  // `value_bytes` counts what must be read and written for each value. Returns the bytes a second.
  double Row(std::string_view what, double value_bytes, double seconds, double peer = 0,
             double target = 0) const {
    const double rate = value_bytes * static_cast<double>(chunks_ * kChunk) / seconds;
    std::cout << absl::StrFormat("| %s | %.3f ms | %.1f | %s | %s | %s |\n", what, seconds * 1e3,
                                 rate / 1e9, peer > 0 ? absl::StrFormat("%.2f ×", rate / peer) : "",
                                 target > 0 ? absl::StrFormat("≥ %g ×", target) : "",
                                 target == 0             ? ""
                                 : rate >= target * peer ? "yes"
                                                         : "**no**");
    return rate;
  }

  void ElementWise(double copy) const {
    const auto row = [&](std::string_view what, double bytes, const auto& make) {
      Row(what, bytes, TimeKernel(make), copy, 0.85);
    };
    row("Scale", 8, [&](size_t i) {
      return kernels::SumTask{
          .first = At(0, i), .out = At(1, i), .first_weight = 0.5, .count = kChunk};
    });
    row("Sum", 12, [&](size_t i) {
      return kernels::SumTask{At(0, i), At(1, i), At(2, i), nullptr, 0.5, 0.5, kChunk};
    });
    row("Finiteness", 4, [&](size_t i) {
      return kernels::SumTask{
          .first = At(0, i),
          .largest = reinterpret_cast<float*>(results_.get()) + i * kernels::SlicesIn(kChunk),
          .count = kChunk};
    });
    const auto step = [&](const kernels::OptimizerSettings& settings) {
      return [this, factors = kernels::StepFactors::Of(settings, 10)](size_t i) {
        return kernels::StepTask{At(0, i), At(1, i), At(3, i), At(4, i), nullptr, factors, kChunk};
      };
    };
    row("SGD with momentum", 20, step({.learning_rate = 0.1, .momentum = 0.9}));
    row("AdamW", 28,
        step(
            {kernels::OptimizerSettings::Kind::kAdamW, 1e-3, 1e-2, 0, 0, false, 0.9, 0.999, 1e-8}));
  }

  // Messages stay on the GPU here, so that the bus does not hide the kernels.
  void Codecs(double copy, double torch_seconds) const {
    for (const auto& [name, choice] :
         std::initializer_list<std::pair<const char*, compress::CodecChoice>>{
             {"bf16", {kernels::Codec::kBFloat16}},
             {"int8", {kernels::Codec::kInt8}},
             {"int4", {kernels::Codec::kInt4}},
             {"sign", {kernels::Codec::kSign}},
             {"top 1%", {kernels::Codec::kSparse, 0.01F}}}) {
      const double sent = choice.BytesPerElement(4);
      const double encode = TimeKernel([&](size_t i) {
        return kernels::EncodeTask{
            .values = At(0, i),
            .residual = residual_.Of(0, 0),
            .offset = i * kChunk,
            .scratch = Scratch(i),
            .out = Message(i),
            .result = Result(i),
            .first_spare = static_cast<uint32_t>(i * kChunk / kernels::kTile),
            .count = kChunk,
            .kept = static_cast<uint32_t>(choice.Kept(kChunk)),
            .codec = choice.codec};
      });
      CHECK(Result(0)->codec == choice.codec);
      const std::string what = absl::StrCat("Encode ", name, " with feedback");
      if (choice.codec != kernels::Codec::kSparse) {
        Row(what, 12 + sent, encode, copy, 0.85);
      } else if (torch_seconds > 0) {
        Row(what, 4, encode, Row("`torch.topk` of the magnitudes", 4, torch_seconds), 3);
      } else {
        Row(what + " (no PyTorch to compare with)", 4, encode);
      }
      const double decode = TimeKernel([&](size_t i) {
        return kernels::DecodeTask{
            Message(i) + Result(i)->offset, nullptr,     At(1, i), Result(i)->bytes, kChunk,
            kernels::ElementType::kFloat32, choice.codec};
      });
      Row(absl::StrCat("Decode ", name), 4 + sent, decode, copy,
          choice.codec != kernels::Codec::kSparse ? 0.85 : 0);
    }
  }

  void Staging() const {
    memory::BufferPool pool;
    const std::unique_ptr<gpu::Staging> staging =
        gpu::Staging::Create(device_, pool, pages_).value();
    // `offer` says whether it took the chunk. A network would take and give the pinned buffers.
    const auto time = [&](const std::function<bool(size_t)>& offer) {
      return Time([&] {
        for (size_t chunk = 0; chunk < chunks_ || staging->uploading() || staging->downloading();) {
          while (chunk < chunks_ && offer(chunk)) ++chunk;
          CHECK_OK(staging->Start(net::MonotonicNow()).status());
          CHECK_OK(staging->Finish(net::MonotonicNow()));
          staging->uploaded().Clear();
        }
      });
    };
    const double up = Row("Pinned copy to the host", 4,
                          Time([&] { CHECK_OK(stream_->Copy(At(0, 0), pinned_.get(), bytes_)); }));
    Row("Staging to the host", 4, time([&](size_t chunk) {
          net::Frame frame{.payload = {nullptr, At(0, chunk), kChunkBytes}};
          return staging->Upload(frame, std::nullopt, net::MonotonicNow());
        }),
        up, 0.9);
    const compress::CodecChoice top{kernels::Codec::kSparse, 0.01F};
    Row("Top 1% with feedback, staged as a worker does it", 4, time([&](size_t chunk) {
          net::Frame frame{.payload = {nullptr, At(0, chunk), kChunkBytes}};
          const kernels::EncodeTask task{.residual = residual_.Of(0, 0),
                                         .offset = chunk * kChunk,
                                         .count = kChunk,
                                         .kept = static_cast<uint32_t>(top.Kept(kChunk)),
                                         .codec = top.codec};
          return staging->Upload(frame, gpu::Staging::Encoding{task}, net::MonotonicNow());
        }));
    const double down =
        Row("Pinned copy to the GPU", 4,
            Time([&] { CHECK_OK(stream_->Copy(pinned_.get(), At(1, 0), bytes_)); }));
    Row("Staging to the GPU", 4, time([&](size_t chunk) {
          memory::Payload place = staging->PlaceFor({}, kChunkBytes);
          if (place.empty()) return false;
          staging->Download(std::move(place), {.count = kChunk},
                            {nullptr, At(1, chunk), kChunkBytes});
          return true;
        }),
        down, 0.9);
  }

  gpu::Device& device_;
  const std::shared_ptr<gpu::Stream> stream_;
  const size_t chunks_;
  const size_t bytes_;
  const uint32_t pages_;
  const gpu::PagedArrays residual_;
  std::array<gpu::Memory, 5> arrays_;
  gpu::Memory scratch_;
  gpu::Memory messages_;
  gpu::Memory pinned_;
  gpu::Memory tasks_;
  gpu::Memory results_;
};

}  // namespace
}  // namespace banyan::lab

int main(int argc, char** argv) try {
  uint32_t mi_values = 256;
  double torch_seconds = 0;
  if (argc > 3 || (argc > 1 && (!absl::SimpleAtoi(argv[1], &mi_values) || mi_values == 0)) ||
      (argc > 2 && !absl::SimpleAtod(argv[2], &torch_seconds))) {
    std::cerr << "usage: " << argv[0] << " [MI_VALUES [TORCH_TOPK_SECONDS]]\n";
    return 2;
  }
  banyan::lab::Benchmark(*banyan::gpu::Device::Open(0).value(), mi_values * banyan::kMiB)
      .Run(torch_seconds);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
