#include "model/model.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <numeric>
#include <random>

#include "model/chunk_schedule.h"
#include "model/layout.h"

namespace banyan::model {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;

std::string Refusal(const Model& model) { return std::string(Validate(model).message()); }

TEST_CASE("A declaration past a limit is refused with the tensor or group at fault") {
  CHECK_THAT(Refusal({{{.name = "w", .shape = {3, -1}}}}),
             ContainsSubstring("'w': it has a negative"));
  CHECK_THAT(Refusal({{{.name = "w", .shape = {1L << 40, 1L << 40}}}}),
             ContainsSubstring("limit of 4 TiB"));
  CHECK_THAT(Refusal({{{.name = ""}}}), ContainsSubstring("a name must have"));
  CHECK_THAT(Refusal({{{.name = "w", .group = 1}}, {{}}}), ContainsSubstring("in group 1"));
  CHECK_THAT(Refusal({{{.name = "w", .priority = 4}}}), ContainsSubstring("between 0 and 3"));
  CHECK_THAT(Refusal({std::vector<TensorSpec>(kMaxTensors + 1)}),
             ContainsSubstring("limit of 100000"));
  CHECK_THAT(Refusal({{}, {{}, {.learning_rate = NAN}}}),
             ContainsSubstring("group 1: the learning rate"));
  CHECK_THAT(Refusal({{}, {{.beta2 = 1}}}), ContainsSubstring("a beta"));
  CHECK(Validate({{{.name = "empty", .shape = {0, 1L << 50}}, {.name = "scalar"}}}).ok());
}

TEST_CASE("Declarations differ in their number of tensors and in their optimizers too") {
  const Model one{{{.name = "a"}}, {{.learning_rate = 0.1}}};
  Model other = one;
  CHECK(CompareDeclarations("rank 0", one, "rank 3", other).ok());
  other.optimizers[0].momentum = 0.9;
  CHECK_THAT(std::string(CompareDeclarations("rank 0", one, "rank 3", other).message()),
             ContainsSubstring("rank 3 declares SGD(learning rate 0.1, momentum 0.9"));
  other.tensors.push_back({.name = "b"});
  CHECK_THAT(std::string(CompareDeclarations("rank 0", one, "rank 3", other).message()),
             ContainsSubstring("rank 0 declares nothing, but rank 3 declares 'b'"));
}

TEST_CASE("A group gains or loses a momentum only with access to the shards' state") {
  Model model{{}, {{}, {.momentum = 0.9}}};
  CHECK_THAT(std::string(ValidateChange(model, 0, {.momentum = 0.9}).message()),
             ContainsSubstring("cannot gain or lose a momentum"));
  CHECK(!ValidateChange(model, 1, {}).ok());
  CHECK(ValidateChange(model, 1, {.momentum = 0.5}).ok());
  model.state_access = true;
  CHECK(ValidateChange(model, 0, {.momentum = 0.9}).ok());
  CHECK(ValidateChange(model, 1, {}).ok());
}

Model RandomModel(std::mt19937& random) {
  Model model;
  for (uint32_t count = random() % 60; count > 0; --count) {
    model.tensors.push_back(
        {.type = static_cast<kernels::ElementType>(random() % kernels::kElementTypes),
         .shape = {static_cast<int64_t>(random() % (1U << random() % 21))}});
  }
  return model;
}

std::vector<double> RandomShares(std::mt19937& random) {
  std::vector<double> shares(1 + random() % 6);
  for (double& share : shares) share = static_cast<double>(random() % 4);
  shares[random() % shares.size()] += 1;
  const double total = std::reduce(shares.begin(), shares.end());
  for (double& share : shares) share /= total;
  return shares;
}

TEST_CASE("Chunks cover every element once, and shards get their shares") {
  for (uint32_t seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const Model model = RandomModel(random);
    const std::vector<double> shares = RandomShares(random);
    const std::vector<Block> blocks = LayOutBlocks(model, shares);
    const auto edge = static_cast<uint32_t>(4096 + random() % 100'000);
    const ChunkSchedule schedule(model, blocks, {edge, edge << random() % 4, 1U << random() % 4});

    std::vector<double> bytes(shares.size());
    for (uint32_t tensor = 0; tensor < model.tensors.size(); ++tensor) {
      uint64_t covered = 0;
      for (const ChunkId id : schedule.ChunksOf(tensor)) {
        const Chunk& chunk = schedule[id];
        const Block& block = blocks[chunk.block];
        const size_t size = chunk.count * kernels::ElementSize(model.tensors[tensor].type);
        REQUIRE((chunk.tensor == tensor && chunk.offset == covered && size > 0 &&
                 size <= schedule.sizes().max_bytes));
        covered += chunk.count;
        REQUIRE((chunk.shard == block.shard && chunk.offset >= block.offset &&
                 covered <= block.offset + block.count));
        bytes[chunk.shard] += static_cast<double>(size);
      }
      REQUIRE(covered == model.tensors[tensor].elements());
    }
    for (size_t shard = 0; shard < shares.size(); ++shard) {
      CHECK_THAT(bytes[shard], WithinAbs(shares[shard] * static_cast<double>(model.bytes()),
                                         shares[shard] == 0 ? 0 : 192 * kKiB));
    }
  }
}

TEST_CASE("One huge tensor spreads evenly, and tiny neighbours stay together") {
  const std::vector<double> thirds(3, 1.0 / 3);
  const std::vector<Block> spread = LayOutBlocks({{{.shape = {3L << 30}}}}, thirds);
  REQUIRE(spread.size() == 3);
  for (const Block& block : spread)
    CHECK_THAT(static_cast<double>(block.count), WithinAbs(1 << 30, 32));

  const std::vector<Block> packed =
      LayOutBlocks({std::vector<TensorSpec>(10'000, {.shape = {16}})}, thirds);
  int changes = 0;
  for (size_t i = 1; i < packed.size(); ++i)
    changes += packed[i].shard != packed[i - 1].shard ? 1 : 0;
  CHECK(changes == 9);
}

TEST_CASE("Chunks double from both ends of each shard's bytes toward the middle") {
  const Model model{{{.shape = {2 * 16 * 1024}}}};
  const ChunkSchedule schedule(model, LayOutBlocks(model, std::vector{0.5, 0.5}),
                               {.edge_bytes = 1024, .max_bytes = 8192, .ramp = 2});
  for (uint32_t shard = 0; shard < 2; ++shard) {
    std::vector<uint32_t> kibibytes;
    for (const ChunkId id : schedule.ChunksOf(0)) {
      if (schedule[id].shard == shard) kibibytes.push_back(schedule[id].count / 256);
    }
    CHECK(kibibytes == std::vector<uint32_t>{1, 1, 2, 2, 4, 4, 8, 8, 8, 8, 4, 4, 4, 2, 2, 1, 1});
  }
}

TEST_CASE("Any stretch of chunks is striped in proportion to the trees' rates") {
  const Model model{{{.shape = {1024 * 600}}}};
  ChunkSchedule schedule(model, LayOutBlocks(model, std::vector{1.0}), ChunkSizes::Fixed(4096));
  schedule.DealToTrees(
      std::vector<std::vector<Rate>>{{Rate::Gbps(10), Rate::Gbps(20), Rate::Gbps(30)}});
  for (ChunkId first = 0; first < schedule.size(); first += 6) {
    std::array<int, 3> counts{};
    for (ChunkId id = first; id < first + 6; ++id) ++counts[schedule.TreeOf(id)];
    REQUIRE(counts == std::array{1, 2, 3});
  }
}

}  // namespace
}  // namespace banyan::model
