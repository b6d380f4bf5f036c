// Groups through the public API, on threads, over real sockets.
#include "banyan/group.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "base/random.h"
#include "kernels/sum.h"
#include "tests/worker/inner_cluster.h"

namespace banyan::testing {
namespace {

// Runs `body` at each rank, and returns what they return.
template <typename Body>
auto AtEachRank(int ranks, const char* transport, Body body) {
  const InnerCluster cluster;
  std::vector<std::invoke_result_t<Body, Group&>> results(ranks);
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&, rank] {
      Options options = InnerCluster::OptionsFor(rank, ranks);
      options.transport = transport;
      Result<Group> world = Group::Join(options);
      if (!world.ok()) throw std::runtime_error(world.status().message());
      results[rank] = body(*world);
    });
  }
  threads.clear();
  return results;
}

void Await(const Handle& handle) {
  if (const Status status = handle.Wait(); !status.ok()) throw std::runtime_error(status.message());
}

std::vector<float> Noise(size_t count, uint64_t seed) {
  std::vector<float> values(count);
  for (size_t index = 0; index < count; ++index)
    values[index] = SignedUnit(RandomBits(seed, index));
  return values;
}

TEST_CASE("Calls that share memory take effect in their order, without a wait between them") {
  const size_t count = GENERATE(6, 600'000);
  const char* const transport = GENERATE("auto", "tcp");
  const auto results = AtEachRank(3, transport, [&](Group& world) {
    std::vector<int64_t> values(count);
    std::iota(values.begin(), values.end(), int64_t{1} << 54);
    const Buffer own(values.data() + world.rank() * count / 3, count / 3 * sizeof(int64_t));
    std::ignore = world.AllReduce(values, DataType::kInt64, Reduction::kSum);
    std::ignore = world.ReduceScatter(values, own, DataType::kInt64, Reduction::kSum);
    std::ignore = world.AllGather({own.data, own.bytes}, values, DataType::kInt64);
    Await(world.Broadcast(values, DataType::kInt64, 2));
    return values;
  });
  std::vector<int64_t> due(count);
  for (size_t index = 0; index < count; ++index)
    due[index] = 9 * ((int64_t{1} << 54) + static_cast<int64_t>(index));
  for (const std::vector<int64_t>& values : results) CHECK((values == due));
}

TEST_CASE("A subgroup numbers its ranks in the order given") {
  const auto results = AtEachRank(3, "auto", [](Group& world) {
    std::vector<int32_t> all(3);
    if (world.rank() == 1) return all;
    Result<Group> pair = world.Subgroup({2, 0});
    const std::vector<int32_t> own(1 + pair->rank(), 10 + world.rank());
    Await(pair->AllGather(own, all, DataType::kInt32, {1, 2}));
    return all;
  });
  CHECK(results[0] == std::vector{12, 10, 10});
  CHECK(results[2] == results[0]);
}

TEST_CASE("A mean of float16 does not overflow where its sum would") {
  const size_t count = GENERATE(4, 100'000);
  const auto results = AtEachRank(4, "auto", [&](Group& world) {
    const std::vector<float> large(count, 60'000);
    std::vector<uint16_t> halves(count);
    kernels::Narrow(large.data(), kernels::ElementType::kFloat16, halves.data(), count);
    const std::vector<uint16_t> before = halves;
    Await(world.AllReduce(halves, DataType::kFloat16, Reduction::kMean));
    return halves == before ? 1 : 0;
  });
  CHECK(results == std::vector{1, 1, 1, 1});
}

TEST_CASE(
    "Under compression, all ranks get the same bits, close to the mean, with its infinities") {
  using Case = std::pair<const char*, float>;
  const auto [compression, tolerance] =
      GENERATE(Case{"lossless", 1e-6}, Case{"fp16", 2e-3}, Case{"bf16", 2e-2}, Case{"int8", 4e-2},
               Case{"int4", 0.6});
  CAPTURE(compression);
  constexpr size_t kCount = 300'001;
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const auto results = AtEachRank(3, "tcp", [&](Group& world) {
    Result<Group> group = world.Subgroup({0, 1, 2}, {.compression = compression});
    std::vector<float> values = Noise(kCount, world.rank());
    if (world.rank() == 1) values[7] = kInfinity;
    Await(group->AllReduce(values, DataType::kFloat32, Reduction::kMean));
    return values;
  });
  CHECK((results[1] == results[0] && results[2] == results[0]));
  CHECK(results[0][7] == kInfinity);
  const std::array inputs = {Noise(kCount, 0), Noise(kCount, 1), Noise(kCount, 2)};
  float worst = 0;
  double bias = 0;
  for (size_t index = 8; index < kCount; ++index) {
    const float error =
        results[0][index] - (inputs[0][index] + inputs[1][index] + inputs[2][index]) / 3;
    worst = std::max(worst, std::abs(error));
    bias += error / kCount;
  }
  CHECK(worst < tolerance);
  CHECK(worst > tolerance / 100);
  CHECK(std::abs(bias) < tolerance / 100);
}

TEST_CASE("A group refuses a bad call by its cause, and goes on") {
  const auto results = AtEachRank(2, "auto", [](Group& world) {
    std::vector<float> three(3);
    std::vector<float> four(4);
    const Buffer shifted(four.data() + 1, 2 * sizeof(float));
    constexpr DataType kType = DataType::kFloat32;
    std::string errors;
    for (const Status& status :
         {world.AllReduce(three, kType, Reduction::kXor).Wait(),
          world.AllReduce(three, DataType::kFloat64, Reduction::kSum).Wait(),
          world.Broadcast(three, kType, 2).Wait(), world.AllGather(four, three, kType).Wait(),
          world.AllGather(three, four, kType).Wait(),
          world.AllGather(three, four, kType, {3, UINT64_MAX}).Wait(),
          world.ReduceScatter(four, shifted, kType, Reduction::kSum).Wait(),
          world.Subgroup({0, 1, 0}).status(), world.Subgroup({1 - world.rank()}).status(),
          world.Subgroup({0, 1}, {.compression = "topk:0.1"}).status()}) {
      errors += status.code() == Status::Code::kInvalidArgument ? status.message() + "\n" : "no\n";
    }
    Await(world.Barrier());
    return errors;
  });
  CHECK(
      results[0] ==
      "an all-reduce: float32 has no bitwise xor\n"
      "an all-reduce: a buffer's size and address must be multiples of 8 for float64\n"
      "a broadcast: the root 2 is none of the 2 ranks\n"
      "an all-gather: 3 elements cannot be divided evenly among 2 ranks\n"
      "an all-gather: the input has 3 elements, and this rank's part has 2\n"
      "an all-gather: the counts do not add up to the 4 elements in all\n"
      "a reduce-scatter: the input and the output may overlap only in this rank's own part\n"
      "a group cannot have a rank twice\n"
      "rank 0 is not among the group's ranks\n"
      "compression 'topk:0.1' needs error feedback, which a group lacks; it takes none, lossless, "
      "fp16, bf16, int8 and int4\n");
}

}  // namespace
}  // namespace banyan::testing
