// One TCP connection of a TcpTransport, from dialing or accepting to closing. The transport and the
// pending Asio handlers share it; all run on the event loop's thread.
#pragma once

#include <asio/ip/tcp.hpp>
#include <asio/steady_timer.hpp>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "net/io/event_loop.h"
#include "net/transport/frame_reader.h"
#include "net/transport/frame_writer.h"
#include "net/transport/handshake.h"
#include "net/transport/transport.h"

namespace banyan {

class TcpConnection final : public std::enable_shared_from_this<TcpConnection>,
                            private FrameReader::Sink {
 public:
  // What all of a transport's connections share.
  struct Context {
    EventLoop& loop;
    BufferPool& pool;
    ClusterKey key;
    Transport::Observer* observer = nullptr;
    std::function<void(ConnectionId)> on_gone;
  };

  TcpConnection(Context& context, ConnectionId id, Handshake::Side side);

  void Dial(const std::string& address, absl::Duration timeout);
  void Adopt(asio::ip::tcp::socket socket, absl::Duration timeout);

  // Queues the frame. Returns true where the connection now needs a Flush and did not before.
  bool Send(Frame frame);
  void Flush();

  // Writes what is queued and waits for the peer to close too, for a second at most.
  void Close();
  // Closes at once, lets go of every payload, and tells nobody.
  void Drop();

  bool authenticated() const { return handshake_.done(); }
  bool closing() const { return state_ == State::kClosing; }

 private:
  enum class State { kConnecting, kOpen, kClosing, kGone };

  absl::Status Expect(const FrameHeader& header) override;
  Payload Place(const FrameHeader& header) override;
  absl::Status Take(Frame frame) override;

  void Connect(const asio::ip::tcp::resolver::results_type& endpoints);
  void Start();
  void Read();
  void ReadToEnd();
  void BreakAfter(absl::Duration timeout, absl::Status cause);
  void Break(const absl::Status& cause);

  Context& context_;
  const ConnectionId id_;
  const bool dialed_;
  State state_ = State::kConnecting;
  asio::ip::tcp::socket socket_;
  asio::ip::tcp::resolver resolver_;
  asio::steady_timer deadline_;
  Handshake handshake_;
  FrameReader reader_;
  FrameWriter writer_;
  std::vector<Frame> before_handshake_;
  bool flush_due_ = false;
  bool awaiting_room_ = false;
};

}  // namespace banyan
