#include "net/engine/engine.h"

#include <algorithm>
#include <optional>

#include "base/status.h"
#include "net/engine/engine_tree.h"
#include "net/engine/engines.h"

namespace banyan::net {
namespace {

// A BorrowedPayload stands for a payload on another engine's thread, with its own reference count.
class BorrowedPayload final : public memory::Storage {
 public:
  BorrowedPayload(memory::Payload lent, std::shared_ptr<TaskQueue> lender)
      : extent_(lent.extent()), lent_(std::move(lent)), lender_(std::move(lender)) {
    // A card keeps the registration of a caller's tensor by its address. It would register any
    // other memory for each loan, which costs more than a copy.
    if (extent_.owner != memory::Extent::Owner::kCaller) extent_ = {};
  }

 private:
  ~BorrowedPayload() = default;
  void OnUnused() override {
    lender_->Push([returned = std::move(lent_)] {});
    delete this;
  }
  bool disposable() const override { return false; }
  memory::Extent extent() override { return extent_; }

  memory::Extent extent_;
  memory::Payload lent_;
  const std::shared_ptr<TaskQueue> lender_;
};

}  // namespace

void Engine::Counters::CountSent(const Frame& frame) {
  sent_bytes += frame.wire_bytes();
  if (frame.carries_tensor()) sent_tensor_bytes += frame.payload.size();
}

void Engine::Counters::CountReceived(const Frame& frame) {
  received_bytes += frame.wire_bytes();
  if (frame.carries_tensor()) received_tensor_bytes += frame.payload.size();
}

Engine::Engine(Engines& all, size_t index, EngineContext context, ClusterKey key)
    : all_(all), index_(index), context_(std::move(context)), key_(std::move(key)) {
  transport_.Observe(*this);
}

Engine::~Engine() = default;

memory::Payload Engine::Lend(memory::Payload payload) const {
  if (payload.empty()) return {};
  const std::span bytes(payload.data(), payload.size());
  return {new BorrowedPayload(std::move(payload), tasks_), bytes.data(), bytes.size()};
}

Frame Engine::LendTo(const Engine& borrower, Frame frame) const {
  if (&borrower != this) frame.payload = Lend(std::move(frame.payload));
  return frame;
}

bool Engine::RunTasks() {
  return all_.size() > 1 && tasks_->Run([] { return true; });
}

void Engine::Report(absl::AnyInvocable<void(EngineObserver&)> report) const {
  all_.PostHome(*this, [this, report = std::move(report)]() mutable { report(all_.observer_); });
}

void Engine::Forget(const TransferClient& client) {
  for (const auto& [age, tree] : trees_) {
    if (tree->client == &client) tree->client = nullptr;
  }
}

absl::Status Engine::OpenRoot(std::string_view opening) { return Open(opening, nullptr); }

absl::Status Engine::Open(std::string_view opening, const StreamKey* parent) {
  BANYAN_ASSIGN_OR_RETURN(OpenedTree opened, ReadOpening(opening, key_));
  const TreeKey key = opened.part.key;
  if (opened.part.member != member_ || opened.part.is_root() != (parent == nullptr)) {
    return absl::UnavailableError(
        absl::StrCat("another process answers at the address of ", opened.part.label));
  }
  if (by_key_.contains(key)) return ProtocolError("a tree was opened twice");
  // A transfer's newest epoch replaces the others, whichever comes first.
  for (const auto& [age, other] : trees_) {
    if (other->part.key.transfer != key.transfer) continue;
    if (other->part.key.epoch < key.epoch) Close(*other, Closure::Done());
    if (other->part.key.epoch > key.epoch) {
      if (parent != nullptr) SendClose(*parent, Closure::Done());
      return absl::OkStatus();
    }
  }

  auto owned = std::make_unique<Tree>(*this, trees_opened_++, std::move(opened.part));
  Tree& tree = *owned;
  trees_.emplace(tree.age, std::move(owned));
  by_key_.emplace(key, &tree);
  if (parent != nullptr) {
    AddStream(tree, *parent);
  } else {
    tree.streams.emplace_back();
  }
  // A root is opened by its client, which is on the home engine's thread already.
  all_.PostHome(parent == nullptr ? all_.home() : *this,
                [this, age = tree.age, openings = std::move(opened.child_openings)] {
                  Admit(age, openings);
                });
  return absl::OkStatus();
}

void Engine::AddStream(Tree& tree, const StreamKey& stream) {
  const Port port = tree.streams.size();
  streams_[stream] = {&tree, port};
  connections_.AddStream(stream.first, port == kParentPort ? tree.part.parent_label
                                                           : tree.part.children[port - 1].label);
  tree.streams.emplace_back(stream);
}

void Engine::Admit(uint64_t age, const std::vector<std::string>& child_openings) {
  const Engines::Pause pause(all_);
  Tree& tree = *trees_.at(age);
  tree.admitted = true;
  if (tree.closing) Wake(tree);
  TransferClient* const client = all_.ClientFor(tree.part.key.transfer.purpose);
  const std::optional<Closure> refusal = client != nullptr
                                             ? client->OnTreeOpened(tree.part)
                                             : Closure::Broken("it does not expect that transfer");
  if (refusal) {
    tree.streams.resize(1 + tree.part.children.size());
    return Close(tree, {refusal->reason, absl::StrCat(tree.part.label, ": ", refusal->message)});
  }
  tree.client = client;
  for (size_t child = 0; child < tree.part.children.size(); ++child) {
    const StreamKey stream{connections_.To(tree.part.children[child], tree.part.dial_timeout),
                           streams_opened_++};
    AddStream(tree, stream);
    Send(stream, {{.type = FrameType::kOpen}, {}, pool_.Copy(child_openings[child])});
  }
  tree.OpenMulticasts();
  for (Frame& frame : std::exchange(tree.early, {})) Receive(tree, kParentPort, std::move(frame));
}

void Engine::Submit(const TreeKey& tree, Frame frame) {
  const auto found = by_key_.find(tree);
  if (found == by_key_.end()) return;
  found->second->node.Submit(std::move(frame));
  Wake(*found->second);
}

bool Engine::SendsDirectly(const TreeKey& tree, const memory::Payload& memory) {
  const auto found = by_key_.find(tree);
  return found != by_key_.end() && IsDirect(*found->second, memory);
}

// A node with children sums and forwards, for which it needs the bytes on the host.
bool Engine::IsDirect(const Tree& tree, const memory::Payload& memory) {
  const std::optional<StreamKey>& parent = tree.streams[kParentPort];
  return tree.part.children.empty() && parent && transport_.Reaches(parent->first, memory);
}

void Engine::Close(const TransferId& transfer, const Closure& closure) {
  for (const auto& [age, tree] : trees_) {
    if (tree->part.key.transfer == transfer) Close(*tree, closure);
  }
}

void Engine::CloseJob(JobId job, const Closure& closure) {
  for (const auto& [age, tree] : trees_) {
    if (tree->part.key.transfer.job == job) Close(*tree, closure);
  }
}

void Engine::CloseAll(const Closure& closure) {
  for (const auto& [age, tree] : trees_) Close(*tree, closure);
}

void Engine::Abandon(const TransferId& transfer) {
  AbandonIf([&](const TransferId& each) { return each == transfer; });
}

void Engine::AbandonAll(JobId job, Purpose purpose) {
  AbandonIf([&](const TransferId& each) { return each.job == job && each.purpose == purpose; });
}

void Engine::AbandonIf(absl::FunctionRef<bool(const TransferId&)> chosen) {
  for (const auto& [age, tree] : trees_) {
    if (!chosen(tree->part.key.transfer)) continue;
    Close(*tree, Closure::Done());
    for (const std::optional<StreamKey>& stream : tree->streams) {
      if (stream) connections_.Abort(stream->first);
    }
  }
  connections_.AbortIdle();
}

uint64_t Engine::SentDown(const TreeKey& tree, uint32_t lane) const {
  const auto found = by_key_.find(tree);
  return found == by_key_.end() ? 0 : found->second->node.SentDown(lane);
}

size_t Engine::Backlog(const TreeKey& tree, uint32_t lane) const {
  const auto found = by_key_.find(tree);
  return found == by_key_.end() ? 0 : found->second->node.Backlog(lane);
}

memory::Payload Engine::Place(ConnectionId connection, const FrameHeader& header) {
  if (header.type == FrameType::kDown || header.type == FrameType::kData) {
    const auto stream = streams_.find(StreamKey{connection, header.stream});
    const Tree* const tree = stream != streams_.end() ? stream->second.tree : nullptr;
    if (FrameSink* const sink = tree != nullptr && !tree->closing ? tree->sink() : nullptr) {
      const auto direct = [&](const memory::Payload& memory) { return IsDirect(*tree, memory); };
      memory::Payload place = header.type == FrameType::kDown
                                  ? sink->PlaceChunk(header, direct)
                                  : sink->PlaceData(tree->part.key, header);
      if (!place.empty()) return place;
    }
  }
  return pool_.Take(header.payload_bytes);
}

void Engine::OnFrame(ConnectionId connection, Frame frame) {
  if (frame.header.type == FrameType::kBurst || frame.header.type == FrameType::kBurstAck) {
    if (is_home()) all_.observer_.OnBurstFrame(connection, frame);
    return;
  }
  if (connections_.OnHeard(connection, frame) &&
      transport_.CarrierOf(connection).round_trip > 2 * kUsualRoundTrip)
    Report(&EngineObserver::OnHopFar);
  if (frame.header.type == FrameType::kBeat) return;
  counters_.CountReceived(frame);

  const StreamKey stream{connection, frame.header.stream};
  const auto found = streams_.find(stream);
  if (found == streams_.end()) {
    // Anything but an opening was under way when its stream closed.
    if (frame.header.type != FrameType::kOpen) return;
    if (absl::Status refusal = Open(frame.payload.view(), &stream); !refusal.ok()) {
      SendClose(stream, Closure::For(refusal));
    }
    return;
  }
  Receive(*found->second.tree, found->second.port, std::move(frame));
}

void Engine::Receive(Tree& tree, Port port, Frame frame) {
  if (tree.closing) return;
  if (frame.header.type == FrameType::kClose) {
    const uint32_t reason =
        std::min(frame.header.value, static_cast<uint32_t>(Closure::Reason::kFailed));
    return Close(tree, {static_cast<Closure::Reason>(reason), std::string(frame.payload.view())});
  }
  if (!tree.admitted) return tree.early.push_back(std::move(frame));
  if (absl::Status status = tree.Receive(port, std::move(frame)); !status.ok()) {
    return Close(tree, tree.AtHop(port, status));
  }
  Wake(tree);
}

void Engine::OnBroken(ConnectionId connection, const absl::Status& cause) {
  BreakHops(connection, cause, !connections_.HasAnswered(connection));
  connections_.Forget(connection);
}

void Engine::BreakHops(ConnectionId connection, const absl::Status& cause, bool dead) {
  for (const auto& [age, tree] : trees_) {
    const TreePart& part = tree->part;
    for (Port port = 0; port < tree->streams.size() && !tree->closing; ++port) {
      const std::optional<StreamKey>& stream = tree->streams[port];
      if (!stream || stream->first != connection) continue;
      const Closure named = tree->AtHop(port, cause);
      if (dead && named.reason == Closure::Reason::kBroken) {
        const bool above = port == kParentPort;
        Report([key = part.key, parent = above ? part.parent_label : part.label,
                child = above ? part.label : part.children[port - 1].label, why = named.message](
                   EngineObserver& observer) { observer.OnHopDead(key, parent, child, why); });
      }
      Close(*tree, named);
    }
  }
}

absl::Time Engine::Poll(absl::Time now) {
  // A task may stand for a chunk's work. A budget that runs out asks for the next turn.
  if (all_.size() > 1) tasks_->Run([this] { return !budget().spent(); });
  if (std::exchange(defers_, false)) {
    for (const auto& [age, tree] : trees_) Wake(*tree);
  }
  for (const ConnectionId silent : connections_.Watch(now)) {
    BreakHops(silent,
              absl::UnavailableError("silent for " +
                                     absl::FormatDuration(connections_.longest_silence())),
              true);
    connections_.Abort(silent);
  }
  absl::Time wake = PumpTrees(now);
  while (!is_home() && stripe_client_ != nullptr && !all_.muted()) {
    const absl::StatusOr<absl::Time> own_wake = stripe_client_->Advance(now);
    if (!own_wake.ok()) all_.Fail(*this, own_wake.status());
    if (!woken_) {
      wake = std::min(wake, own_wake.value_or(wake));
      break;
    }
    wake = PumpTrees(now);
  }
  moved_tensor_bytes_.store(counters_.tensor_bytes(), std::memory_order_relaxed);
  return wake;
}

absl::Time Engine::PumpTrees(absl::Time now) {
  // A client may answer one tree's frame on another, so go round until none has been woken.
  do {
    woken_ = false;
    for (size_t index = 0; index < busy_.size(); ++index) {  // NOLINT: `busy_` grows in the loop.
      Tree& tree = *busy_[index];
      if (tree.closing || !tree.admitted || tree.wake_at > now) continue;
      tree.wake_at = absl::InfiniteFuture();
      const absl::StatusOr<absl::Time> wake = tree.Pump(now);
      if (wake.ok()) {
        tree.wake_at = std::min(tree.wake_at, *wake);
      } else {
        Close(tree, Closure::For(WithContext(wake.status(), tree.part.label)));
      }
    }
    std::vector<Tree*> closed;
    std::erase_if(busy_, [&](Tree* tree) {
      if (!tree->admitted) {
        tree->busy = false;
        return true;
      }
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

void Engine::Send(const StreamKey& stream, Frame frame) {
  frame.header.stream = stream.second;
  counters_.CountSent(frame);
  connections_.Send(stream.first, std::move(frame));
}

void Engine::SendClose(const StreamKey& stream, const Closure& closure) {
  Send(stream, {{.type = FrameType::kClose, .value = static_cast<uint32_t>(closure.reason)},
                {},
                pool_.Copy(closure.message)});
}

// Only marks the tree, because its node may be running further up the stack.
void Engine::Close(Tree& tree, Closure closure) {
  if (tree.closing) return;
  tree.closing = std::move(closure);
  Wake(tree);
}

void Engine::Wake(Tree& tree) {
  woken_ = true;
  tree.wake_at = absl::InfinitePast();
  if (!std::exchange(tree.busy, true)) busy_.push_back(&tree);
}

void Engine::Remove(Tree& tree) {
  const Closure closure = tree.closing.value_or(Closure::Done());
  for (const std::optional<StreamKey>& stream : tree.streams) {
    if (!stream) continue;
    streams_.erase(*stream);
    SendClose(*stream, closure);
    connections_.RemoveStream(stream->first);
  }
  const TreeKey key = tree.part.key;
  TransferClient* const client = tree.client;
  by_key_.erase(key);
  trees_.erase(uint64_t{tree.age});
  if (client == nullptr) return;
  all_.PostHome(*this, [&all = all_, client, key, closure] {
    if (all.Has(client)) client->OnTreeClosed(key, closure);
  });
}

}  // namespace banyan::net
