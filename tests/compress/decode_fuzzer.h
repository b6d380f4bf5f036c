// libFuzzer's entry, which the seeded tests call too. The first byte is a codec, the second a type,
// and the rest a message. It aborts where a message that Parse accepts breaks a decoder's promise.
#pragma once

#include <cstddef>
#include <cstdint>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);
