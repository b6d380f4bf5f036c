// A fingerprint tells at memory speed whether an array has changed. banyan/torch/_fingerprint.py
// computes the same number on other devices, and says why it can be trusted.
#pragma once

#include <cstdint>

#include "python/native/array.h"

namespace banyan::python {

// `columns` holds 32-bit factors, and `rows` 64-bit ones, which are used over and over.
uint64_t Fingerprint(const Array& array, const Array& columns, const Array& rows);

}  // namespace banyan::python
