// An Array views a Python array by DLPack or the buffer protocol, and keeps its memory alive.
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
  // Raises TypeError if `object` is not an array, or is on neither the host nor a CUDA device.
  explicit Array(nanobind::handle object);

  void* data() const { return const_cast<void*>(view_.data()); }
  size_t bytes() const { return view_.nbytes(); }
  std::vector<int64_t> shape() const {
    return {view_.shape_ptr(), view_.shape_ptr() + view_.ndim()};
  }
  // Returns the type as NumPy and PyTorch name it, such as "float32".
  std::string dtype() const;
  std::optional<int> gpu() const;
  bool contiguous() const;
  bool writable() const { return writable_; }

 private:
  nanobind::ndarray<nanobind::ro> view_;
  bool writable_ = false;
};

}  // namespace banyan::python
