// Rows views a table's rows in a payload: all the keys, and then the rows in the same order.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "memory/buffer_pool.h"
#include "model/model.h"

namespace banyan::net {

struct Rows {
  // Returns the size of one key with its row.
  static size_t Bytes(const model::TableSpec& table) {
    return sizeof(uint64_t) + table.row_bytes();
  }

  // Returns nothing where the payload holds no whole number of keys with their rows.
  static std::optional<Rows> In(const memory::Payload& payload, const model::TableSpec& table) {
    const size_t count = payload.size() / Bytes(table);
    if (count * Bytes(table) != payload.size()) return std::nullopt;
    auto* keys = reinterpret_cast<uint64_t*>(payload.data());
    return Rows{{keys, count}, reinterpret_cast<float*>(keys + count), payload};
  }

  // The keys and rows are uninitialised.
  static Rows Take(size_t count, const model::TableSpec& table, memory::BufferPool& pool) {
    return In(count > 0 ? pool.Take(count * Bytes(table)) : memory::Payload(), table)
        .value_or(Rows());
  }

  std::span<uint64_t> keys;
  float* values = nullptr;
  memory::Payload payload;
};

}  // namespace banyan::net
