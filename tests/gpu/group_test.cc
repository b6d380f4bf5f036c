// Groups' collectives on GPU memory.
#include "banyan/group.h"

#include <catch2/generators/catch_generators.hpp>
#include <future>
#include <latch>

#include "tests/gpu/support.h"
#include "tests/support/ranks.h"

namespace banyan::testing {
namespace {

std::string Floats(size_t count, float value) {
  const std::vector<float> values(count, value);
  return {reinterpret_cast<const char*>(values.data()), count * sizeof(float)};
}

// Only rank 0 is given a GPU's stream, since two that waited for each other could share a queue.
std::vector<Status> RunPair(const std::function<Status(Group&)>& on_gpu,
                            const std::function<Status(Group&)>& on_host) {
  const Daemons daemons;
  const auto run = [&](int rank) {
    Result<Group> world = Group::Join(
        {.scheduler = daemons.address(), .rank = rank, .workers = 2, .timeout_seconds = 60});
    return world.ok() ? (rank == 0 ? on_gpu : on_host)(*world) : world.status();
  };
  std::future<Status> other = std::async(std::launch::async, run, 1);
  return {run(0), other.get()};
}

// It reads the bytes as the stream's next work would find them.
std::string ReadOn(const gpu::Stream& stream, const GpuBytes& bytes) {
  const GpuBytes copy(stream.device(), std::string(bytes.size(), 0));
  Must(stream.Copy(bytes.data(), copy.data(), bytes.size()));
  Must(stream.device().Call("wait",
                            [&] { return gpu::driver().cuStreamSynchronize(stream.handle()); }));
  return copy.Read();
}

TEST_CASE("A stream waits for a group's calls on a GPU, and their caller does not") {
  gpu::Device& device = Gpu();
  const size_t count = GENERATE(2, 200'000);
  const auto stream = gpu::Stream::Create(device).value();
  constexpr DataType kType = DataType::kFloat32;
  std::latch queued(1);
  CheckAllOk(RunPair(
      [&](Group& world) {
        const GpuBytes ones(device, Floats(count, 1));
        const GpuBytes values(device, Floats(count, 100));
        const GpuBytes all(device, Floats(2 * count, 0));
        const Buffer own(values.data(), values.size(), stream->handle());
        Must(stream->Copy(ones.data(), values.data(), values.size()));
        std::ignore = world.AllReduce(own, kType, Reduction::kSum);
        const Handle gathered = world.AllGather({own.data, own.bytes},
                                                {all.data(), all.size(), stream->handle()}, kType);
        const Status ordered = gathered.Precede(stream->handle());
        queued.count_down();
        RETURN_UNLESS_OK(ordered);
        const std::string seen = ReadOn(*stream, all);
        RETURN_UNLESS_OK(gathered.Wait());
        return Expect(seen == Floats(count, 3) + Floats(count, 7), "the stream finds the result");
      },
      [&](Group& world) {
        queued.wait();
        std::vector<float> values(count, 2);
        const std::vector<float> sevens(count, 7);
        std::vector<float> all(2 * count);
        RETURN_UNLESS_OK(world.AllReduce(values, kType, Reduction::kSum).Wait());
        RETURN_UNLESS_OK(world.AllGather(sevens, all, kType).Wait());
        return Expect(values.back() == 3 && all.front() == 3, "the GPU's values come");
      }));
}

TEST_CASE("A stream that waits for a call which fails goes on, and finds NaNs") {
  gpu::Device& device = Gpu();
  const auto stream = gpu::Stream::Create(device).value();
  std::latch queued(1);
  CheckAllOk(RunPair(
      [&](Group& world) {
        const GpuBytes values(device, Floats(4, 1));
        const Handle sum = world.AllReduce({values.data(), values.size(), stream->handle()},
                                           DataType::kFloat32, Reduction::kSum);
        const Status ordered = sum.Precede(stream->handle());
        queued.count_down();
        RETURN_UNLESS_OK(ordered);
        const std::string seen = ReadOn(*stream, values);
        RETURN_UNLESS_OK(
            Expect(seen == std::string(16, '\xff') && !sum.Wait().ok(), "it fails with NaNs"));
        const Handle next = world.AllReduce({values.data(), values.size(), stream->handle()},
                                            DataType::kFloat32, Reduction::kSum);
        return Expect(next.Done() && !next.Precede(stream->handle()).ok(), "the next call fails");
      },
      [&](Group& world) {
        queued.wait();
        return Expect(!world.Barrier().Wait().ok(), "the barrier fails");
      }));
}

}  // namespace
}  // namespace banyan::testing
