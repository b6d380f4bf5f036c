// Defines banyan._native.Group, a group of ranks for collectives.
#pragma once

#include <nanobind/nanobind.h>

namespace banyan::python {

void BindGroup(nanobind::module_& module);

}  // namespace banyan::python
