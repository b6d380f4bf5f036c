// A reduce-scatter and an all-gather, by a client that the engine knows nothing of. Every rank is
// the root of one tree, and has a rank in the trees of all others. No scheduler or shard takes
// part.

#include <catch2/catch_test_macros.hpp>
#include <cstring>

#include <catch2/generators/catch_generators.hpp>
#include "base/random.h"
#include "net/wire/round_terms.h"
#include "tests/sim/cluster.h"

namespace banyan::sim {
namespace {

constexpr net::TransferId kCollective{JobId{1}, static_cast<net::Purpose>(200)};
constexpr uint32_t kCollectiveRanks = 5;
constexpr uint32_t kSliceChunks = 12;
constexpr uint32_t kChunkFloats = 64;
constexpr uint32_t kSliceFloats = kSliceChunks * kChunkFloats;

float Reduced(net::Reduction reduction, float a, float b) {
  if (reduction == net::Reduction::kSum) return a + b;
  if (reduction == net::Reduction::kProduct) return a * b;
  return reduction == net::Reduction::kMin ? std::min(a, b) : std::max(a, b);
}

// They are small, so that every order of reducing them gives the same bits.
float ValueOf(Rank rank, size_t index) {
  return static_cast<float>(RandomBits(rank, index) % 19) - 9;
}

// It replaces its values with their reduction over all ranks. Each rank reduces one slice, and then
// sends that to the others.
class CollectiveRank final : public net::Member, net::TransferClient {
 public:
  CollectiveRank(net::MemberContext context, Rank rank, net::Reduction reduction)
      : net::Member(std::move(context)),
        net::TransferClient(engine(), kCollective.purpose),
        rank_(rank),
        reduction_(reduction) {
    for (size_t index = 0; index < values.size(); ++index) values[index] = ValueOf(rank, index);
  }

  void Begin(const std::string& opening) {
    REQUIRE(engine().OpenRoot(opening).ok());
    const net::RoundTerms terms{.share = 1,
                                .chunks = model::ChunkSizes::Fixed(kChunkFloats * sizeof(float))};
    engine().Submit({kCollective, 0, rank_},
                    {{.type = net::FrameType::kStart}, {}, engine().pool().Copy(terms.Encode())});
  }
  void Stop() override {}

  std::vector<float> values = std::vector<float>(kCollectiveRanks * kSliceFloats);
  uint32_t finished_chunks = 0;
  uint32_t parts_at_root = 0;

 private:
  void OnMessage(const proto::SchedulerMessage& /*message*/, absl::Time /*now*/) override {}
  bool waits_out_scheduler() const override { return true; }
  std::optional<net::Closure> OnTreeOpened(const net::TreePart& /*part*/) override {
    return std::nullopt;
  }
  void OnTreeClosed(const net::TreeKey& /*tree*/, const net::Closure& /*closure*/) override {}

  absl::Status OnTreeFrame(const net::TreeKey& tree, net::Frame frame) override {
    if (frame.header.type == net::FrameType::kStart && tree.root != rank_) {
      for (uint32_t chunk = 0; chunk < kSliceChunks; ++chunk) {
        Submit(tree, {.type = net::FrameType::kUp, .value = chunk, .reduction = reduction_},
               net::IndexSet::Of(rank_));
      }
    } else if (frame.header.type == net::FrameType::kUp) {
      Reduce(tree, frame);
    } else if (frame.header.type == net::FrameType::kDown) {
      std::memcpy(Chunk(tree, frame.header), frame.payload.data(), frame.payload.size());
      ++finished_chunks;
    }
    return absl::OkStatus();
  }

  void Reduce(const net::TreeKey& tree, const net::Frame& part) {
    ++parts_at_root;
    float* const own = Chunk(tree, part.header);
    std::transform(own, own + kChunkFloats, reinterpret_cast<const float*>(part.payload.data()),
                   own, std::bind_front(Reduced, reduction_));
    contributors_[part.header.value] += part.ranks.size();
    if (contributors_[part.header.value] < kCollectiveRanks - 1) return;
    ++finished_chunks;
    Submit(tree, {.type = net::FrameType::kDown, .value = part.header.value}, {});
  }

  float* Chunk(const net::TreeKey& tree, const net::FrameHeader& header) {
    return &values.at(tree.root * kSliceFloats + header.value * kChunkFloats);
  }

  void Submit(const net::TreeKey& tree, const net::FrameHeader& header,
              const net::IndexSet& ranks) {
    const std::string_view bytes(reinterpret_cast<const char*>(Chunk(tree, header)),
                                 kChunkFloats * sizeof(float));
    engine().Submit(tree, {header, ranks, engine().pool().Copy(bytes)});
  }

  const Rank rank_;
  const net::Reduction reduction_;
  std::array<uint32_t, kSliceChunks> contributors_{};
};

// The root has two children, each of which forwards for one more rank. A process's address in the
// simulator is its number.
std::string SignCollectiveTree(Rank root, const std::vector<Process*>& processes) {
  std::vector<net::TreePart> parts(kCollectiveRanks);
  for (uint32_t place = kCollectiveRanks; place-- > 0;) {
    const Rank rank = (root + place) % kCollectiveRanks;
    net::TreePart& part = parts[place];
    part.key = {kCollective, 0, root};
    part.member = MemberId{processes[rank]->identity()};
    part.label = absl::StrCat("rank ", rank);
    part.rate = Rate::Gbps(1);
    part.window_bytes = net::kChunksPerWindow * kChunkFloats * sizeof(float);
    part.patience = part.dial_timeout = absl::Seconds(1);
    if (place == 0) break;
    part.rank = rank;
    part.parent_label = "its parent";
    net::TreePart::Child child{{absl::StrCat(rank, ":1")}, part.label, net::IndexSet::Of(rank)};
    for (const net::TreePart::Child& below : part.children) {
      child.ranks.Add(below.ranks);
      ++child.parts;
    }
    std::vector<net::TreePart::Child>& siblings = parts[place % 2 == 0 ? place - 1 : 0].children;
    siblings.insert(siblings.begin(), child);
  }
  return net::SignTree(parts, net::ClusterKey("simulated token"));
}

TEST_CASE("A new client moves a reduce-scatter and an all-gather through the engine") {
  using enum net::Reduction;
  const net::Reduction reduction = GENERATE(kSum, kMin, kMax, kProduct);
  for (uint64_t seed = 0; seed < 20; ++seed) {
    CAPTURE(seed, reduction);
    Cluster cluster(seed, "");
    std::vector<Process*> processes;
    processes.reserve(kCollectiveRanks);
    std::vector<CollectiveRank*> ranks;
    for (Rank rank = 0; rank < kCollectiveRanks; ++rank) {
      processes.push_back(&cluster.Add("host", [&](net::MemberContext context) {
        auto member = std::make_unique<CollectiveRank>(std::move(context), rank, reduction);
        ranks.push_back(member.get());
        return member;
      }));
    }
    for (Rank rank = 0; rank < kCollectiveRanks; ++rank)
      processes[rank]->Run([&] { ranks[rank]->Begin(SignCollectiveTree(rank, processes)); });
    const auto is_done = [](const CollectiveRank* rank) {
      return rank->finished_chunks == kCollectiveRanks * kSliceChunks;
    };
    REQUIRE(cluster.timeline.RunUntil([&] { return std::ranges::all_of(ranks, is_done); },
                                      absl::Seconds(1)));

    std::vector<float> due(kCollectiveRanks * kSliceFloats);
    for (size_t index = 0; index < due.size(); ++index) {
      due[index] = ValueOf(0, index);
      for (Rank rank = 1; rank < kCollectiveRanks; ++rank)
        due[index] = Reduced(reduction, due[index], ValueOf(rank, index));
    }
    for (const CollectiveRank* rank : ranks) {
      CHECK(rank->values == due);
      // The nodes have reduced all four copies of each chunk before the root's client sees any.
      CHECK(rank->parts_at_root == kSliceChunks);
    }
  }
}

}  // namespace
}  // namespace banyan::sim
