// A ConnectionTable holds and watches the connections that an engine's streams share. Each end
// sends a heartbeat when it has had nothing else to send, so a connection that stays silent has a
// frozen peer or a cut link. The engine owns it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/time/time.h"
#include "net/transport/transport.h"
#include "net/wire/tree_part.h"

namespace banyan::net {

class ConnectionTable {
 public:
  struct Hop {
    std::string to;  // The plan names the peer by this label.
    Carrier carrier;
    ConnectionId connection;
    uint64_t sent_bytes;
    uint64_t received_bytes;
    bool has_multicast;
  };

  struct Sent {
    std::string_view to;  // The plan names the peer by this label.
    ConnectionId connection;
    uint64_t bytes;
  };

  explicit ConnectionTable(Transport& transport) : transport_(transport) {}

  absl::Duration longest_silence() const { return longest_silence_; }
  void set_longest_silence(absl::Duration silence) { longest_silence_ = silence; }

  // Dials the child, unless there is a connection to it.
  ConnectionId To(const TreePart::Child& child, absl::Duration timeout);
  // Returns true for the first frame on a connection that was dialed from here.
  bool OnHeard(ConnectionId id, const Frame& frame);
  // The next four methods ignore a connection that is gone.
  void Send(ConnectionId id, Frame frame);
  // Counts bytes that have gone the same way as datagrams.
  void AddMulticast(ConnectionId id, uint64_t bytes);
  void AddStream(ConnectionId id, const std::string& peer);
  void RemoveStream(ConnectionId id);

  bool HasAnswered(ConnectionId id) const;
  void Forget(ConnectionId id);
  void Abort(ConnectionId id);
  // Aborts the connections that a peer has dialed and that have no stream.
  void AbortIdle();

  // Sends the heartbeats that are due, and returns the connections that have been silent too long.
  std::vector<ConnectionId> Watch(absl::Time now);
  absl::Time next_watch() const {
    return connections_.empty() ? absl::InfiniteFuture() : watch_at_;
  }

  size_t size() const { return connections_.size(); }
  // Returns an entry for each connection to a child.
  std::vector<Hop> Hops() const;
  // Returns an entry for each connection that has had a stream, whichever end dialed it.
  std::vector<Sent> AllSent() const;

 private:
  struct Connection {
    std::optional<DialTarget> dialed;  // `dialed` is empty where the peer dialed.
    std::string peer;                  // The plan names the peer by this label.
    size_t streams = 0;
    uint64_t sent_bytes = 0;
    uint64_t received_bytes = 0;
    bool has_multicast = false;
    // `sent` and `heard` say what has happened since the last watch.
    bool sent = false;
    bool heard = false;
    // Watches are counted, and not time, so that a pause of this process is not held against a
    // peer.
    int silent_watches = 0;
    uint64_t progress = 0;
    bool answered = false;
  };

  Transport& transport_;
  absl::Duration longest_silence_ = absl::InfiniteDuration();
  absl::Time watch_at_ = absl::InfinitePast();
  absl::btree_map<ConnectionId, Connection> connections_;
  absl::btree_map<DialTarget, ConnectionId> by_target_;
};

}  // namespace banyan::net
