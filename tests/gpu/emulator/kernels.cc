// The kernels, with one thread for a Team.
#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "kernels/gpu/decode.h"
#include "kernels/gpu/encode.h"
#include "kernels/gpu/update.h"
#include "tests/gpu/emulator/machine.h"

namespace banyan::emulator {
namespace {

// Counts global memory's sectors as a GPU with no cache would move them. The Nth access of each of
// a warp's 32 threads is one instruction, which moves a sector once however many of them touch it.
class Traffic {
 public:
  explicit Traffic(const gpu::Shared& shared) : shared_(reinterpret_cast<uintptr_t>(&shared)) {
    if (Machine::Get().counts_traffic) current = this;
  }
  ~Traffic() {
    EndPass();
    current = nullptr;
  }

  void BeginItem(uint32_t item) {
    warp_ = item / 32;
    accesses_ = 0;
  }
  void EndPass() {
    if (!sectors_.empty()) Machine::Get().kernel_bytes += 32 * std::exchange(sectors_, {}).size();
  }
  void Note(uintptr_t address, size_t bytes) {
    if (address - shared_ < sizeof(gpu::Shared)) return;
    for (uintptr_t sector = address / 32; sector <= (address + bytes - 1) / 32; ++sector)
      sectors_.emplace(warp_, accesses_, sector);
    ++accesses_;
  }

  static inline thread_local Traffic* current = nullptr;

 private:
  const uintptr_t shared_;
  uint32_t warp_ = 0;
  uint32_t accesses_ = 0;
  std::set<std::tuple<uint32_t, uint32_t, uintptr_t>> sectors_;
};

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
    traffic_.EndPass();
    for (uint32_t step = 0; step < count; ++step) {
      const uint32_t i = backwards ? count - 1 - step : step;
      traffic_.BeginItem(i);
      each(i);
    }
    traffic_.EndPass();
  }

  template <typename Load, typename Finish>
  void Stream(uint32_t count, const Load& load, const Finish& finish) {
    std::vector<decltype(load(0))> loaded(count);
    ForEach(count, [&](uint32_t i) { loaded[i] = load(i); });
    ForEach(count, [&](uint32_t i) { finish(i, loaded[i]); });
  }

  void Raise(uint32_t value) { raised_ = std::max(raised_, value); }
  uint32_t TakeLargest() { return std::exchange(raised_, 0); }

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

  template <typename Load, typename Work, typename Merge, typename Finish>
  void InSixteens(uint32_t count, const Load& load, const Work& work, const Merge& merge,
                  const Finish& finish) {
    std::vector<decltype(work(0, load(0)))> worked(count);
    std::vector<float> parts(count);
    ForEach(count, [&](uint32_t i) { parts[i] = (worked[i] = work(i, load(i))).part; });
    for (uint32_t distance = 1; distance < 16; distance *= 2) {
      for (uint32_t i = 0; i < count; i += 2 * distance)
        parts[i] = merge(parts[i], parts[i + distance]);
    }
    ForEach(count, [&](uint32_t i) { finish(i, worked[i], parts[i / 16 * 16]); });
  }

 private:
  bool backwards_;
  gpu::Shared shared_;
  Traffic traffic_{shared_};
  uint32_t raised_ = 0;
};

// Turns a task's addresses into the memory that they stand for.
struct Resolver {
  template <typename T>
  void operator()(T*& address, size_t bytes) const {
    address =
        reinterpret_cast<T*>(Machine::Get().Reach(gpu, static_cast<const void*>(address), bytes));
  }

  // The tables hold what the kernels have put there, which is memory that has been resolved.
  void Resolve(kernels::PagedArray& paged, const kernels::EncodeTask& task, size_t size) const {
    const size_t spares = task.first_spare + task.spare_pages();
    (*this)(paged.array, (task.offset + task.count) * size);
    (*this)(paged.pages,
            (task.offset + task.count + kernels::kTile - 1) / kernels::kTile * sizeof(void*));
    (*this)(paged.spare_array, spares* kernels::kTile* size);
    (*this)(paged.spare_pages, spares * sizeof(void*));
  }

  void Resolve(kernels::EncodeTask& task) const {
    for (const std::byte** array : {&task.values, &task.common})
      (*this)(*array, task.dense_bytes());
    (*this)(task.out, task.out_bytes());
    Resolve(task.residual, task, 4);
    Resolve(task.momentum, task, 4);
    Resolve(task.estimate, task, kernels::ElementSize(task.type));
    if (task.scratch_bytes() > 0) (*this)(task.scratch, task.scratch_bytes());
    (*this)(task.result, sizeof(kernels::EncodeResult));
    (*this)(task.histogram, kernels::kBins * sizeof(uint16_t));
  }

  void Resolve(kernels::DecodeTask& task) const {
    if (reinterpret_cast<uintptr_t>(task.message) % 32 !=
        kernels::MessageOffset(task.codec, task.count))
      std::abort();
    (*this)(task.message, task.message_bytes);
    for (std::byte** array : {&task.estimate, &task.target})
      (*this)(*array, task.count* kernels::ElementSize(task.type));
  }

  void Resolve(kernels::SumTask& task) const {
    for (const std::byte** array : {&task.first, &task.second})
      (*this)(*array, task.count* kernels::ElementSize(task.type));
    (*this)(task.out, task.count* kernels::ElementSize(task.out_type));
    (*this)(task.largest, task.slices() * sizeof(float));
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
template <typename Task, bool kSliced>
void RunAll(int gpu, const void* tasks, size_t count, uint32_t slices) {
  const std::byte* list = Machine::Get().Reach(gpu, tasks, count * sizeof(Task));
  while (count-- > 0) {
    Task task;
    std::memcpy(&task, list + count * sizeof task, sizeof task);
    Resolver{gpu}.Resolve(task);
    if constexpr (kSliced) {
      for (uint32_t slice = std::min(slices, task.slices()); slice-- > 0;) {
        Loop team((slice + task.count) % 2 == 0);
        gpu::RunSlice(team, task, slice);
      }
    } else if (task.needs_chunk()) {
      Loop team((count + task.count) % 2 == 0);
      gpu::RunChunk(team, task);
    }
    if constexpr (std::is_same_v<Task, kernels::EncodeTask>) {
      if (!kSliced) Machine::Get().bus_bytes += task.result->bytes;
    } else if constexpr (std::is_same_v<Task, kernels::DecodeTask>) {
      if (kSliced != task.needs_chunk()) Machine::Get().bus_bytes += task.message_bytes;
    }
  }
}

}  // namespace

Kernel FindKernel(std::string_view name) {
  if (name == kernels::EncodeTask::kSlices) return RunAll<kernels::EncodeTask, true>;
  if (name == kernels::EncodeTask::kChunks) return RunAll<kernels::EncodeTask, false>;
  if (name == kernels::DecodeTask::kSlices) return RunAll<kernels::DecodeTask, true>;
  if (name == kernels::DecodeTask::kChunks) return RunAll<kernels::DecodeTask, false>;
  if (name == kernels::SumTask::kSlices) return RunAll<kernels::SumTask, true>;
  return name == kernels::StepTask::kSlices ? RunAll<kernels::StepTask, true> : nullptr;
}

}  // namespace banyan::emulator

// A GPU faults on an access that is not aligned to its size.
void banyan::gpu::NoteAccess(const void* address, size_t bytes) {
  const auto place = reinterpret_cast<uintptr_t>(address);
  if (std::has_single_bit(bytes) && place % bytes != 0) std::abort();
  if (emulator::Traffic::current != nullptr) emulator::Traffic::current->Note(place, bytes);
}
