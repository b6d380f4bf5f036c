// A StateAccess carries out a worker's StateRequest on a shard's store, on the shard's thread.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "net/wire/state_request.h"
#include "server/state/block_store.h"

namespace banyan::server {

class StateAccess {
 public:
  // Checks that the request fits the store, which outlives the result.
  static absl::StatusOr<StateAccess> Parse(memory::Payload payload, BlockStore& store);

  const net::StateRequest& request() const { return request_; }
  memory::Payload Read(const net::Progress& progress, uint64_t rounds,
                       memory::BufferPool& pool) const;
  // Leaves `mid_step` alone, which only rounds change.
  absl::Status Write(net::Progress& progress) const;

 private:
  StateAccess(memory::Payload payload, BlockStore& store)
      : payload_(std::move(payload)), store_(&store) {}

  bool names_array() const { return net::NamesArray(request_.part); }
  bool names_rows() const { return request_.of_table != 0 && names_array(); }
  StateArray block_array() const;
  RowArray row_array() const;
  RowTable& table() const { return store_->table(request_.owner); }
  // Returns the size of what is read or written, or nothing if the request does not fit the store.
  std::optional<uint64_t> DataBytes() const;
  void ReadArray(std::span<std::byte> out) const;
  absl::Status WriteArray() const;
  absl::Status WriteRows() const;

  memory::Payload payload_;
  BlockStore* store_;
  net::StateRequest request_;
  // Both spans point in the payload.
  std::span<const uint64_t> keys_;
  std::span<const std::byte> data_;
};

}  // namespace banyan::server
