// The opening of a stream: first as a stranger sends it, and then as if the scheduler had signed
// it.

#include "net/wire/round_terms.h"
#include "proto/plan.pb.h"
#include "tests/fuzz/relay_node.h"

namespace banyan::fuzz {

namespace {

const net::ClusterKey& Key() {
  static const net::ClusterKey key("token");
  return key;
}

}  // namespace

std::vector<std::string> Seeds() {
  const net::TreePart part = RelayPart();
  return {net::SignTree(std::array{part, part, part}, net::ClusterKey("another token"))};
}

bool Feed(std::string_view input) {
  Require(!net::ReadOpening(input, Key()).ok());
  proto::Opening opening;
  if (!opening.ParseFromString(input)) return false;
  for (proto::SignedPart& part : *opening.mutable_parts())
    part.set_signature(Key().Sign(net::ClusterKey::Use::kPlan, part.part()));
  const absl::StatusOr<net::OpenedTree> opened =
      net::ReadOpening(opening.SerializeAsString(), Key());
  if (!opened.ok()) return false;
  Require(opened->child_openings.size() == opened->part.children.size());
  if (opened->part.parent_label.empty()) return true;
  RelayNode node(opened->part);
  const net::RoundTerms terms{.share = 1, .chunks = model::ChunkSizes::Fixed(256)};
  return node.Receive(net::kParentPort,
                      {{.type = net::FrameType::kStart}, {}, node.pool.Copy(terms.Encode())})
             .ok() &&
         node.Receive(net::kParentPort,
                      {{.type = net::FrameType::kDown}, {}, node.pool.Copy("four")})
             .ok();
}

}  // namespace banyan::fuzz
