// One reliable connection, from the connection manager's first event to its end. It polls its
// completions while they keep coming, and otherwise sleeps. An RdmaChannel owns it, on the event
// loop's thread.
#pragma once

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "net/rdma/card.h"
#include "net/wire/dial_target.h"

namespace banyan::net {

// What each side tells the other as they connect.
struct RdmaTerms {
  static constexpr uint32_t kMagic = 0x52'59'4e'42;
  // The most that one send carries, and so the size of a receive's buffer.
  static constexpr uint32_t kPacketBytes = 4 * kKiB;

  uint32_t magic = kMagic;
  uint32_t receives = 0;  // How many it has posted.
  uint32_t message_bytes = 0;
};

// A copy, so that the event can be acknowledged before its id is destroyed.
struct ConnectionEvent {
  rdma_cm_event_type type;
  int status;
  std::string private_data;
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
    // It is called after the completions that came before the fault.
    virtual void OnFault(const absl::Status& cause) = 0;

   protected:
    ~User() = default;
  };

  QueuePair(Card& card, User& user) : card_(card), user_(&user) {}

  absl::Status Connect(const Rail& rail);
  // Rejects the request where it fails.
  absl::Status Accept(Owned<rdma_cm_id> id, const ConnectionEvent& request);

  // The card touches no memory for it after this, and its user hears no more.
  void Disconnect();
  // It must follow Disconnect, and the windows that were bound to the queue pair must have gone.
  void Destroy();

  // These are for the RdmaNetwork, which finds a queue pair as its id's and its completion queue's
  // context.
  void OnEvent(const ConnectionEvent& event);
  void Poll();

  // The queues exist from OnCreated to Destroy.
  ibv_qp& queues() const { return *id_->qp; }
  uint32_t inline_bytes() const { return inline_bytes_; }

 private:
  absl::Status Advance(const ConnectionEvent& event);
  // Creates the queues, and connects or accepts.
  absl::Status Introduce(int (*introduce)(rdma_cm_id*, rdma_conn_param*));
  void Begin(const RdmaTerms& peer);
  void PollSoon();
  // Returns how many completions there were.
  int PollOnce();
  void Fault(const absl::Status& cause);

  Card& card_;
  User* user_;
  Owned<ibv_cq> completions_;
  Owned<rdma_cm_id> id_;
  uint32_t inline_bytes_ = 0;
  bool connected_ = false;
  bool poll_due_ = false;
  absl::Time busy_at_ = absl::InfinitePast();
};

}  // namespace banyan::net
