// Tensors of the emulated GPU over real queue pairs.
#include <catch2/generators/catch_generators.hpp>

#include "tests/gpu/support.h"
#include "tests/support/ranks.h"

namespace banyan::testing {
namespace {

TEST_CASE("A card moves dense chunks of a GPU itself where it can register them and needs no sum") {
  REQUIRE(dlopen("tests/gpu/emulator/libcuda.so.1", RTLD_NOW) != nullptr);
  constexpr int64_t kElements = 1 << 18;
  constexpr uint64_t kBytes = 4 * kElements;
  // The planner gives some trees a worker that forwards for the other. It stages its own chunks of
  // those trees, up and down.
  const auto [registers, routing, least, most] = GENERATE(
      table<bool, std::string, uint64_t, uint64_t>({{true, "unicast", 0, 0},
                                                    {false, "unicast", 4 * kBytes, 4 * kBytes},
                                                    {true, "path-aware", 1, 2 * kBytes}}));
  CAPTURE(registers, routing);
  registers ? setenv("EMULATED_GPU_VISIBLE", "1", 1) : unsetenv("EMULATED_GPU_VISIBLE");
  const auto filled = [](float value) {
    const std::vector<float> values(kElements, value);
    return std::string(reinterpret_cast<const char*>(values.data()), kBytes);
  };
  const std::array<GpuBytes, 2> tensors = {{{Gpu(0), filled(1)}, {Gpu(1), filled(4)}}};
  Daemons daemons({"--peer-timeout=60"});
  daemons.StartShard("ps0");

  const uint64_t before = Emulator().bus_bytes;
  const Options options{.routing = routing, .transport = "rdma", .chunk_size = "128KiB"};
  CheckAllOk(RunRanks(daemons, 2, options, [&](Worker& worker) -> Status {
    RETURN_UNLESS_OK(worker.Declare({{.name = "w", .shape = {kElements}, .gpu = worker.rank()}}));
    worker.AllReduce("w", {tensors[worker.rank()].data(), kBytes});
    return worker.EndRound().Wait();
  }));
  const uint64_t staged = Emulator().bus_bytes - before;
  CHECK(staged >= least);
  CHECK(staged <= most);
  for (const GpuBytes& tensor : tensors) CHECK((tensor.Read() == filled(2.5)));
}

TEST_CASE("A range of a GPU has another identity once any page of it has been mapped anew") {
  REQUIRE(dlopen("tests/gpu/emulator/libcuda.so.1", RTLD_NOW) != nullptr);
  constexpr size_t kBytes = 6 << 20;
  const gpu::Memory memory = Gpu(0).Allocate(kBytes).value();
  const uint64_t before = Gpu(0).IdentifyPages(memory.get(), kBytes).value();
  for (const size_t offset : {size_t{0}, kBytes / 2, kBytes - 1}) {
    Emulator().remapped_page = reinterpret_cast<uintptr_t>(memory.get() + offset);
    CHECK(Gpu(0).IdentifyPages(memory.get(), kBytes).value() != before);
  }
  Emulator().remapped_page = 0;
  CHECK(Gpu(0).IdentifyPages(memory.get(), kBytes).value() == before);
}

}  // namespace
}  // namespace banyan::testing
