#include "collective/group.h"

#include <algorithm>
#include <cstring>
#include <ranges>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "gpu/polling.h"
#include "memory/borrowed_tensor.h"
#include "net/control/messages.h"
#include "net/wire/bytes.h"
#include "net/wire/collective.h"

namespace banyan::collective {
namespace {

// The others may need new trees to get what a leaving rank has finished, but only a few times.
constexpr absl::Duration kLongestParting = absl::Seconds(10);

net::FrameHeader HeaderOf(net::FrameType type, Message message, uint64_t number) {
  return {.type = type,
          .element_type = kernels::ElementType::kUInt8,
          .position = number,
          .kind = static_cast<uint16_t>(message)};
}

}  // namespace

// A call's entry and its two borrowed buffers share an Outcome, which completes it when all let go.
struct Group::Outcome {
  explicit Outcome(Completion completion) : done(std::move(completion)) {}
  Outcome(const Outcome&) = delete;
  Outcome& operator=(const Outcome&) = delete;
  ~Outcome() { done(status); }

  Completion done;
  absl::Status status = absl::AbortedError("the group has been destroyed");
};

Group::Group(Terms terms, net::Engine& engine, Host& host)
    : terms_(std::move(terms)),
      engine_(engine),
      host_(host),
      forest_{.transfer = net::ExchangeTransfer(terms_.id), .place = terms_.place} {
  if (terms_.place == 0) lead_.emplace(terms_.ranks, engine.pool(), static_cast<Outlet&>(*this));
}

void Group::Start(Call call, Readiness is_ready, Completion done) {
  if (stage_ == Stage::kEnded) return done(error_);
  const auto outcome = std::make_shared<Outcome>(std::move(done));
  const auto lend = [&](const std::byte* data, Range range) {
    return memory::BorrowedTensor::Lend(
        {.data = const_cast<std::byte*>(data),
         .size = range.size(),
         .owner = memory::Extent::Owner::kCaller,
         .permanent = call.permanent},
        [outcome](const absl::Status& /*its own*/) {}, outcome->status);
  };
  Entry& entry = entries_.emplace_back();
  entry.operation = {.number = next_number_++,
                     .input = lend(call.input, call.gives),
                     .output = lend(call.output, call.gets)};
  entry.operation.call = std::move(call);
  entry.is_ready = std::move(is_ready);
  entry.outcome = outcome;
  if (stage_ != Stage::kUnused || terms_.ranks.size() == 1) return;
  stage_ = Stage::kHalted;
  SayReady("");
}

void Group::Close(Completion done) {
  closing_ = true;
  on_closed_ = std::move(done);
}

void Group::End(const net::Closure& why) {
  const Stage before = std::exchange(stage_, Stage::kEnded);
  if (before == Stage::kEnded) return;
  error_ = why.error();
  engine_.Close(net::NegotiationTransfer(terms_.id), why);
  engine_.Close(forest_.transfer, why);
  if (why.reason != net::Closure::Reason::kDeparted) engine_.Abandon(forest_.transfer);
  for (Entry& entry : entries_) {
    if (entry.outcome) entry.outcome->status = error_;
  }
  entries_.clear();
  messages_.clear();
  if (before == Stage::kUnused) return;
  proto::GroupRequest request;
  net::ToProto(error_, *request.mutable_end());
  Request(std::move(request));
}

void Group::Request(proto::GroupRequest request) {
  request.set_group(static_cast<uint64_t>(terms_.id));
  request.set_epoch(stage_ == Stage::kHalted ? dropped_epoch_ : forest_.epoch);
  host_.TellScheduler(std::move(request));
}

void Group::SayReady(std::string_view cause) {
  proto::GroupRequest request;
  request.mutable_ready()->mutable_ranks()->Assign(terms_.ranks.begin(), terms_.ranks.end());
  request.mutable_ready()->set_roster(forest_.order.roster());
  request.mutable_ready()->set_cause(cause);
  Request(std::move(request));
}

// Cutting the connections keeps every peer from reading or writing the callers' memory.
void Group::Halt(uint64_t epoch, std::string_view cause) {
  stage_ = Stage::kHalted;
  halted_by_ = cause;
  dropped_epoch_ = newest_epoch_ = std::max({newest_epoch_, forest_.epoch, epoch});
  engine_.Close(net::NegotiationTransfer(terms_.id), net::Closure::Broken(std::string(cause)));
  engine_.Abandon(forest_.transfer);
  for (Entry& entry : entries_) {
    if (entry.step != Entry::Step::kFinished) entry.step = Entry::Step::kHeld;
    entry.exchange.reset();
  }
  next_to_call_ = finished();
  feeding_.clear();
  messages_.clear();
  parting_ = {};
  SayReady(cause);
}

void Group::OnNewSession() {
  HandleMessages();
  if (stage_ != Stage::kUnused && stage_ != Stage::kEnded) Halt(newest_epoch_, "");
}

void Group::OnOrder(const proto::GroupOrder& order, absl::Time now) {
  HandleMessages();
  if (stage_ == Stage::kUnused || stage_ == Stage::kEnded) return;
  if (order.has_ended()) {
    const absl::Status why = net::FromProto(order.ended());
    return End({absl::IsDeadlineExceeded(why) ? net::Closure::Reason::kTimedOut
                                              : net::Closure::Reason::kFailed,
                std::string(why.message())});
  }
  if (order.has_diagnosis()) scheduler_says_ = Printable(order.diagnosis());
  if (order.epoch() <= dropped_epoch_) return;
  if (order.has_halt()) Halt(order.epoch(), "");
  if (order.has_trees()) OnTrees(order);
  if (order.has_share() && lead_ && stage_ == Stage::kRunning) lead_->OnShare(order.share(), now);
}

void Group::OnTrees(const proto::GroupOrder& order) {
  if (stage_ != Stage::kHalted) return Halt(order.epoch(), "");
  stage_ = Stage::kOpening;
  forest_.epoch = order.epoch();
  forest_.order = order.trees();
  forest_.order.clear_openings();
  if (lead_) lead_->OnTrees(forest_.order);
  for (const std::string& opening : order.trees().openings()) {
    if (const absl::Status status = engine_.OpenRoot(opening); !status.ok())
      return End(net::Closure{net::Closure::Reason::kFailed, std::string(status.message())});
  }
  // The trees are never without a pace, since chunks may go up before the next one has come down.
  pace_ = 0;
  Pace();
}

std::optional<net::Closure> Group::OnTreeOpened(const net::TreeKey& tree) {
  if (stage_ == Stage::kEnded) return net::Closure::For(error_);
  if (stage_ == Stage::kUnused || tree.epoch <= dropped_epoch_ || tree.epoch < newest_epoch_)
    return net::Closure::Broken("it has given up those trees");
  if (std::exchange(newest_epoch_, tree.epoch) != tree.epoch) opened_ = 0;
  ++opened_;
  return std::nullopt;
}

void Group::OnTreeClosed(const net::TreeKey& tree, const net::Closure& closure) {
  HandleMessages();
  if (stage_ == Stage::kEnded || tree.epoch <= dropped_epoch_) return;
  if (!closure.done() && closure.reason != net::Closure::Reason::kBroken) return End(closure);
  if (tree.epoch == newest_epoch_) Halt(tree.epoch, closure.message);
}

Group::Entry* Group::Find(uint64_t number) {
  return number >= finished() && number < next_number_ ? &entries_[number - finished()] : nullptr;
}

void Group::OnFrame(const net::TreeKey& tree, net::Frame frame) {
  if (stage_ == Stage::kEnded || stage_ == Stage::kHalted || tree.epoch != forest_.epoch) {
    // The new trees may come before their order, and this is the only message that comes unasked.
    const auto message = static_cast<Message>(frame.header.kind);
    if (stage_ == Stage::kHalted && tree.epoch > dropped_epoch_ && message == Message::kLeaving)
      parting_.flush_after = frame.header.position;
    return;
  }
  if (tree.transfer != forest_.transfer) return messages_.push_back(std::move(frame));
  Entry* const entry = Find(frame.header.position);
  const absl::Status status = entry != nullptr && entry->exchange
                                  ? entry->exchange->OnChunk(tree, std::move(frame))
                                  : net::ProtocolError("a chunk is of no collective");
  if (!status.ok()) End(net::Closure::For(status));
}

memory::Payload Group::Place(const net::TreeKey& tree, const net::FrameHeader& header) {
  if (tree.transfer != forest_.transfer || tree.epoch != forest_.epoch) return {};
  const Entry* const entry = Find(header.position);
  return entry != nullptr && entry->exchange ? entry->exchange->Place(tree, header)
                                             : memory::Payload();
}

void Group::Say(Message message, uint64_t number, memory::Payload payload) {
  net::Frame frame{HeaderOf(net::FrameType::kRequest, message, number),
                   net::IndexSet::Of(terms_.place), std::move(payload)};
  if (lead_) return messages_.push_back(std::move(frame));
  engine_.Submit({net::NegotiationTransfer(terms_.id), forest_.epoch}, std::move(frame));
}

void Group::Announce(Message message, uint64_t number, memory::Payload payload, net::IndexSet to) {
  net::Frame frame{HeaderOf(net::FrameType::kData, message, number), std::move(to),
                   std::move(payload)};
  if (frame.IsForAnyOf(net::IndexSet::Of(terms_.place))) messages_.push_back(frame);
  engine_.Submit({net::NegotiationTransfer(terms_.id), forest_.epoch}, std::move(frame));
}

void Group::HandleMessages() {
  while (!messages_.empty()) {
    const net::Frame frame = std::move(messages_.front());
    messages_.pop_front();
    if (frame.header.type != net::FrameType::kRequest || !lead_) {
      if (const absl::Status status = OnMessage(frame); !status.ok())
        End(net::Closure::For(status));
    } else if (const uint32_t place = frame.ranks.front();
               const auto why = lead_->OnMessage(place, frame)) {
      End(*why);
    }
  }
}

absl::Status Group::OnMessage(const net::Frame& frame) {
  const uint64_t number = frame.header.position;
  Entry* const entry = Find(number);
  std::string_view bytes = frame.payload.view();
  switch (static_cast<Message>(frame.header.kind)) {
    case Message::kGo:
      if (entry == nullptr || !entry->exchange || entry->step != Entry::Step::kCalled) break;
      entry->step = Entry::Step::kMoving;
      feeding_.push_back(number);
      return absl::OkStatus();
    case Message::kResult:
      if (entry == nullptr || entry->step == Entry::Step::kHeld) break;
      return Finish(*entry, frame.payload);
    case Message::kShare:
      if (!net::TakeBytes(bytes, share_)) break;
      return absl::OkStatus();
    case Message::kLeaving:
      parting_.flush_after = number;
      return absl::OkStatus();
    case Message::kAdvanced:
      waiting_since_.reset();
      return absl::OkStatus();
    case Message::kAnswer:
      lead_says_ = Printable(bytes);
      return absl::OkStatus();
    default:
      break;
  }
  return net::ProtocolError("a group's lead speaks out of turn");
}

absl::Status Group::Finish(Entry& entry, const memory::Payload& vector) {
  const Call& call = entry.operation.call;
  const bool small = call.signature.IsSmall(terms_.ranks.size());
  if (entry.step == Entry::Step::kFinished || vector.size() != (small ? call.signature.bytes : 0))
    return net::ProtocolError("a result does not fit its collective");
  if (small && call.gets.size() > 0)
    std::memcpy(call.output, vector.data() + call.gets.first, call.gets.size());
  entry.step = Entry::Step::kFinished;
  entry.exchange.reset();
  entry.operation.input = entry.operation.output = {};
  std::exchange(entry.outcome, nullptr)->status = absl::OkStatus();
  while (!entries_.empty() && entries_.front().step == Entry::Step::kFinished) entries_.pop_front();
  waiting_since_ = told_at_ = std::nullopt;
  return absl::OkStatus();
}

bool Group::CallHeld() {
  next_to_call_ = std::max(next_to_call_, finished());
  for (; next_to_call_ < std::min(next_number_, finished() + kWindow); ++next_to_call_) {
    Entry& entry = *Find(next_to_call_);
    if (entry.step == Entry::Step::kFinished) continue;
    const Call& call = entry.operation.call;
    const auto is_in_the_way = [&](const Entry& earlier) {
      return earlier.step != Entry::Step::kFinished && earlier.operation.call.Conflicts(call);
    };
    if (std::ranges::any_of(entries_ | std::views::take(next_to_call_ - finished()), is_in_the_way))
      return true;
    if (entry.is_ready && !entry.is_ready()) return false;
    const bool small = call.signature.IsSmall(terms_.ranks.size());
    const uint64_t given = small ? call.gives.size() : 0;
    memory::Payload payload = engine_.pool().Take(sizeof(Signature) + given);
    std::memcpy(payload.data(), &call.signature, sizeof(Signature));
    std::copy_n(call.input, given, payload.data() + sizeof(Signature));
    if (!small && !forest_.order.roots().empty())
      entry.exchange.emplace(entry.operation, forest_, engine_);
    entry.step = Entry::Step::kCalled;
    Say(Message::kCall, next_to_call_, std::move(payload));
  }
  return true;
}

// A rank that only sends, or has all its chunks, sees no progress of its own. So while a collective
// lasts, those that do see some tell the others now and then.
void Group::Advanced(absl::Time now) {
  waiting_since_.reset();
  told_at_ = told_at_.value_or(now);
  if (now < *told_at_ + terms_.timeout / 4) return;
  told_at_ = now;
  Say(Message::kAdvanced, 0);
}

void Group::Move(absl::Time now) {
  Pace();
  for (; !feeding_.empty(); feeding_.pop_front()) {
    Entry* const entry = Find(feeding_.front());
    if (entry != nullptr && entry->exchange && !entry->exchange->Feed()) break;
  }
  for (Entry& entry : entries_ | std::views::take(kWindow)) {
    if (entry.step != Entry::Step::kMoving || !entry.exchange) continue;
    // Trees that keep breaking at the same point make no progress.
    if (entry.exchange->moved() > entry.most_moved) {
      entry.most_moved = entry.exchange->moved();
      Advanced(now);
    }
    if (!entry.exchange->complete()) continue;
    entry.step = Entry::Step::kMoved;
    Say(Message::kMoved, entry.operation.number);
  }
}

// A grant is for both directions of the trees. Where only one is in use, they may run faster. The
// trees of a large part also get the rate that those of small ones leave.
void Group::Pace() {
  if (forest_.order.roots().empty()) return;
  bool up = false;
  bool down = false;
  double weight = 1;
  for (const Entry& entry : entries_ | std::views::take(kWindow)) {
    if (entry.step != Entry::Step::kMoving && entry.step != Entry::Step::kMoved) continue;
    const Call& call = entry.operation.call;
    up |= call.signature.goes_up();
    down |= call.signature.goes_down();
    if (call.signature.parts == 0) continue;
    weight =
        std::max(weight, static_cast<double>(call.Part(terms_.place).size() * terms_.ranks.size()) /
                             static_cast<double>(call.signature.bytes));
  }
  if (!up && !down && pace_ > 0) return;
  const double pace =
      weight * (up == down ? share_.both_ways : (up ? share_.up_only : share_.down_only));
  if (std::exchange(pace_, pace) == pace) return;
  std::string bytes;
  net::AppendBytes(bytes, pace);
  const net::Frame rate{{.type = net::FrameType::kRate}, {}, engine_.pool().Copy(bytes)};
  const int trees = forest_.order.roots(static_cast<int>(terms_.place)).rates_size();
  for (int tree = 0; tree < trees; ++tree) engine_.Submit(forest_.Key(terms_.place, tree), rate);
}

void Group::Part() {
  if (closing_ && entries_.empty() && !std::exchange(parting_.has_asked, true))
    Say(Message::kLeave, next_number_);
  if (!parting_.flush_after || finished() < *parting_.flush_after) return;
  parting_.flush_after.reset();
  Say(Message::kFlushed, 0);
}

// Every collective of one rank leaves its values as they are.
void Group::RunAlone() {
  for (; !entries_.empty(); entries_.pop_front()) {
    Entry& entry = entries_.front();
    if (entry.is_ready && !entry.is_ready()) return;
    const Call& call = entry.operation.call;
    if (call.input != call.output) std::copy_n(call.input, call.gets.size(), call.output);
    entry.outcome->status = absl::OkStatus();
    waiting_since_.reset();
  }
}

absl::Time Group::Advance(absl::Time now) {
  if (stage_ == Stage::kOpening && newest_epoch_ == forest_.epoch) {
    size_t trees = 1;
    for (const auto& root : forest_.order.roots()) trees += root.rates_size();
    if (opened_ == trees) stage_ = Stage::kRunning;
  }
  absl::Time wake = absl::InfiniteFuture();
  bool polls = false;
  if (terms_.ranks.size() == 1) {
    RunAlone();
    polls = !entries_.empty();
  }
  if (closing_ && entries_.empty() && stage_ == Stage::kUnused)
    End(net::Closure::Departed("the group has been closed"));
  // The lead's own messages take no frame, so nothing else would give them a turn.
  do {
    HandleMessages();
    wake = absl::InfiniteFuture();
    if (stage_ == Stage::kRunning) {
      polls = !CallHeld();
      Move(now);
      Part();
      if (lead_) wake = lead_->Advance(host_.SchedulerState().ok(), now);
    }
    wake = std::min(wake, Watch(now));
  } while (!messages_.empty());
  if (on_closed_ && stage_ == Stage::kEnded) std::exchange(on_closed_, nullptr)(absl::OkStatus());
  polling_since_ = polls ? std::optional(polling_since_.value_or(now)) : std::nullopt;
  return polling_since_ ? std::min(wake, gpu::NextPoll(*polling_since_, now)) : wake;
}

absl::Time Group::Watch(absl::Time now) {
  if (stage_ == Stage::kEnded || (entries_.empty() && !closing_)) {
    waiting_since_.reset();
    return absl::InfiniteFuture();
  }
  if (!waiting_since_) {
    waiting_since_ = now;
    has_inquired_ = false;
  }
  const Rank rank = terms_.ranks[terms_.place];
  const absl::Time since = *waiting_since_;
  const absl::Time deadline =
      since + (entries_.empty() ? std::min(terms_.timeout, kLongestParting) : terms_.timeout);
  if (entries_.empty()) {
    if (now < deadline) return deadline;
    End(net::Closure::Departed(absl::StrCat("rank ", rank, " has left")));
    return absl::InfiniteFuture();
  }
  // The answers must be here by the time of a notice, or by the deadline.
  const absl::Time speak_at = std::min(deadline, since + notices_.next());
  const absl::Time inquire_at = speak_at - std::min(terms_.timeout / 8, absl::Milliseconds(250));
  if (now < inquire_at) return inquire_at;
  if (!std::exchange(has_inquired_, true)) {
    lead_says_ = scheduler_says_ = "";
    proto::GroupRequest request;
    request.set_inquire(true);
    Request(std::move(request));
    if (stage_ == Stage::kRunning) Say(Message::kInquire, finished());
  }
  if (now < speak_at) return speak_at;
  const std::string collective = absl::StrCat("the group's collective ", finished() + 1, ", ",
                                              entries_.front().operation.call.signature.Describe());
  if (now < deadline) {
    const absl::Duration waited = now - since;
    notices_.Take(waited);
    host_.Notice(absl::StrCat("has waited ",
                              absl::FormatDuration(absl::Trunc(waited, absl::Seconds(1))), " for ",
                              collective, ": ", CauseOfWait()));
    // Close to the deadline, these answers serve for the error too.
    has_inquired_ = deadline - now < absl::Seconds(1);
    return Watch(now);
  }
  End({net::Closure::Reason::kTimedOut,
       absl::StrCat(collective, ", timed out after ", absl::FormatDuration(terms_.timeout),
                    " at rank ", rank, ": ", CauseOfWait())});
  return absl::InfiniteFuture();
}

std::string Group::CauseOfWait() const {
  std::string cause = lead_says_;
  const absl::Status scheduler = host_.SchedulerState();
  // Only the scheduler could tell which rank has gone, so without it the broken hop must do.
  const bool is_alone = stage_ == Stage::kHalted && !scheduler.ok();
  const std::string_view reason = is_alone ? halted_by_ : scheduler_says_;
  for (const std::string_view more : {reason, scheduler.message()}) {
    if (!more.empty()) absl::StrAppend(&cause, cause.empty() ? "" : "; ", more);
  }
  return cause.empty() ? "no data has reached it" : cause;
}

}  // namespace banyan::collective
