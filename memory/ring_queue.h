// RingQueue is a FIFO queue that keeps its memory, so that a steady round allocates none.
// std::deque frees a block and takes another every few frames.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

namespace banyan::memory {

template <typename T>
class RingQueue {
 public:
  bool empty() const { return size_ == 0; }
  size_t size() const { return size_; }

  T& operator[](size_t index) { return slots_[Slot(index)]; }
  const T& operator[](size_t index) const { return slots_[Slot(index)]; }
  T& front() { return (*this)[0]; }
  const T& front() const { return (*this)[0]; }
  T& back() { return (*this)[size_ - 1]; }

  void Push(T value) {
    if (size_ == slots_.size()) Grow();
    (*this)[size_++] = std::move(value);
  }

  T Pop() {
    T value = std::exchange(front(), T());
    first_ = Slot(1);
    --size_;
    return value;
  }

  void Clear() {
    while (!empty()) Pop();
  }

 private:
  size_t Slot(size_t index) const { return (first_ + index) & (slots_.size() - 1); }

  void Grow() {
    std::vector<T> larger(std::max<size_t>(2 * size_, 4));
    for (size_t index = 0; index < size_; ++index) larger[index] = std::move((*this)[index]);
    slots_ = std::move(larger);
    first_ = 0;
  }

  std::vector<T> slots_;  // The number of slots is a power of two.
  size_t first_ = 0;
  size_t size_ = 0;
};

}  // namespace banyan::memory
