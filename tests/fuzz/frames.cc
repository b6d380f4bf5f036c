// A byte stream from a relay's neighbours. A frame's `stream` says which of them sends it.

#include <cstring>

#include "net/transport/frame_reader.h"
#include "net/wire/round_report.h"
#include "net/wire/round_terms.h"
#include "tests/fuzz/relay_node.h"

namespace banyan::fuzz {

namespace {

struct Sink final : net::FrameReader::Sink {
  absl::Status Expect(const net::FrameHeader& header) override {
    return header.payload_bytes > 64 * kKiB ? absl::OutOfRangeError("") : absl::OkStatus();
  }
  memory::Payload Place(const net::FrameHeader& header) override {
    return node.pool.Take(header.payload_bytes);
  }
  absl::Status Take(net::Frame frame) override {
    const net::Port port = frame.header.stream % 3;
    return node.Receive(port, std::move(frame));
  }

  RelayNode node{RelayPart()};
};

std::string Bytes(net::FrameHeader header, const net::IndexSet& ranks = {},
                  const std::string& payload = "") {
  header.rank_runs = ranks.runs().size();
  header.payload_bytes = payload.size();
  return std::string(reinterpret_cast<const char*>(&header), sizeof header) +
         std::string(ranks.Encoded()) + payload;
}

}  // namespace

std::vector<std::string> Seeds() {
  using enum net::FrameType;
  const std::string terms =
      net::RoundTerms{
          .optimizers = {{.learning_rate = 1}}, .share = 1, .chunks = model::ChunkSizes::Fixed(256)}
          .Encode();
  const std::string values(16, '\x3f');
  std::string round =
      Bytes({.type = kBegin, .stream = 1}, {}, terms) + Bytes({.type = kStart}, {}, terms);
  for (const uint32_t stream : {1, 2}) {
    const net::IndexSet ranks = RelayPart().children[stream - 1].ranks;
    round +=
        Bytes({.type = kUp, .stream = stream, .reduction = net::Reduction::kMean}, ranks, values) +
        Bytes({.type = kEnd, .stream = stream}, ranks);
  }
  round += Bytes({.type = kDown}, {}, values) + Bytes({.type = kFinish});
  for (const uint32_t stream : {1, 2}) {
    round += Bytes({.type = kDone, .stream = stream, .round = 1}, {},
                   std::string(net::RoundReport().Encoded())) +
             Bytes({.type = kBarrier, .stream = stream, .value = 1});
  }
  return {round + Bytes({.type = kResume, .value = 1})};
}

bool Feed(std::string_view input) {
  Sink sink;
  net::FrameReader reader;
  while (!input.empty()) {
    size_t read = 0;
    // The input comes in reads of several sizes.
    std::string_view some = input.substr(0, 1 + input.size() % 97);
    for (const std::span<std::byte> space : reader.Space()) {
      const size_t bytes =
          some.substr(read).copy(reinterpret_cast<char*>(space.data()), space.size());
      read += bytes;
    }
    Require(read > 0);
    input.remove_prefix(read);
    if (!reader.Commit(read, sink).ok()) return false;
  }
  return true;
}

}  // namespace banyan::fuzz
