// These tests run whole jobs on GPU tensors, through the public API and the command line.
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <future>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "kernels/sum.h"
#include "tests/gpu/support.h"
#include "tests/support/ranks.h"

namespace banyan::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr int64_t kElements = 100'003;

std::string Random(kernels::ElementType type, size_t count, uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<float> values(count);
  for (float& value : values)
    value = random() % 3 == 0 ? 0 : std::normal_distribution<float>()(random);
  std::string bytes(count * kernels::ElementSize(type), 0);
  kernels::Narrow(values.data(), type, bytes.data(), count);
  return bytes;
}

// A caller's array, on a GPU or with none on the host.
class Array {
 public:
  Array(gpu::Device* device, std::string content) : host_(std::move(content)) {
    if (device != nullptr) gpu_.emplace(*device, host_);
  }

  Buffer buffer() { return {gpu_ ? static_cast<void*>(gpu_->data()) : host_.data(), host_.size()}; }
  ConstBuffer source() { return {buffer().data, host_.size()}; }
  std::string Read() const { return gpu_ ? gpu_->Read() : host_; }

 private:
  std::string host_;
  std::optional<GpuBytes> gpu_;
};

// Makes every kind of call, and gives all that the worker received.
Status Train(Worker& worker, gpu::Device* device, kernels::ElementType type,
             std::string& received) {
  const auto make = [&](size_t count, uint32_t seed) {
    return Array(device, Random(type, count, 100 * seed + worker.rank()));
  };
  const std::optional<int> gpu =
      device != nullptr ? std::optional(device->ordinal()) : std::nullopt;
  const auto tensor = [&](const char* name, int64_t count, std::optional<Buffer> initial = {}) {
    return Tensor{.name = name,
                  .shape = {count},
                  .initial = initial,
                  .type = static_cast<DataType>(type),
                  .priority = count < 100 ? 1 : 0,
                  .gpu = gpu};
  };
  Array weights = make(kElements, 0);
  Array bias = make(7, 0);
  RETURN_UNLESS_OK(worker.Declare({tensor("w", kElements, weights.buffer()),
                                   tensor("b", 7, bias.buffer()), tensor("mean", 30'001)},
                                  {AdamW{0.01}}));
  for (uint32_t round = 1; round <= 6; ++round) {
    Array gradient = make(kElements, round);
    Array bias_gradient = make(7, round);
    Array mean = make(30'001, round);
    if (round == 6) RETURN_UNLESS_OK(worker.MakeRoundExact());
    if (round == 4) {
      worker.Broadcast("w", gradient.buffer(), 1);
    } else if (round == 3) {
      if (worker.rank() == 0) worker.Store("w", gradient.source());
      worker.Pull("w", weights.buffer());
    } else {
      // The result comes before its Pull in round 2, and nobody wants it in round 1.
      const Handle pushed = worker.Push("w", gradient.source());
      if (round == 2) RETURN_UNLESS_OK(pushed.Wait());
      if (round != 1) worker.Pull("w", weights.buffer());
    }
    worker.Pull("b", bias.buffer());
    worker.Push("b", bias_gradient.source());
    worker.AllReduce("mean", mean.buffer());
    RETURN_UNLESS_OK(worker.EndRound().Wait());
    received += weights.Read() + bias.Read() + mean.Read() + gradient.Read();
  }
  return {};
}

TEST_CASE("A job gives the same bits whether its workers and shards use GPUs or not", "[job]") {
  gpu::Device& first = Gpu();
  gpu::Device* last = gpu::Device::Open(*gpu::Device::Count() - 1).value();
  const auto [compression, feedback, type] =
      GENERATE(table<std::string, std::string, kernels::ElementType>(
          {{"none", "residual", kernels::ElementType::kFloat32},
           {"none", "residual", kernels::ElementType::kBFloat16},
           {"lossless", "residual", kernels::ElementType::kFloat16},
           {"bf16", "residual", kernels::ElementType::kFloat32},
           {"int4", "residual", kernels::ElementType::kBFloat16},
           {"int8", "ef21", kernels::ElementType::kFloat32},
           {"topk:0.05", "residual", kernels::ElementType::kFloat32},
           {"topk:0.05", "ef21-momentum", kernels::ElementType::kFloat16}}));
  CAPTURE(compression, feedback, type);
  const Options options{.shards = 2,
                        .compression = compression,
                        .feedback = feedback,
                        .deterministic = true,
                        .chunk_size = "96KiB"};
  const auto run = [&](std::vector<gpu::Device*> devices, const std::string& shard_device) {
    Daemons daemons;
    for (const char* node : {"ps0", "ps1"}) daemons.StartShard(node, {"--device", shard_device});
    std::vector<std::string> received(3);
    CheckAllOk(RunRanks(daemons, 3, options, [&](Worker& worker) {
      return Train(worker, devices[worker.rank()], type, received[worker.rank()]);
    }));
    return received;
  };
  const std::vector<std::string> on_host = run({nullptr, nullptr, nullptr}, "cpu");
  CHECK((run({&first, last, nullptr}, "cuda") == on_host));
}

TEST_CASE("The benchmark verifies every element on GPUs") {
  Gpu();
  const auto [job, bench] = GENERATE(table<Arguments, Arguments>(
      {{{}, {"--op=allreduce", "--size=40MiB"}},
       {{"--transport=tcp"}, {"--op=pull", "--size=3MiB", "--buckets=900", "--dtype=float16"}},
       {{"--shards=2"}, {"--op=step", "--size=8MiB", "--buckets=3", "--dtype=bfloat16"}},
       {{"--compression=adaptive", "--step-time=0.002"},
        {"--op=step", "--size=2MiB", "--buckets=3", "--rounds=6"}}}));
  Process run(Banyan(Arguments{"run", "-n3"} + job + Arguments{"--"}) +
                  Banyan(Arguments{"worker", "bench"} + bench),
              {{"BANYAN_DEVICE", "cuda"}, {"BANYAN_ROUNDS", "2"}});
  const int status = run.Wait();
  INFO(run.err());
  CHECK(status == 0);
  CHECK_THAT(run.out(),
             ContainsSubstring("every element verified") || ContainsSubstring("all workers agree"));
}

// Holds a stream up, as a long kernel would, and not for ever: streams may share a hardware queue.
class Blockage {
 public:
  explicit Blockage(const gpu::Stream& stream) {
    const auto wait = [](void* future) {
      std::unique_ptr<std::future<void>>(static_cast<std::future<void>*>(future))
          ->wait_for(std::chrono::seconds(20));
    };
    auto* launch = FromDriver<int(void*, void (*)(void*), void*)>("cuLaunchHostFunc");
    Must(stream.device().Call("block", [&] {
      return launch(stream.handle(), wait, new std::future(lifted_.get_future()));
    }));
  }

 private:
  std::promise<void> lifted_;  // Its end lifts it.
};

TEST_CASE("A call waits for its stream's earlier work, and holds up neither caller nor stream") {
  gpu::Device& device = Gpu();
  const std::string late = Random(kernels::ElementType::kFloat32, kElements, 1);
  const GpuBytes computed(device, late);
  const GpuBytes tensor(device, std::string(late.size(), 0));
  const std::shared_ptr<gpu::Stream> stream = gpu::Stream::Create(device).value();
  Daemons daemons;
  daemons.StartShard("ps0");
  CheckAllOk(RunRanks(daemons, 1, {}, [&](Worker& worker) -> Status {
    RETURN_UNLESS_OK(worker.Declare({{.name = "w", .shape = {kElements}, .gpu = 0}}));
    std::optional<Blockage> backward(*stream);
    Must(stream->Copy(computed.data(), tensor.data(), late.size()));
    worker.Store("w", {tensor.data(), late.size(), stream->handle()});
    const Handle stored = worker.EndRound();
    RETURN_UNLESS_OK(Expect(!Eventually([&] { return stored.Done(); }, absl::Milliseconds(200)),
                            "the call waits"));
    backward.reset();
    RETURN_UNLESS_OK(stored.Wait());

    // Work that comes after a call neither waits for it, nor holds it up.
    tensor.Write(std::string(late.size(), 0));
    worker.Pull("w", {tensor.data(), late.size(), stream->handle()});
    const std::unique_ptr<gpu::Event> passed = stream->Record().value();
    RETURN_UNLESS_OK(Expect(Eventually([&] { return *passed->Reached(); }), "the stream goes on"));
    const Blockage next_step(*stream);
    return worker.EndRound().Wait();
  }));
  CHECK((tensor.Read() == late));
}

TEST_CASE("A stream that never gets to a call ends the job at its timeout") {
  gpu::Device& device = Gpu();
  const GpuBytes tensor(device, std::string(400, 0));
  const std::shared_ptr<gpu::Stream> stream = gpu::Stream::Create(device).value();
  Daemons daemons;
  daemons.StartShard("ps0");
  REQUIRE(Eventually([&] { return absl::StrContains(daemons.last().err(), "serving"); }));
  std::optional<Blockage> stuck;
  const std::vector<Status> statuses =
      RunRanks(daemons, 1, {.timeout_seconds = 3}, [&](Worker& worker) -> Status {
        RETURN_UNLESS_OK(worker.Declare({{.name = "w", .shape = {100}, .gpu = 0}}));
        stuck.emplace(*stream);
        return worker.AllReduce("w", {tensor.data(), 400, stream->handle()}).Wait();
      });
  stuck.reset();
  CHECK(statuses[0].code() == Status::Code::kTimeout);
  CHECK_THAT(statuses[0].message(), ContainsSubstring("CUDA stream"));
}

TEST_CASE(
    "A pointer or stream of the wrong device is refused by the tensor's name, and the job goes "
    "on") {
  gpu::Device& device = Gpu();
  gpu::Device* other = gpu::Device::Open(1).value_or(nullptr);
  const GpuBytes right(device, std::string(400, 0));
  std::vector<float> host(100);
  Daemons daemons;
  daemons.StartShard("ps0");
  std::vector<std::pair<Status, std::string>> refusals;
  CheckAllOk(RunRanks(daemons, 1, {}, [&](Worker& worker) -> Status {
    refusals.emplace_back(worker.Declare({{.name = "w", .shape = {100}, .gpu = 99}}),
                          "tensor 'w': there is no GPU 99");
    RETURN_UNLESS_OK(worker.Declare({{.name = "w", .shape = {100}, .gpu = 0}, {"h", {100}}}));
    const auto refused = [&](const char* name, Buffer buffer, const std::string& why) {
      refusals.emplace_back(worker.AllReduce(name, buffer).Wait(), why);
    };
    refused("w", host, "tensor 'w' was declared on GPU 0, but the buffer is in host memory");
    refused("h", {right.data(), 400},
            "tensor 'h' was declared in host memory, but the buffer is on GPU 0");
    refused("h", {host.data(), 400, gpu::Stream::Create(device).value()->handle()},
            "tensor 'h' was given a stream");
    if (other != nullptr) {
      refused("w", {GpuBytes(*other, std::string(400, 0)).data(), 400},
              "tensor 'w' was declared on GPU 0, but the buffer is on GPU 1");
      refused("w", {right.data(), 400, gpu::Stream::Create(*other).value()->handle()},
              "tensor 'w': the stream is not one of GPU 0");
    }
    RETURN_UNLESS_OK(worker.AllReduce("w", {right.data(), 400}).Wait());
    return Expect(worker.EndRound().Wait().code() == Status::Code::kInvalidArgument,
                  "the round tells of the refusals");
  }));
  for (const auto& [status, why] : refusals) {
    CHECK(status.code() == Status::Code::kInvalidArgument);
    CHECK_THAT(status.message(), ContainsSubstring(why));
  }
}

TEST_CASE("One worker uses tensors on two GPUs and on the host") {
  const std::array<gpu::Device*, 3> devices = {&Gpu(0), &Gpu(1), nullptr};
  Daemons daemons;
  daemons.StartShard("ps0");
  CheckAllOk(RunRanks(daemons, 2, {.compression = "lossless"}, [&](Worker& worker) -> Status {
    std::vector<Array> arrays;
    std::vector<Tensor> tensors;
    arrays.reserve(devices.size());
    for (uint32_t index = 0; index < devices.size(); ++index) {
      gpu::Device* device = devices[(index + worker.rank()) % devices.size()];
      arrays.emplace_back(
          device, Random(kernels::ElementType::kFloat32, kElements, index + 9 * worker.rank()));
      tensors.push_back({std::to_string(index), {kElements}, arrays.back().buffer()});
      if (device != nullptr) tensors.back().gpu = device->ordinal();
    }
    RETURN_UNLESS_OK(worker.Declare(tensors));
    for (uint32_t index = 0; index < devices.size(); ++index) {
      RETURN_UNLESS_OK(
          Expect(arrays[index].Read() == Random(kernels::ElementType::kFloat32, kElements, index),
                 "rank 0's values have come"));
    }
    return {};
  }));
}

// One worker all-reduces with top 1%. `prepare` runs after the declaration.
Status CompressedRound(
    const std::function<void()>& prepare, const std::function<void()>& after_call = [] {}) {
  const GpuBytes tensor(Gpu(), Random(kernels::ElementType::kFloat32, 10 * kElements, 1));
  Daemons daemons;
  daemons.StartShard("ps0");
  return RunRanks(daemons, 1, {.compression = "topk:0.01"}, [&](Worker& worker) -> Status {
    RETURN_UNLESS_OK(worker.Declare({{.name = "w", .shape = {10 * kElements}, .gpu = 0}}));
    prepare();
    const Handle call = worker.AllReduce("w", {tensor.data(), tensor.size()});
    after_call();
    static_cast<void>(worker.EndRound());
    return call.Wait();
  })[0];
}

TEST_CASE("Only compressed bytes cross the bus") {
  emulator::Machine& machine = Emulator();
  uint64_t before = 0;
  CHECK(CompressedRound([&] { before = machine.bus_bytes; }).ok());
  // 1% goes up and at most 2% comes down, at about 3.3 bytes an entry.
  CHECK(machine.bus_bytes - before > 10 * kElements / 100 * 2 * 3);
  CHECK(machine.bus_bytes - before < 10 * kElements / 100 * 3 * 4);
}

TEST_CASE("Device memory is taken at the declaration, which names the tensor where there is none") {
  emulator::Machine& machine = Emulator();
  const size_t all = machine.capacity;
  const absl::Cleanup restore = [&] { machine.capacity = all; };
  CHECK(CompressedRound([&] { machine.capacity = 0; }).ok());
  machine.capacity = machine.UsedOn(0) + 10 * kElements * sizeof(float) + (1 << 16);
  const Status status = CompressedRound([] {});
  CHECK_THAT(status.message(),
             ContainsSubstring("tensor 'w'") && ContainsSubstring("out of memory"));
}

TEST_CASE("A graph's capture does not disturb a round, and a call within it is refused") {
  emulator::Machine& machine = Emulator();
  const std::shared_ptr<gpu::Stream> stream = gpu::Stream::Create(Gpu()).value();
  const absl::Cleanup restore = [&] { machine.captured = nullptr; };
  CHECK(CompressedRound([&] { machine.captured = stream->handle(); }).ok());
  CHECK(absl::IsInvalidArgument(Gpu().Record(stream->handle()).status()));
}

TEST_CASE("A fault on the GPU fails the job with CUDA's reason") {
  emulator::Machine& machine = Emulator();
  const absl::Cleanup restore = [&] { machine.faulted = false; };
  const Status status = CompressedRound([] {}, [&] { machine.faulted = true; });
  CHECK_THAT(status.message(), ContainsSubstring("illegal memory access"));
}

}  // namespace
}  // namespace banyan::testing
