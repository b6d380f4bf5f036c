#include "python/native/array.h"

namespace banyan::python {

namespace nb = nanobind;

Array::Array(nb::handle object) {
  nb::ndarray<> mutable_view;
  writable_ = nb::try_cast(object, mutable_view, false);
  if (writable_) {
    view_ = nb::ndarray<nb::ro>(mutable_view);
  } else if (!nb::try_cast(object, view_, false)) {
    throw nb::type_error("it is no array of numbers that NumPy or DLPack can describe");
  }
  const int device = view_.device_type();
  if (!gpu() && device != nb::device::cpu::value && device != nb::device::cuda_host::value)
    throw nb::type_error("it is on neither the host nor a CUDA device");
}

std::string Array::dtype() const {
  using Code = nb::dlpack::dtype_code;
  const std::string bits = std::to_string(view_.dtype().bits);
  switch (static_cast<Code>(view_.dtype().code)) {
    case Code::Int:
      return "int" + bits;
    case Code::UInt:
      return "uint" + bits;
    case Code::Float:
      return "float" + bits;
    case Code::Bfloat:
      return "bfloat" + bits;
    case Code::Complex:
      return "complex" + bits;
    case Code::Bool:
      return "bool";
    default:
      return "a type of " + bits + " bits";
  }
}

std::optional<int> Array::gpu() const {
  if (view_.device_type() != nb::device::cuda::value) return std::nullopt;
  return view_.device_id();
}

bool Array::contiguous() const {
  int64_t expected = 1;
  for (size_t axis = view_.ndim(); axis-- > 0 && view_.size() > 0;) {
    if (view_.shape(axis) > 1 && view_.stride(axis) != expected) return false;
    expected *= static_cast<int64_t>(view_.shape(axis));
  }
  return true;
}

}  // namespace banyan::python
