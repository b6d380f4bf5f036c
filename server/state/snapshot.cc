#include "server/state/snapshot.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace banyan::server {

Snapshot::Snapshot(std::vector<BlockState> blocks, std::vector<TableState> tables)
    : blocks_(std::move(blocks)), tables_(std::move(tables)) {
  for (const BlockState& block : blocks_) {
    for (const StateArray array : kStateArrays) Cover(block.arrays[array]);
  }
  for (const TableState& table : tables_) {
    for (const std::span<std::byte> part : table.arrays | std::views::join) Cover(part);
  }
}

void Snapshot::Cover(std::span<const std::byte> array) {
  const std::string_view whole(reinterpret_cast<const char*>(array.data()), array.size());
  for (size_t offset = 0; offset < whole.size(); offset += kPieceBytes)
    pieces_[array.data()].push_back({whole.substr(offset, kPieceBytes)});
}

void Snapshot::Preserve(const std::byte* array, size_t offset, size_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto found = pieces_.find(array);
  if (found == pieces_.end()) return;
  // A table may have grown since.
  const size_t end = std::min(offset + bytes, found->second.size() * kPieceBytes);
  for (size_t index = offset / kPieceBytes; index * kPieceBytes < end; ++index) {
    Piece& piece = found->second[index];
    copied_bytes_ += piece.live.size();
    if (!piece.live.empty()) piece.aside = std::exchange(piece.live, {});
  }
}

void Snapshot::Adopt(memory::ZeroedArray array) {
  const std::lock_guard lock(mutex_);
  if (!cancelled_) adopted_.push_back(std::move(array));
}

void Snapshot::Cancel() {
  // These locals are freed after the lock, which the shard's thread may be waiting for.
  decltype(pieces_) pieces;
  std::vector<memory::ZeroedArray> adopted;
  const std::lock_guard lock(mutex_);
  pieces.swap(pieces_);
  adopted.swap(adopted_);
  cancelled_ = true;
}

absl::Status Snapshot::Read(const std::byte* array, size_t offset, std::string& out) {
  const std::lock_guard lock(mutex_);
  const auto found = pieces_.find(array);
  if (found == pieces_.end()) return absl::AbortedError("the shard has let go of its state");
  Piece& piece = found->second[offset / kPieceBytes];
  if (piece.live.empty()) {
    out.swap(piece.aside);
    piece.aside = {};
    piece.aside.shrink_to_fit();
  } else {
    out = std::exchange(piece.live, {});
  }
  return absl::OkStatus();
}

}  // namespace banyan::server
