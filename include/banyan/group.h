// Collectives among ranks, on buffers that were never declared. They need a scheduler, and no
// shard. C++17; link with -lbanyan.
//
//   auto world = banyan::Group::Join();
//   world->AllReduce(gradient, banyan::DataType::kFloat32, banyan::Reduction::kMean).Wait();
//
// Order. All of a group's ranks make the same calls in the same order. Ranks that differ in the
// operation, the type or the size all fail, with a message that names both sides. Calls may be
// under way together, and end in any order, but one waits for the group's earlier calls that share
// its memory.
//
// Buffers. A buffer is contiguous, in host memory or on one GPU. From a call until its handle is
// done, it must stay alive, and the caller must not write it or read the output. On a GPU, a call
// takes effect after the work that the stream of its output has at that moment.
//
// Results. All ranks get the same bits. Sums and products of integers wrap around. Their mean
// never overflows, and is truncated toward zero.
//
// Faults. The loss of a relay, a link or the scheduler only delays a call. The loss of a rank ends
// its groups, as does a call in which nothing has moved for the group's timeout: all their calls
// then fail, and name the rank. A call with a bad argument is refused with kInvalidArgument, and
// has no other effect.
//
// Threads. Any thread may call a Group or wait on a Handle.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "banyan/abi.h"
#include "banyan/handle.h"
#include "banyan/options.h"
#include "banyan/types.h"

namespace banyan {
inline namespace v1 {

// The last three are bitwise, for integers and booleans.
enum class Reduction { kMean = 1, kSum, kMin, kMax, kProduct, kAnd, kOr, kXor };

// What is not set is as in the Options that the ranks joined with.
struct GroupOptions {
  std::optional<double> timeout_seconds;
  // The compression is none, lossless, fp16, bf16, int8 or int4, for all sums and means of 64 KiB
  // or more of float32, float16 and bfloat16.
  std::optional<std::string> compression;
};

class Group {
 public:
  // Returns the group of all ranks, once this one has reached the scheduler.
  static Result<Group> Join(const Options& options = {}) {
    banyan_group* state = nullptr;
    return Opened(internal::JoinWith(options, banyan_join_group, &state), &state);
  }

  // Returns a group of some of this one's ranks, in the order given. Only they call it, and it
  // sends nothing. Groups of the same ranks are told apart by the order in which they are made.
  Result<Group> Subgroup(const std::vector<int>& ranks, const GroupOptions& options = {}) const {
    banyan_group* state = nullptr;
    return Opened(
        banyan_subgroup(state_.get(), ranks.data(), ranks.size(),
                        options.timeout_seconds ? &*options.timeout_seconds : nullptr,
                        options.compression ? options.compression->c_str() : nullptr, &state),
        &state);
  }

  int rank() const { return banyan_group_rank(state_.get()); }
  int size() const { return banyan_group_size(state_.get()); }

  // Replaces the values with their reduction over all ranks.
  [[nodiscard]] Handle AllReduce(Buffer values, DataType type, Reduction reduction) {
    return Start(BANYAN_GROUP_ALL_REDUCE, {nullptr, 0}, values, type, reduction, {});
  }

  // Replaces the values with those of rank `root`.
  [[nodiscard]] Handle Broadcast(Buffer values, DataType type, int root) {
    return Start(BANYAN_GROUP_BROADCAST, {nullptr, 0}, values, type, {}, {}, root);
  }

  // Fills the output with all ranks' inputs, in their order. `counts` has the number of elements in
  // each, unless all have the same. The input may be this rank's own part of the output.
  [[nodiscard]] Handle AllGather(ConstBuffer input, Buffer output, DataType type,
                                 const std::vector<uint64_t>& counts = {}) {
    return Start(BANYAN_GROUP_ALL_GATHER, input, output, type, {}, counts);
  }

  // Reduces the inputs over all ranks, and gives each rank its part of that. `counts` is as above.
  // The output may be this rank's own part of the input.
  [[nodiscard]] Handle ReduceScatter(ConstBuffer input, Buffer output, DataType type,
                                     Reduction reduction,
                                     const std::vector<uint64_t>& counts = {}) {
    return Start(BANYAN_GROUP_REDUCE_SCATTER, input, output, type, reduction, counts);
  }

  // The handle is done once all ranks have called it.
  [[nodiscard]] Handle Barrier() {
    return Start(BANYAN_GROUP_BARRIER, {nullptr, 0}, {nullptr, 0}, {}, {}, {});
  }

  // Waits for this rank's calls, and until the other ranks have finished them too. Their further
  // calls fail. The destructor does the same.
  Status Close() { return Handle(banyan_close_group(state_.get())).Wait(); }

 private:
  explicit Group(banyan_group* state) : state_(state, banyan_destroy_group) {}

  static Result<Group> Opened(banyan_handle* outcome, banyan_group* const* state) {
    Status status = Handle(outcome).Wait();
    if (!status.ok()) return status;
    return Group(*state);
  }

  Handle Start(int kind, ConstBuffer input, Buffer output, DataType type,
               std::optional<Reduction> reduction, const std::vector<uint64_t>& counts,
               int root = 0) {
    const banyan_collective call{kind,
                                 static_cast<int>(type),
                                 reduction ? static_cast<int>(*reduction) : 0,
                                 root,
                                 input.data,
                                 input.bytes,
                                 output.data,
                                 output.bytes,
                                 counts.data(),
                                 counts.size(),
                                 output.stream != nullptr ? output.stream : input.stream,
                                 nullptr,
                                 false};
    return Handle(banyan_start(state_.get(), &call));
  }

  std::unique_ptr<banyan_group, void (*)(banyan_group*)> state_;
};

}  // namespace v1
}  // namespace banyan
