// The pipeline between a GPU and the network.
#include "gpu/staging.h"

#include <random>

#include "net/io/event_loop.h"
#include "tests/gpu/support.h"
#include "tests/support/process.h"

namespace banyan::testing {
namespace {

struct Pipeline {
  explicit Pipeline(size_t bytes) : content(bytes, 0) {
    std::minstd_rand random(1);
    for (size_t index = 0; index < bytes; index += 61) content[index] = static_cast<char>(random());
    source.emplace(device, content);
    target.emplace(device, std::string(bytes, 0));
  }

  // Offers chunks until one is refused, and lets the GPU's work move on.
  void Turn(size_t chunk, absl::Time now) {
    for (; offered < content.size(); offered += chunk) {
      net::Frame frame{{.value = static_cast<uint32_t>(offered)},
                       {},
                       {nullptr, source->data() + offered, chunk}};
      if (!staging->Upload(frame, std::nullopt, now)) break;
    }
    Must(staging->Finish(now));
    Must(staging->Start(now).status());
    while (!staging->uploaded().empty()) held.push_back(staging->uploaded().Pop());
  }

  gpu::Device& device = Gpu();
  std::string content;
  std::optional<GpuBytes> source;
  std::optional<GpuBytes> target;
  memory::BufferPool pool;
  std::unique_ptr<gpu::Staging> staging = gpu::Staging::Create(device, pool).value();
  size_t offered = 0;
  std::vector<net::Frame> held;
};

TEST_CASE("Chunks wait while the network holds the pinned buffers, and then go round them") {
  constexpr size_t kChunk = 3 * kMiB;
  Pipeline pipeline(16 * kChunk);
  const absl::Time start = net::MonotonicNow();
  const auto settles_at = [&](size_t chunks, absl::Time now) {
    return Eventually([&] {
      pipeline.Turn(kChunk, now);
      return pipeline.held.size() == chunks && !pipeline.staging->uploading();
    });
  };
  REQUIRE(settles_at(gpu::PinnedRing::kBytes / kChunk, start));
  CHECK(pipeline.pool.bytes() == 0);
  // Only the oldest makes room.
  pipeline.held[1].payload = pipeline.pool.Copy(pipeline.held[1].payload.view());
  REQUIRE(settles_at(10, start));
  pipeline.held[0].payload = pipeline.pool.Copy(pipeline.held[0].payload.view());
  REQUIRE(settles_at(12, start));
  REQUIRE(settles_at(16, start + absl::Seconds(1)));

  size_t offset = 0;
  for (net::Frame& frame : pipeline.held) {
    REQUIRE(frame.header.value == std::exchange(offset, offset + kChunk));
    memory::Payload place = pipeline.staging->PlaceFor({}, kChunk);
    if (!place.empty())
      std::ranges::copy(frame.payload.view(), reinterpret_cast<char*>(place.data()));
    pipeline.staging->Download(place.empty() ? frame.payload : place, {.count = kChunk / 4},
                               {nullptr, pipeline.target->data() + frame.header.value, kChunk});
  }
  REQUIRE(Eventually([&] {
    pipeline.Turn(kChunk, net::MonotonicNow());
    return !pipeline.staging->downloading();
  }));
  CHECK((pipeline.target->Read() == pipeline.content));
}

TEST_CASE("A dense chunk with a NaN reaches its target, and not the estimate") {
  Pipeline pipeline(64);
  const GpuBytes estimate(pipeline.device, std::string(64, 0));
  for (const char fill : {'\x11', '\xff'}) {
    pipeline.staging->Download(pipeline.pool.Copy(std::string(64, fill)),
                               {.estimate = estimate.data(), .count = 16},
                               {nullptr, pipeline.target->data(), 64});
    REQUIRE(Eventually([&] {
      pipeline.Turn(64, net::MonotonicNow());
      return !pipeline.staging->downloading();
    }));
    CHECK(pipeline.target->Read() == std::string(64, fill));
    CHECK(estimate.Read() == std::string(64, '\x11'));
  }
}

TEST_CASE("Small chunks share launches") {
  emulator::Machine& machine = Emulator();
  Pipeline pipeline(2000 * 44);
  const uint64_t before = machine.launches;
  REQUIRE(Eventually([&] {
    pipeline.Turn(44, net::MonotonicNow());
    return pipeline.held.size() == 2000;
  }));
  CHECK(machine.launches - before == 8);
  std::string joined;
  for (const net::Frame& frame : pipeline.held) joined += frame.payload.view();
  CHECK((joined == pipeline.content));
}

}  // namespace
}  // namespace banyan::testing
