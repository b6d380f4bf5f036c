// The kernels, with one thread for a Team.
#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "kernels/gpu/decode.h"
#include "kernels/gpu/encode.h"
#include "kernels/gpu/update.h"
#include "tests/gpu/emulator/machine.h"

namespace banyan::emulator {
namespace {

// It goes forwards and backwards in turn, so that no kernel can count on an order.
class Loop {
 public:
  explicit Loop(bool backwards) : backwards_(backwards) {
    std::memset(&shared_, 0xa5, sizeof shared_);
  }

  gpu::Shared& shared() { return shared_; }
  static void Count(uint32_t& counter) { ++counter; }

  template <typename Each>
  void ForEach(uint32_t count, const Each& each) {
    const bool backwards = backwards_ = !backwards_;
    for (uint32_t i = 0; i < count; ++i) each(backwards ? count - 1 - i : i);
  }

  template <typename Each>
  uint32_t Max(uint32_t count, const Each& each) {
    uint32_t largest = 0;
    ForEach(count, [&](uint32_t i) { largest = std::max(largest, each(i)); });
    return largest;
  }

  // A tile at a time, as on a GPU, so that later items are weighed after earlier ones have emitted.
  template <typename Weigh, typename Emit>
  uint64_t Scan(uint32_t count, const Weigh& weigh, const Emit& emit) {
    uint64_t total = 0;
    std::vector<std::pair<gpu::Weighed, uint64_t>> tile;
    for (uint32_t start = 0; start < count; start += kernels::kTeamThreads) {
      tile.resize(std::min(kernels::kTeamThreads, count - start));
      ForEach(tile.size(), [&](uint32_t i) { tile[i].first = weigh(start + i); });
      for (auto& [own, before] : tile) total = (before = total) + own.weight;
      ForEach(tile.size(), [&](uint32_t i) { emit(start + i, tile[i].first, tile[i].second); });
    }
    return total;
  }

  template <typename Load, typename Merge, typename Finish>
  void InEights(uint32_t count, const Load& load, const Merge& merge, const Finish& finish) {
    ForEach(count / 8, [&](uint32_t group) {
      std::array<decltype(load(0)), 8> loaded;
      for (uint32_t i = 0; i < 8; ++i) loaded[i] = load(8 * group + i);
      const auto pair = [&](int i) { return merge(loaded[i].part, loaded[i + 1].part); };
      const float merged = merge(merge(pair(0), pair(2)), merge(pair(4), pair(6)));
      for (uint32_t i = 0; i < 8; ++i) finish(8 * group + i, loaded[i], merged);
    });
  }

 private:
  bool backwards_;
  gpu::Shared shared_;
};

// Turns a task's addresses into the memory that they stand for.
struct Resolver {
  template <typename T>
  void operator()(T*& address, size_t bytes) const {
    address = reinterpret_cast<T*>(Machine::Get().Reach(gpu, address, bytes));
  }

  void Resolve(kernels::EncodeTask& task) const {
    const size_t dense = task.count * kernels::ElementSize(task.type);
    (*this)(task.values, dense);
    for (std::byte** array : {&task.estimate, &task.out}) (*this)(*array, dense);
    for (std::byte** array : {&task.residual, &task.momentum}) (*this)(*array, 4 * task.count);
    if (task.codec != kernels::Codec::kDense)
      (*this)(task.scratch, kernels::EncodeTask::ScratchBytes(task.count));
    (*this)(task.result, sizeof(kernels::EncodeResult));
    (*this)(task.histogram, kernels::kBins * sizeof(uint16_t));
  }

  void Resolve(kernels::DecodeTask& task) const {
    (*this)(task.message, task.message_bytes);
    for (std::byte** array : {&task.estimate, &task.target})
      (*this)(*array, task.count* kernels::ElementSize(task.type));
    if (task.codec != kernels::Codec::kDense || task.estimate != nullptr) {
      (*this)(task.scratch, kernels::DecodeTask::ScratchBytes(task.count, task.message_bytes));
    }
    Machine::Get().bus_bytes += task.message_bytes;
  }

  void Resolve(kernels::SumTask& task) const {
    for (const std::byte** array : {&task.first, &task.second})
      (*this)(*array, task.count* kernels::ElementSize(task.type));
    (*this)(task.out, task.count* kernels::ElementSize(task.out_type));
    (*this)(task.largest, sizeof(float));
  }

  void Resolve(kernels::StepTask& task) const {
    (*this)(task.gradient, 4 * task.count);
    for (std::byte** array : {&task.parameters, &task.first_moment, &task.second_moment})
      (*this)(*array, 4 * task.count);
    (*this)(task.value, task.count* kernels::ElementSize(task.type));
  }

  int gpu;
};

// The last block runs first.
template <typename Task>
void RunAll(int gpu, const void* tasks, size_t count) {
  const std::byte* list = Machine::Get().Reach(gpu, tasks, count * sizeof(Task));
  while (count-- > 0) {
    Task task;
    std::memcpy(&task, list + count * sizeof task, sizeof task);
    Resolver{gpu}.Resolve(task);
    Loop team((count + task.count) % 2 == 0);
    gpu::Run(team, task);
    if constexpr (std::is_same_v<Task, kernels::EncodeTask>)
      Machine::Get().bus_bytes += task.result->bytes;
  }
}

}  // namespace

Kernel FindKernel(std::string_view name) {
  if (name == kernels::EncodeTask::kKernel) return RunAll<kernels::EncodeTask>;
  if (name == kernels::DecodeTask::kKernel) return RunAll<kernels::DecodeTask>;
  if (name == kernels::SumTask::kKernel) return RunAll<kernels::SumTask>;
  return name == kernels::StepTask::kKernel ? RunAll<kernels::StepTask> : nullptr;
}

}  // namespace banyan::emulator
