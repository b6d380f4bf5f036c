// A GroupClient is one group, as its caller sees it: it checks calls, takes those on a GPU through
// host memory, and passes them to the member's thread. Any thread may call it.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "gpu/detour.h"
#include "worker/world.h"

namespace banyan::worker {

class GroupClient {
 public:
  // A group inherits from its world each choice that it leaves unset.
  struct Choices {
    std::optional<double> timeout_seconds;
    std::optional<std::string> compression;
  };
  struct Started {
    PendingPtr pending;
    std::shared_ptr<gpu::Detour> detour;  // The detour is null for host memory.
  };

  // `ranks` are ranks of the world, in the group's order. Open waits for no other rank.
  static absl::StatusOr<std::unique_ptr<GroupClient>> Open(std::shared_ptr<World> world,
                                                           std::vector<Rank> ranks,
                                                           const Choices& choices);
  // Closes the group first.
  ~GroupClient();

  const std::shared_ptr<World>& world() const { return world_; }
  const std::vector<Rank>& ranks() const { return terms_.ranks; }
  uint32_t place() const { return terms_.place; }

  // With `on_host`, the caller knows that neither buffer is on a GPU.
  absl::StatusOr<Started> Start(const collective::Arguments& arguments, bool on_host, void* stream);
  absl::Status SetTimeout(double seconds);
  PendingPtr Close();
  void Abort();

 private:
  struct Unfinished {
    Started started;
    std::optional<collective::Call> on_gpu;  // This call has the caller's own addresses.
  };

  GroupClient(std::shared_ptr<World> world, collective::Group::Terms terms, kernels::Codec codec);

  absl::Status AwaitRoom(uint64_t pinned_bytes, std::unique_lock<std::mutex>& lock);
  absl::StatusOr<std::shared_ptr<gpu::Detour>> BeginDetour(int ordinal,
                                                           const collective::Call& call,
                                                           void* stream);
  void PostDetour(collective::Call call, const Started& started);

  const std::shared_ptr<World> world_;
  collective::Group::Terms terms_;  // Only the timeout changes.
  const kernels::Codec codec_;

  std::mutex mutex_;
  std::deque<Unfinished> unfinished_;
  uint64_t pinned_bytes_ = 0;  // The unfinished calls on GPUs have pinned this many bytes.
  absl::Status failure_;
  std::map<int, gpu::Detour::Streams> streams_;  // The key is the GPU's ordinal.
  PendingPtr closed_;
};

}  // namespace banyan::worker
