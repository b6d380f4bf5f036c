#include "server/state/state_copy.h"

#include <algorithm>
#include <cstring>

#include "base/status.h"

namespace banyan::server {
namespace {

using Send = absl::FunctionRef<void(net::Frame)>;

// `offset` is where the bytes belong in the array that `kind` and `owner` name.
void SendBytes(int kind, uint32_t owner, uint64_t offset, std::span<std::byte> bytes, Send send) {
  for (size_t done = 0; done < bytes.size(); done += kMiB) {
    send(net::UpdateOf(static_cast<net::UpdateKind>(kind), offset + done, owner,
                       {nullptr, &bytes[done], std::min(kMiB, bytes.size() - done)}));
  }
}

void SendRows(const RowTable& table, uint32_t number, bool with_rows, Send send) {
  const TableState state = table.State();
  send(net::UpdateOf(net::UpdateKind::kTableSteps, state.steps, number));
  if (!with_rows) return;
  for (const RowArray array : kRowArrays) {
    uint64_t offset = 0;
    for (const std::span<std::byte> part : state.arrays[array]) {
      SendBytes(static_cast<int>(net::UpdateKind::kRowArray) + array, number, offset, part, send);
      offset += part.size();
    }
  }
}

}  // namespace

void SendState(BlockStore& store, uint64_t steps, const Recipient& to, memory::BufferPool& pool,
               Send send) {
  const std::vector<BlockState> states = store.States(steps);
  const auto send_overlap = [&](uint32_t own, uint32_t theirs, uint64_t first, uint64_t end) {
    const auto state = std::ranges::lower_bound(states, own, {}, &BlockState::block);
    if (to.blocks[theirs].shard != to.range.shard || state == states.end() || state->block != own)
      return;
    send(net::UpdateOf(net::UpdateKind::kSteps, state->steps, theirs));
    for (const ElementRun& whole : state->ahead) {
      const ElementRun run{std::max(whole.first, first), std::min(whole.end, end)};
      if (run.first >= run.end) continue;
      send(net::UpdateOf(net::UpdateKind::kAhead, steps, theirs,
                         pool.Copy({reinterpret_cast<const char*>(&run), sizeof run})));
    }
    const model::Block& block = store.blocks()[own];
    for (const StateArray array : kLiveArrays) {
      const size_t size = state->arrays[array].size() / block.count;
      SendBytes(static_cast<int>(net::UpdateKind::kArray) + array, theirs,
                (first - to.blocks[theirs].offset) * size,
                state->arrays[array].subspan((first - block.offset) * size, (end - first) * size),
                send);
    }
  };
  model::ForEachOverlap(store.blocks(), to.blocks, send_overlap);
  const bool with_rows = to.range.Overlaps({store.shard(), static_cast<uint32_t>(store.shards())});
  for (uint32_t table = 0; table < store.model().tables.size(); ++table)
    SendRows(store.table(table), table, with_rows, send);
}

absl::Status StateIntake::Take(const net::Frame& update, TurnBudget& budget) {
  const auto kind = net::UpdateKind{update.header.kind};
  const bool keys = update.header.kind == static_cast<int>(net::UpdateKind::kRowArray) + kKeys;
  budget.SpendOnRows(keys ? update.payload.size() / sizeof(uint64_t) : 0, update.payload.size());
  if (kind == net::UpdateKind::kTableSteps || kind >= net::UpdateKind::kRowArray)
    return TakeRows(update);
  const uint32_t block = update.header.value;
  if (block >= store_->blocks().size() || store_->blocks()[block].shard != store_->shard())
    return net::ProtocolError("an update fits no block");
  if (kind == net::UpdateKind::kAhead) {
    ElementRun run;
    if (update.payload.size() == sizeof run) std::memcpy(&run, update.payload.data(), sizeof run);
    if (run.first >= run.end) return net::ProtocolError("an update names no elements");
    store_->NoteStepped(block, update.header.position, run);
    return absl::OkStatus();
  }
  if (kind == net::UpdateKind::kSteps) {
    store_->RaiseSteps(block, update.header.position);
    return absl::OkStatus();
  }
  const int array = update.header.kind - static_cast<int>(net::UpdateKind::kArray);
  if (array < 0 || array > kHeldMean) return net::ProtocolError("an update is of an unknown kind");
  const size_t size = store_->ElementBytes(block, kLiveArrays[array]);
  const uint64_t first = update.header.position / size;
  const uint64_t count = update.payload.size() / size;
  const uint64_t all = store_->blocks()[block].count;
  if (first >= all || count == 0 || count > all - first || first * size != update.header.position ||
      count * size != update.payload.size()) {
    return net::ProtocolError("an update lies outside its block");
  }
  BANYAN_ASSIGN_OR_RETURN(std::byte * place,
                          store_->ToChange(block, kLiveArrays[array], first, count));
  std::memcpy(place, update.payload.data(), update.payload.size());
  return absl::OkStatus();
}

absl::Status StateIntake::TakeRows(const net::Frame& update) {
  const uint32_t table = update.header.value;
  const int array = update.header.kind - static_cast<int>(net::UpdateKind::kRowArray);
  if (table >= store_->model().tables.size() || array > kRowSecondMoment)
    return net::ProtocolError("an update fits no table");
  if (array < 0) {
    store_->table(table).RaiseSteps(update.header.position);
    return absl::OkStatus();
  }
  RowTable::Intake& intake = tables_.try_emplace(table, store_->table(table)).first->second;
  return intake.Take(kRowArrays[array], update.header.position, update.payload.view(),
                     store_->RoomFor(table));
}

}  // namespace banyan::server
