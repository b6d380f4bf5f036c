// A checkpoint that one thread writes while another steps.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstring>
#include <latch>

#include "cli/background_thread.h"
#include "server/checkpoint/convert.h"
#include "server/checkpoint/writer.h"
#include "tests/support/process.h"

namespace banyan::server {
namespace {

constexpr int64_t kElements = 500'001;

BlockStore::Options Options() {
  return {{{{.name = "w", .shape = {kElements}},
            {.name = "h", .type = kernels::ElementType::kBFloat16, .shape = {kElements}}},
           {{.kind = kernels::OptimizerSettings::Kind::kAdam,
             .learning_rate = 0.5,
             .beta1 = 0.9,
             .beta2 = 0.99,
             .epsilon = 1e-8}}},
          {1}};
}

// It goes from the last element to the first, so that it meets the writer on its way.
void StepAll(BlockStore& store, uint64_t round) {
  const std::vector<float> gradient(30'000, static_cast<float>(round + 1));
  for (uint32_t index = store.blocks().size(); index-- > 0;) {
    const model::Block& block = store.blocks()[index];
    for (uint64_t end = block.count; end > 0;) {
      const auto count = static_cast<uint32_t>(std::min<uint64_t>(end, gradient.size()));
      const model::Chunk chunk{block.tensor, index, 0, count, block.offset + (end -= count)};
      REQUIRE(store.Step(chunk, round, store.model().optimizers[0], gradient.data()).ok());
    }
  }
}

std::vector<uint64_t> Digest(BlockStore& store) {
  std::vector<uint64_t> digest;
  for (const BlockState& state : store.States(1)) {
    digest.push_back(state.steps);
    for (const std::span<std::byte> array : state.arrays)
      digest.push_back(Checksum({reinterpret_cast<const char*>(array.data()), array.size()}));
  }
  return digest;
}

TEST_CASE("Steps go on while a checkpoint is written, and it holds none of them") {
  // A disk that takes nothing until the steps are over must not hold them up.
  const bool stuck_disk = GENERATE(false, true);
  BlockStore store(Options());
  StepAll(store, 0);
  const std::vector<uint64_t> before = Digest(store);

  const Draft draft{testing::ScratchPath("checkpoints"), 1};
  const ShardPart part{0, store.model().tensors, {store.blocks().begin(), store.blocks().end()}};
  absl::StatusOr<uint32_t> checksum;
  std::latch stepped(1);
  net::EventLoop loop;
  cli::BackgroundThread disk(loop);
  disk.Run(
      [&, snapshot = store.TakeSnapshot(1)] {
        if (stuck_disk) stepped.wait();
        checksum = WritePart(draft, part, *snapshot);
      },
      [&] { loop.Stop(); });
  for (uint64_t round = 1; round < 4; ++round) StepAll(store, round);
  stepped.count_down();
  loop.Run([](absl::Time) { return absl::InfiniteFuture(); });

  REQUIRE(checksum.ok());
  Manifest manifest = Manifest::Of(store.model());
  manifest.rounds = 1;
  manifest.index_checksums = {*checksum};
  REQUIRE(CommitDraft(draft, manifest, 1).ok());
  absl::StatusOr<CheckpointReader> reader = CheckpointReader::Open(draft.folder / FolderName(1));
  REQUIRE(reader.ok());
  BlockStore restored(Options());
  REQUIRE(RestoreStore(*reader, restored).ok());
  CHECK(Digest(restored) == before);
  CHECK(Digest(store) != before);
}

}  // namespace
}  // namespace banyan::server
