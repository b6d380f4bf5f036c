// The opening of a stream: first as a stranger sends it, and then as if the scheduler had signed
// it.

#include "net/wire/round_terms.h"
#include "proto/plan.pb.h"
#include "tests/fuzz/relay_node.h"

namespace banyan::fuzz {

namespace {

const ClusterKey& Key() {
  static const ClusterKey key("token");
  return key;
}

}  // namespace

std::vector<std::string> Seeds() {
  const TreePart part = RelayPart();
  return {SignTree(std::array{part, part, part}, ClusterKey("another token"))};
}

bool Feed(std::string_view input) {
  Require(!ReadOpening(input, Key()).ok());
  proto::Opening opening;
  if (!opening.ParseFromString(input)) return false;
  for (proto::SignedPart& part : *opening.mutable_parts())
    part.set_signature(Key().Sign(ClusterKey::Use::kPlan, part.part()));
  const absl::StatusOr<OpenedTree> opened = ReadOpening(opening.SerializeAsString(), Key());
  if (!opened.ok()) return false;
  Require(opened->child_openings.size() == opened->part.children.size());
  if (opened->part.parent_label.empty()) return true;
  RelayNode node(opened->part);
  const RoundTerms terms{.share = 1, .chunks = ChunkSizes::Fixed(256)};
  return node.Receive(kParentPort,
                      {{.type = FrameType::kStart}, {}, node.pool.Copy(terms.Encode())})
             .ok() &&
         node.Receive(kParentPort, {{.type = FrameType::kDown}, {}, node.pool.Copy("four")}).ok();
}

}  // namespace banyan::fuzz
