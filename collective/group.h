// A Group is one rank's side of one group. It numbers its caller's collectives, negotiates
// them, and moves the large ones. It is protocol logic, which a RankMember drives.
//
// A group costs nothing until its first collective. It then asks the scheduler for trees, and does
// so again whenever one of them closes. On new trees it calls again all that it has not finished.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "base/completion.h"
#include "base/wait_notices.h"
#include "collective/exchange.h"
#include "collective/lead.h"

namespace banyan::collective {

class Group final : private Lead::Outlet {
 public:
  class Host {
   public:
    // The request is lost while the scheduler is away.
    virtual void TellScheduler(proto::GroupRequest request) = 0;
    // Returns why the scheduler is unreachable, or else OK.
    virtual absl::Status SchedulerState() const = 0;
    // Writes the text to the log, after the rank's name.
    virtual void Notice(std::string_view text) = 0;

   protected:
    ~Host() = default;
  };

  struct Terms {
    JobId id{};
    std::vector<Rank> ranks;  // These are ranks of the world, in the group's order.
    uint32_t place = 0;
    absl::Duration timeout;
  };
  // A Readiness says whether a call's input is there yet. It is polled, and may be null.
  using Readiness = absl::AnyInvocable<bool()>;

  // The engine and the host must outlive the group.
  Group(Terms terms, net::Engine& engine, Host& host);

  // Collectives start in the order of these calls, and may end in any. One waits for earlier ones
  // whose memory it shares. `done` runs once nothing refers to the call's memory any more.
  void Start(Call call, Readiness is_ready, Completion done);
  // Closes the group once the calls so far are over, and no other rank needs this one for them.
  void Close(Completion done);
  void set_timeout(absl::Duration timeout) { terms_.timeout = timeout; }
  // Fails all calls, at all ranks.
  void End(const net::Closure& why);

  void OnOrder(const proto::GroupOrder& order, absl::Time now);
  void OnNewSession();
  std::optional<net::Closure> OnTreeOpened(const net::TreeKey& tree);
  void OnTreeClosed(const net::TreeKey& tree, const net::Closure& closure);
  void OnFrame(const net::TreeKey& tree, net::Frame frame);
  memory::Payload Place(const net::TreeKey& tree, const net::FrameHeader& header);

  // Returns when to call again.
  absl::Time Advance(absl::Time now);
  bool closed() const { return closing_ && stage_ == Stage::kEnded && !on_closed_; }

 private:
  // A group goes unused, halted, opening, running. The last two may halt again, and any may end.
  enum class Stage { kUnused, kHalted, kOpening, kRunning, kEnded };
  struct Outcome;
  struct Entry {
    // A small collective goes held -> called -> finished. A large one has moving -> moved before
    // the last. New trees take all that are not finished back to the start.
    enum class Step { kHeld, kCalled, kMoving, kMoved, kFinished };

    Operation operation;
    Readiness is_ready;
    std::shared_ptr<Outcome> outcome;
    Step step = Step::kHeld;
    std::optional<Exchange> exchange;
    uint64_t most_moved = 0;
  };
  // Parting records how far the group has come in its closing, on the present trees.
  struct Parting {
    bool has_asked = false;
    std::optional<uint64_t> flush_after;
  };

  void Announce(Message message, uint64_t number, memory::Payload payload,
                net::IndexSet to) override;
  void Request(proto::GroupRequest request) override;
  void Say(Message message, uint64_t number, memory::Payload payload = {});

  void Halt(uint64_t epoch, std::string_view cause);
  void SayReady(std::string_view cause);
  void OnTrees(const proto::GroupOrder& order);
  void HandleMessages();
  absl::Status OnMessage(const net::Frame& frame);
  absl::Status Finish(Entry& entry, const memory::Payload& vector);

  // Returns false where a call waits for its input.
  bool CallHeld();
  void Move(absl::Time now);
  void Advanced(absl::Time now);
  void Pace();
  void Part();
  absl::Time Watch(absl::Time now);
  std::string CauseOfWait() const;
  void RunAlone();

  Entry* Find(uint64_t number);
  uint64_t finished() const { return next_number_ - entries_.size(); }

  Terms terms_;
  net::Engine& engine_;
  Host& host_;
  std::optional<Lead> lead_;

  Stage stage_ = Stage::kUnused;
  absl::Status error_;
  uint64_t dropped_epoch_ = 0;  // The group takes only trees of later epochs.
  uint64_t newest_epoch_ = 0;
  size_t opened_ = 0;  // This many trees of the newest epoch have reached this rank.
  Forest forest_;
  Share share_;
  double pace_ = 0;  // This rank's own trees were last given this share of their rate.

  std::deque<Entry> entries_;  // The oldest unfinished collective comes first.
  uint64_t next_number_ = 0;
  uint64_t next_to_call_ = 0;
  std::deque<uint64_t> feeding_;
  std::deque<net::Frame> messages_;  // The negotiation's frames wait here for a turn.

  bool closing_ = false;
  Completion on_closed_;
  Parting parting_;

  // The next turn notes the time of the last progress here. It is empty while nothing waits.
  std::optional<absl::Time> waiting_since_;
  std::optional<absl::Time> told_at_;  // The other ranks have known of progress since then.
  std::optional<absl::Time> polling_since_;
  WaitNotices notices_;
  bool has_inquired_ = false;
  std::string lead_says_;
  std::string scheduler_says_;
  std::string halted_by_;
};

}  // namespace banyan::collective
