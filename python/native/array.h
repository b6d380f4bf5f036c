// Somebody's array, by DLPack or the buffer protocol. It keeps the memory alive, and copies
// nothing.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace banyan::python {

class Array {
 public:
  // Raises TypeError for what is no array, or is on neither the host nor a CUDA device.
  explicit Array(nanobind::handle object);

  void* data() const { return const_cast<void*>(view_.data()); }
  size_t bytes() const { return view_.nbytes(); }
  std::vector<int64_t> shape() const {
    return {view_.shape_ptr(), view_.shape_ptr() + view_.ndim()};
  }
  // "float32", as NumPy and PyTorch name it.
  std::string dtype() const;
  std::optional<int> gpu() const;
  bool contiguous() const;
  bool writable() const { return writable_; }

 private:
  nanobind::ndarray<nanobind::ro> view_;
  bool writable_ = false;
};

}  // namespace banyan::python
