#include "server/state/state_access.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "net/wire/bytes.h"
#include "net/wire/frame.h"

namespace banyan::server {

StateArray StateAccess::block_array() const {
  if (request_.part == net::StatePart::kValues) return kValues;
  return request_.part == net::StatePart::kFirstMoment ? kFirstMoment : kSecondMoment;
}

RowArray StateAccess::row_array() const {
  if (request_.part == net::StatePart::kValues) return kRowValues;
  return request_.part == net::StatePart::kFirstMoment ? kRowFirstMoment : kRowSecondMoment;
}

std::optional<uint64_t> StateAccess::DataBytes() const {
  const auto& [part, writes, of_table, owner, first, count] = request_;
  if (part == net::StatePart::kProgress) return sizeof(net::Progress::Words);
  if (count > model::kMaxChunkBytes) return std::nullopt;
  if (of_table != 0) {
    if (owner >= store_->model().tables.size()) return std::nullopt;
    if (part == net::StatePart::kSteps || part == net::StatePart::kRowCount)
      return sizeof(uint64_t);
    if (names_array() && table().Keeps(row_array())) return count * table().spec().row_bytes();
    if (part != net::StatePart::kKeys || writes != 0) return std::nullopt;
    return std::min(count, table().rows() - std::min(first, table().rows())) * sizeof(uint64_t);
  }
  if (owner >= store_->blocks().size()) return std::nullopt;
  const model::Block& block = store_->blocks()[owner];
  if (block.shard != store_->shard() || store_->model().tensors[block.tensor].scratch)
    return std::nullopt;
  if (part == net::StatePart::kSteps) return sizeof(uint64_t);
  if (!names_array() || first > block.count || count > block.count - first ||
      (writes != 0 && part == net::StatePart::kValues)) {
    return std::nullopt;
  }
  return count * store_->ElementBytes(owner, block_array());
}

absl::StatusOr<StateAccess> StateAccess::Parse(memory::Payload payload, BlockStore& store) {
  StateAccess access(std::move(payload), store);
  const auto misfit = [] { return net::ProtocolError("a request does not fit the shard's state"); };
  std::string_view rest = access.payload_.view();
  if (!store.model().state_access || !net::TakeBytes(rest, access.request_)) return misfit();
  const std::optional<uint64_t> bytes = access.DataBytes();
  const uint64_t keys = access.names_rows() ? access.request_.count : 0;
  if (!bytes || *bytes > model::kMaxChunkBytes || rest.size() < keys * sizeof(uint64_t))
    return misfit();
  access.keys_ = {reinterpret_cast<const uint64_t*>(rest.data()), keys};
  access.data_ = std::as_bytes(std::span(rest.substr(access.keys_.size_bytes())));
  const bool may_be_empty =
      access.request_.writes == 0 || (access.names_array() && !access.names_rows());
  if (access.data_.size() != *bytes && !(may_be_empty && access.data_.empty())) return misfit();
  return access;
}

memory::Payload StateAccess::Read(const net::Progress& progress, uint64_t rounds,
                                  memory::BufferPool& pool) const {
  if (request_.part == net::StatePart::kProgress) return pool.Copy(progress.Encode(rounds));
  const uint64_t bytes = DataBytes().value_or(0);
  if (bytes == 0) return {};
  memory::Payload answer = pool.Take(bytes);
  const auto put = [&](const auto& value, size_t index = 0) {
    std::memcpy(answer.data() + index * sizeof value, &value, sizeof value);
  };
  if (request_.part == net::StatePart::kSteps) {
    put(request_.of_table != 0 ? table().steps()
                               : store_->StepsBefore(request_.owner, progress.steps));
  } else if (request_.part == net::StatePart::kRowCount) {
    put(table().rows());
  } else if (request_.part == net::StatePart::kKeys) {
    for (size_t index = 0; index < bytes / sizeof(uint64_t); ++index)
      put(table().KeyAt(request_.first + index), index);
  } else {
    ReadArray({answer.data(), answer.size()});
  }
  return answer;
}

void StateAccess::ReadArray(std::span<std::byte> out) const {
  if (names_rows()) {
    auto* row = reinterpret_cast<float*>(out.data());
    for (const uint64_t key : keys_)
      table().ReadRow(key, row_array(), std::exchange(row, row + table().spec().width));
    return;
  }
  const std::span<const std::byte> kept =
      store_->Read(request_.owner, block_array(), request_.first, request_.count);
  kept.empty() ? std::memset(out.data(), 0, out.size())
               : std::memcpy(out.data(), kept.data(), out.size());
}

absl::Status StateAccess::Write(net::Progress& progress) const {
  if (names_array()) return names_rows() ? WriteRows() : WriteArray();
  if (request_.part == net::StatePart::kProgress) {
    const bool mid_step = progress.mid_step;
    progress.Decode({reinterpret_cast<const char*>(data_.data()), data_.size()});
    progress.mid_step = mid_step;
    store_->ForgetStepped();
  } else if (request_.part == net::StatePart::kRowCount) {
    store_->ClearTable(request_.owner);
  } else {
    uint64_t steps = 0;
    std::memcpy(&steps, data_.data(), sizeof steps);
    request_.of_table != 0 ? table().SetSteps(steps) : store_->SetSteps(request_.owner, steps);
  }
  return absl::OkStatus();
}

absl::Status StateAccess::WriteArray() const {
  if (data_.empty() && !store_->Has(request_.owner, block_array())) return absl::OkStatus();
  BANYAN_ASSIGN_OR_RETURN(std::byte * place, store_->ToChange(request_.owner, block_array(),
                                                              request_.first, request_.count));
  data_.empty() ? std::memset(place, 0, request_.count * sizeof(float))
                : std::memcpy(place, data_.data(), data_.size());
  return absl::OkStatus();
}

absl::Status StateAccess::WriteRows() const {
  const uint64_t max_rows = table().rows() + store_->RoomFor(request_.owner);
  const auto* row = reinterpret_cast<const float*>(data_.data());
  for (const uint64_t key : keys_) {
    if (!table().WriteRow(key, row_array(), row, table().rows() < max_rows, store_->snapshot())) {
      return absl::ResourceExhaustedError(
          absl::StrCat("its --shard-memory has no room for the rows of table ",
                       Quoted(table().spec().name), "; spread them over more shards"));
    }
    row += table().spec().width;
  }
  return absl::OkStatus();
}

}  // namespace banyan::server
