// A Lead does what a group's first rank does for all: it holds the negotiations, reduces small
// collectives, and gets the grants for large ones.
//
// No rank sends a large collective's chunks before all have called it alike, so chunks always find
// their place. And none has its buffers back before all have their results, so that all can begin
// again after a fault. The lead remembers only those results; new trees make it forget the rest.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "collective/call.h"
#include "memory/buffer_pool.h"
#include "net/wire/closure.h"
#include "proto/group.pb.h"

namespace banyan::collective {

// A frame of the negotiation's tree has one of these for its `kind`. Its `position` is the number
// of a collective, or a count of them.
enum class Message : uint16_t {
  // The next six go up to the lead.
  kCall,     // The payload is a Signature, and then what the rank gives to a small collective.
  kMoved,    // The rank has sent and received all its chunks.
  kLeave,    // The rank is closing the group, after `position` collectives.
  kFlushed,  // The rank answers kLeaving, once it has finished that many collectives.
  kInquire,
  kAdvanced,  // Chunks still arrive at some rank. The lead passes it on to all.
  // The rest go down from the lead.
  kGo,      // All ranks have called a large collective alike.
  kResult,  // The collective is over. The payload is a small one's whole vector.
  kShare,   // The payload is a Share.
  kLeaving,
  kAnswer,  // The lead answers kInquire, with text that says which ranks hold the collective up.
};

// A Share has the fields of the scheduler's proto::GroupOrder::Share.
struct Share {
  double both_ways = 1;
  double down_only = 1;
  double up_only = 1;
};

class Lead {
 public:
  class Outlet {
   public:
    // An empty `to` stands for all ranks.
    virtual void Announce(Message message, uint64_t number, memory::Payload payload,
                          net::IndexSet to) = 0;
    virtual void Request(proto::GroupRequest request) = 0;

   protected:
    ~Outlet() = default;
  };

  // All three arguments must outlive the lead. `ranks` has the world's rank for each place.
  Lead(const std::vector<Rank>& ranks, memory::BufferPool& pool, Outlet& outlet)
      : ranks_(ranks), pool_(pool), outlet_(outlet) {}

  void OnTrees(const proto::GroupOrder::Trees& trees);
  // Returns why the group must end, if it must.
  std::optional<net::Closure> OnMessage(uint32_t place, const net::Frame& frame);
  void OnShare(const proto::GroupOrder::Share& share, absl::Time now);
  // Starts the large collectives that are due. Without a scheduler, they go at the last share.
  absl::Time Advance(bool has_scheduler, absl::Time now);

 private:
  enum class Grant { kNone, kAsked, kHeld };
  struct Pending {
    Signature signature;
    uint32_t first = 0;  // The rank at this place called first.
    net::IndexSet called;
    net::IndexSet moved;
    std::vector<memory::Payload> given;
  };
  struct Result {
    std::optional<uint64_t> number;
    memory::Payload vector;
  };
  // An Epoch holds all that the lead forgets when it gets new trees.
  struct Epoch {
    std::map<uint64_t, Pending> pending;
    std::deque<uint64_t> due;  // All ranks have called these collectives, which wait for a grant.
    size_t moving = 0;
    uint64_t planned_bytes = 0;
    bool needs_grant = false;
    Grant grant = Grant::kNone;
    absl::Time granted_at;
    std::optional<absl::Time> idle_since;
    std::optional<uint32_t> leaver;
    net::IndexSet flushed;
  };

  std::optional<net::Closure> OnCall(uint32_t place, uint64_t number,
                                     const memory::Payload& payload);
  absl::StatusOr<memory::Payload> Combine(const Pending& pending) const;
  void Conclude(uint64_t number, memory::Payload vector);
  bool MayGo(uint64_t bytes, bool has_scheduler, absl::Time now);
  std::string Diagnose(uint64_t number) const;

  const std::vector<Rank>& ranks_;
  memory::BufferPool& pool_;
  Outlet& outlet_;
  Epoch epoch_;
  // A rank calls a collective only once it has finished those that are a window before it.
  std::array<Result, kWindow> results_;
};

}  // namespace banyan::collective
