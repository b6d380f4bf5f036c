#include "net/tree/switchboard.h"

#include <algorithm>
#include <optional>

#include "base/status.h"
#include "net/tree/switchboard_tree.h"

namespace banyan {

void Switchboard::Counters::CountSent(const Frame& frame) {
  sent_bytes += frame.wire_bytes();
  if (frame.carries_tensor()) sent_tensor_bytes += frame.payload.size();
}

void Switchboard::Counters::CountReceived(const Frame& frame) {
  received_bytes += frame.wire_bytes();
  if (frame.carries_tensor()) received_tensor_bytes += frame.payload.size();
}

Switchboard::Switchboard(Transport& transport, BufferPool& pool, ClusterKey key, TreeHome& home,
                         CastMeans means)
    : transport_(transport), pool_(pool), key_(std::move(key)), home_(home), means_(means) {
  transport_.Observe(*this);
}

Switchboard::~Switchboard() = default;

absl::Status Switchboard::OpenRoot(std::string_view opening) { return Open(opening, nullptr); }

absl::Status Switchboard::Open(std::string_view opening, const StreamKey* parent) {
  BANYAN_ASSIGN_OR_RETURN(OpenedTree opened, ReadOpening(opening, key_));
  const TreeKey key = opened.part.key;
  if (opened.part.member != member_ || opened.part.parent_label.empty() != (parent == nullptr)) {
    return absl::UnavailableError(
        absl::StrCat("another process answers at the address of ", opened.part.label));
  }
  if (by_key_.contains(key)) return ProtocolError("a tree was opened twice");
  // A job's newest epoch replaces the others, whichever comes first.
  for (const auto& [age, other] : trees_) {
    if (other->part.key.job != key.job) continue;
    if (other->part.key.epoch < key.epoch) Close(*other, absl::OkStatus());
    if (other->part.key.epoch > key.epoch) {
      if (parent != nullptr) SendClose(*parent, absl::OkStatus());
      return absl::OkStatus();
    }
  }

  auto owned = std::make_unique<Tree>(*this, trees_opened_++, std::move(opened.part));
  Tree& tree = *owned;
  trees_.emplace(tree.age, std::move(owned));
  by_key_.emplace(key, &tree);
  const auto attach = [&](const StreamKey& stream) {
    streams_[stream] = {&tree, tree.streams.size()};
    connections_.AddStream(stream.first);
    tree.streams.emplace_back(stream);
  };
  if (parent != nullptr) {
    attach(*parent);
  } else {
    tree.streams.emplace_back();
  }
  if (absl::Status refusal = home_.OnTreeOpened(tree.part); !refusal.ok()) {
    tree.streams.resize(1 + tree.part.children.size());
    Close(tree, WithContext(refusal, tree.part.label));
    return absl::OkStatus();
  }
  for (size_t child = 0; child < tree.part.children.size(); ++child) {
    const StreamKey stream{connections_.To(tree.part.children[child], tree.part.dial_timeout),
                           streams_opened_++};
    attach(stream);
    Send(stream, {{.type = FrameType::kOpen}, {}, pool_.Copy(opened.child_openings[child])});
  }
  tree.OpenCasts();
  return absl::OkStatus();
}

void Switchboard::Submit(const TreeKey& tree, Frame frame) {
  const auto found = by_key_.find(tree);
  if (found == by_key_.end()) return;
  found->second->node.Submit(std::move(frame));
  Wake(*found->second);
}

bool Switchboard::SendsDirectly(const TreeKey& tree, const Payload& memory) {
  const auto found = by_key_.find(tree);
  return found != by_key_.end() && IsDirect(*found->second, memory, false);
}

// A node with children sums and forwards, for which it needs the bytes on the host.
bool Switchboard::IsDirect(const Tree& tree, const Payload& memory, bool receiving) {
  const std::optional<StreamKey>& parent = tree.streams[kParentPort];
  return tree.part.children.empty() && parent &&
         transport_.Reaches(parent->first, memory, receiving);
}

void Switchboard::CloseJob(JobId job, const absl::Status& cause) {
  for (const auto& [age, tree] : trees_) {
    if (tree->part.key.job == job) Close(*tree, cause);
  }
}

void Switchboard::CloseAll(const absl::Status& cause) {
  for (const auto& [age, tree] : trees_) Close(*tree, cause);
}

void Switchboard::Abandon(JobId job) {
  for (const auto& [age, tree] : trees_) {
    if (tree->part.key.job != job) continue;
    Close(*tree, absl::OkStatus());
    for (const std::optional<StreamKey>& stream : tree->streams) {
      if (stream) connections_.Abort(stream->first);
    }
  }
  connections_.AbortIdle();
}

uint64_t Switchboard::SentDown(const TreeKey& tree, uint32_t lane) const {
  const auto found = by_key_.find(tree);
  return found == by_key_.end() ? 0 : found->second->node.SentDown(lane);
}

size_t Switchboard::Backlog(const TreeKey& tree, uint32_t lane) const {
  const auto found = by_key_.find(tree);
  return found == by_key_.end() ? 0 : found->second->node.Backlog(lane);
}

Payload Switchboard::Place(ConnectionId connection, const FrameHeader& header) {
  if (header.type == FrameType::kDown && !IsRequest(header.op)) {
    const auto stream = streams_.find(StreamKey{connection, header.stream});
    if (stream != streams_.end() && !stream->second.tree->closing) {
      const auto direct = [&](const Payload& memory) {
        return IsDirect(*stream->second.tree, memory, true);
      };
      if (Payload place = home_.PlaceChunk(header, direct); !place.empty()) return place;
    }
  }
  return pool_.Take(header.payload_bytes);
}

void Switchboard::OnFrame(ConnectionId connection, Frame frame) {
  connections_.OnHeard(connection, frame);
  if (frame.header.type == FrameType::kBeat) return;
  counters_.CountReceived(frame);

  const StreamKey stream{connection, frame.header.stream};
  const auto found = streams_.find(stream);
  if (found == streams_.end()) {
    // Anything but an opening was under way when its stream closed.
    if (frame.header.type != FrameType::kOpen) return;
    if (absl::Status refusal = Open(frame.payload.view(), &stream); !refusal.ok()) {
      SendClose(stream, refusal);
    }
    return;
  }
  const auto [tree, port] = found->second;
  if (tree->closing) return;
  if (frame.header.type == FrameType::kClose) {
    return Close(*tree, {static_cast<absl::StatusCode>(frame.header.value), frame.payload.view()});
  }
  if (absl::Status status = tree->Receive(port, std::move(frame)); !status.ok()) {
    return Close(*tree, tree->AtHop(port, status));
  }
  Wake(*tree);
}

void Switchboard::OnBroken(ConnectionId connection, const absl::Status& cause) {
  BreakHops(connection, cause, !connections_.HasAnswered(connection));
  connections_.Forget(connection);
}

void Switchboard::BreakHops(ConnectionId connection, const absl::Status& cause, bool dead) {
  for (const auto& [age, tree] : trees_) {
    const TreePart& part = tree->part;
    for (Port port = 0; port < tree->streams.size() && !tree->closing; ++port) {
      const std::optional<StreamKey>& stream = tree->streams[port];
      if (!stream || stream->first != connection) continue;
      const absl::Status named = tree->AtHop(port, cause);
      if (dead && port == kParentPort) {
        home_.OnHopDead(part.key, part.parent_label, part.label, named);
      } else if (dead) {
        home_.OnHopDead(part.key, part.label, part.children[port - 1].label, named);
      }
      Close(*tree, named);
    }
  }
}

absl::Time Switchboard::Poll(absl::Time now) {
  for (const ConnectionId silent : connections_.Watch(now)) {
    BreakHops(silent,
              absl::UnavailableError("silent for " +
                                     absl::FormatDuration(connections_.longest_silence())),
              true);
    connections_.Abort(silent);
  }
  // A home may answer one tree's frame on another, so go round until none has been woken.
  do {
    woken_ = false;
    for (size_t index = 0; index < busy_.size(); ++index) {  // NOLINT: `busy_` grows in the loop.
      Tree& tree = *busy_[index];
      if (tree.closing || tree.wake_at > now) continue;
      tree.wake_at = absl::InfiniteFuture();
      const absl::StatusOr<absl::Time> wake = tree.Pump(now);
      if (wake.ok()) {
        tree.wake_at = std::min(tree.wake_at, *wake);
      } else {
        Close(tree, WithContext(wake.status(), tree.part.label));
      }
    }
    std::vector<Tree*> closed;
    std::erase_if(busy_, [&](Tree* tree) {
      if (tree->closing) closed.push_back(tree);
      tree->busy = tree->closing || tree->wake_at != absl::InfiniteFuture();
      return tree->closing || !tree->busy;
    });
    for (Tree* tree : closed) Remove(*tree);
  } while (woken_);

  // The trees share one budget, so they take turns at being the first to draw on it.
  if (budget().spent() && !busy_.empty()) std::ranges::rotate(busy_, busy_.begin() + 1);
  if (trees_.empty()) pool_.Trim();
  absl::Time wake = connections_.next_watch();
  for (const Tree* tree : busy_) wake = std::min(wake, tree->wake_at);
  return wake;
}

void Switchboard::Send(const StreamKey& stream, Frame frame) {
  frame.header.stream = stream.second;
  counters_.CountSent(frame);
  connections_.Send(stream.first, std::move(frame));
}

void Switchboard::SendClose(const StreamKey& stream, const absl::Status& cause) {
  Send(stream, {{.type = FrameType::kClose, .value = static_cast<uint32_t>(cause.code())},
                {},
                pool_.Copy(cause.message())});
}

// Only marks the tree, because its node may be running further up the stack.
void Switchboard::Close(Tree& tree, absl::Status cause) {
  if (tree.closing) return;
  tree.closing = std::move(cause);
  Wake(tree);
}

void Switchboard::Wake(Tree& tree) {
  woken_ = true;
  tree.wake_at = absl::InfinitePast();
  if (!std::exchange(tree.busy, true)) busy_.push_back(&tree);
}

void Switchboard::Remove(Tree& tree) {
  const absl::Status cause = tree.closing.value_or(absl::OkStatus());
  for (const std::optional<StreamKey>& stream : tree.streams) {
    if (!stream) continue;
    streams_.erase(*stream);
    SendClose(*stream, cause);
    connections_.RemoveStream(stream->first);
  }
  const TreeKey key = tree.part.key;
  by_key_.erase(key);
  trees_.erase(uint64_t{tree.age});
  home_.OnTreeClosed(key, cause);
}

}  // namespace banyan
