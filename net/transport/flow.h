// A Flow carries authenticated frames over one channel, from its handshake to its close. Its owner
// and the pending handlers share it. It lives on the event loop's thread.
#pragma once

#include <asio/steady_timer.hpp>
#include <memory>
#include <optional>

#include "net/io/event_loop.h"
#include "net/transport/channel.h"
#include "net/transport/cost_meter.h"
#include "net/transport/frame_reader.h"
#include "net/transport/frame_writer.h"
#include "net/transport/handshake.h"
#include "net/transport/lent_pages.h"
#include "net/transport/outflow_meter.h"
#include "net/transport/warnings.h"

namespace banyan::net {

// A closing flow waits this long for its peer to take the last frames.
inline constexpr absl::Duration kLinger = absl::Seconds(1);

class Flow final : public std::enable_shared_from_this<Flow>,
                   public Channel::Waiter,
                   private FrameReader::Sink {
 public:
  // The Context is what all of a transport's flows share.
  struct Context {
    EventLoop& loop;
    memory::BufferPool& pool;
    ClusterKey key;
    CostMeter meter;
    Warnings warnings;
    // `recalls` counts the flows that are gone and still hold lent payloads.
    const std::shared_ptr<size_t> recalls = std::make_shared<size_t>();
  };

  // The owner is never called from within a public method of the flow.
  class Owner {
   public:
    virtual void OnAuthenticated(Flow& flow) = 0;
    virtual memory::Payload Place(const FrameHeader& header) = 0;
    virtual absl::Status Take(Flow& flow, Frame frame) = 0;
    // The flow has broken, or has finished closing, and holds no payload.
    virtual void OnEnded(Flow& flow, const absl::Status& cause) = 0;

   protected:
    ~Owner() = default;
  };

  Flow(Context& context, Owner& owner, std::shared_ptr<Channel> channel, Handshake::Side side);

  // If the owner has not been given a frame, or the dialer's handshake ended, within `timeout`, the
  // flow ends.
  void Start(absl::Duration timeout);
  void set_owner(Owner& owner) { owner_ = &owner; }

  // The next five methods are for a flow that is open.
  void Send(Frame frame);
  size_t Backlog() const { return writer_.bytes() + channel_->Backlog(); }
  OutflowMeter::Reading ReadOutflow();
  bool Reaches(const memory::Payload& memory) { return channel_->Reaches(memory); }
  // Writes what is queued and waits for the peer to close too, for kLinger at most.
  void Close();

  void Flush();
  // Tells the peer now which of its sealed frames have been read. Otherwise that waits for the next
  // write, or a few milliseconds.
  void Acknowledge();
  // Closes at once, lets go of every payload, and tells nobody.
  void Drop();

  absl::Duration round_trip() const { return channel_->round_trip(); }
  size_t bytes_queued() const { return writer_.bytes(); }
  uint64_t bytes_arrived() const { return bytes_read_ + channel_->Unread(); }
  bool over_tcp() const { return channel_->over_tcp(); }
  bool authenticated() const { return handshake_.done(); }
  bool open() const { return state_ == State::kOpen; }
  bool gone() const { return state_ == State::kGone; }

 private:
  enum class State { kGreeting, kOpen, kClosing, kGone };

  // This frame's payload is being written by RDMA, or the frame came behind such a one.
  struct Waiting {
    Frame frame;
    bool landing = false;
  };

  absl::Status Expect(const FrameHeader& header) override;
  memory::Payload Place(const FrameHeader& header) override;
  absl::Status Take(Frame frame) override;
  void OnReady(Direction direction) override;

  absl::Status TakeWhenOpen(Frame frame);
  absl::Status PassOnLanded();
  void Read();
  // Returns whether to read on at once.
  bool OnRead(const absl::StatusOr<size_t>& bytes, size_t wanted);
  void Await(Direction direction);
  absl::Status NoteSealed();
  void AppendTaken();
  void ReadToEnd();
  void EndAfter(absl::Duration timeout, absl::Status cause);
  void End(const absl::Status& cause);

  Context& context_;
  Owner* owner_;
  const std::shared_ptr<Channel> channel_;
  const bool dialed_;
  State state_ = State::kGreeting;
  asio::steady_timer deadline_;
  bool established_ = false;
  Handshake handshake_;
  FrameReader reader_;
  FrameWriter writer_;
  LentPages lent_;
  uint32_t taken_ = 0;  // So many sealed frames have been read, and the peer has not been told.
  asio::steady_timer taken_timer_;
  absl::Time sealed_at_;  // The last sealed frame was read then.
  bool taken_timer_set_ = false;
  bool awaits_room_ = false;  // The channel has taken less than it was offered.
  // This is when the header came of the frame being read, or of the oldest in `waiting_`.
  absl::Time header_at_;
  uint32_t announced_bytes_ = 0;
  uint64_t bytes_read_ = 0;
  uint64_t bytes_written_ = 0;
  uint64_t bytes_delivered_ = 0;        // The peer had at least so many at the last reading.
  memory::RingQueue<Waiting> waiting_;  // The sender's credits bound this queue.
};

}  // namespace banyan::net
