// A QueuePair is one reliable RDMA connection, from its setup over the RdmaLine to its end. It
// polls its completions while they keep coming, and otherwise sleeps. An RdmaChannel owns it, on
// the event loop's thread.
#pragma once

#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "net/rdma/queues.h"
#include "net/rdma/rdma_end.h"

namespace banyan::net {

// RdmaTerms is what each side tells the other as they connect.
struct RdmaTerms {
  // One send carries at most this much, so a receive's buffer has this size.
  static constexpr uint32_t kPacketBytes = 4 * kKiB;

  uint32_t receives = 0;  // This side has posted this many receives.
  uint32_t message_bytes = 0;
};

class QueuePair final : public std::enable_shared_from_this<QueuePair> {
 public:
  class User {
   public:
    // The queues exist, and the peer cannot send yet. Returns how many receives it has posted.
    virtual absl::StatusOr<uint32_t> OnCreated() = 0;
    virtual void OnConnected(const RdmaTerms& peer) = 0;
    virtual absl::Status OnCompletion(const ibv_wc& completion) = 0;
    // Ends a batch of completions. It may close the queue pair.
    virtual void OnPolled() = 0;
    // OnFault is called after the completions that came before the fault.
    virtual void OnFault(const absl::Status& cause) = 0;

   protected:
    ~User() = default;
  };

  QueuePair(Card& card, User& user, bool dialed, RdmaEnd::Say say)
      : card_(card), user_(&user), dialed_(dialed), say_(std::move(say)) {}

  void Start();
  void Hear(RailWord word, std::string_view body);
  // Ends the queue pair, after passing on what the peer has already sent.
  void End(const absl::Status& cause);

  // The card touches no memory for the queue pair after this, and its user hears no more.
  void Disconnect();
  // Destroy must follow Disconnect, and the windows bound to the queue pair must have gone.
  void Destroy();

  // The RdmaNetwork calls Poll. It finds a queue pair as its completion queue's context.
  void Poll();

  // The queues exist from OnCreated to Destroy.
  ibv_qp& queues() const { return *queues_->pair; }
  uint32_t inline_bytes() const { return queues_->inline_bytes; }

 private:
  // Runs `work` on another thread, which has the queues to itself, and `then` here if it succeeds.
  void Apart(std::function<absl::Status(Queues&)> work, void (QueuePair::*then)());
  void OnMade();
  void AimOnceKnown();
  void OnAimed();
  void BeginOnceReady();
  void PollSoon();
  // Returns how many completions there were.
  int PollOnce();
  void Fault(const absl::Status& cause);

  Card& card_;
  User* user_;
  const bool dialed_;
  RdmaEnd::Say say_;  // `say_` is empty once this end has hung up.
  // This is null while an errand has the queues. They use no memory until the last errand is over.
  std::shared_ptr<Queues> queues_;
  std::optional<QueuesAddress> peer_address_;
  std::optional<RdmaTerms> peer_terms_;
  bool ready_ = false;
  bool connected_ = false;
  bool poll_due_ = false;
  absl::Time busy_at_ = absl::InfinitePast();
};

}  // namespace banyan::net
