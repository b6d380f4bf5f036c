#include "worker/protocol/copies.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "base/status.h"
#include "base/text.h"

namespace banyan::worker {
namespace {

bool Receives(const Call& call, const model::Model& model) {
  return Downloads(call.kind) && model.tensors[call.tensor].bytes() > 0;
}

absl::StatusOr<Copy> Allocate(const gpu::Device* device, size_t bytes) {
  if (device != nullptr) return device->AllocateZeroed(bytes);
  Copy memory(static_cast<std::byte*>(std::malloc(bytes)), std::free);
  if (memory != nullptr) return memory;
  return absl::ResourceExhaustedError(absl::StrCat("out of memory for ", FormatSize(bytes)));
}

}  // namespace

Copies::Copies(const model::Model& model, std::vector<gpu::Device*> devices, TurnBudget& budget)
    : model_(model),
      devices_(std::move(devices)),
      idle_(std::make_shared<Idle>(model.tensors.size())),
      queue_(std::make_shared<CopyQueue>(budget)) {
  devices_.resize(model.tensors.size());
}

absl::StatusOr<Copy> Copies::Take(uint32_t tensor) {
  std::vector<Copy>& idle = (*idle_)[tensor];
  if (idle.empty()) {
    const model::TensorSpec& spec = model_.tensors[tensor];
    absl::StatusOr<Copy> fresh = Allocate(devices_[tensor], std::max<size_t>(spec.bytes(), 1));
    if (!fresh.ok()) return WithContext(fresh.status(), "a copy of tensor " + Quoted(spec.name));
    idle.push_back(*std::move(fresh));
  }
  const Copy memory = std::move(idle.back());
  idle.pop_back();
  return Copy(memory.get(), [all = idle_, tensor, memory](std::byte* /*same*/) {
    (*all)[tensor].push_back(memory);
  });
}

Call Copies::CallOn(CallKind kind, uint32_t tensor, const Copy& copy) const {
  return {kind, tensor, copy.get(), [copy](const absl::Status&) {}, devices_[tensor]};
}

absl::Status Copies::Transfer(uint32_t tensor, const void* from, void* to, size_t bytes) const {
  if (bytes == 0) return absl::OkStatus();
  if (devices_[tensor] != nullptr) return devices_[tensor]->Copy(from, to, bytes);
  std::memcpy(to, from, bytes);
  return absl::OkStatus();
}

void Copies::Transfer(uint32_t tensor, const void* from, void* to, Completion done) {
  const auto piece = [this, tensor, from, to](uint64_t offset, uint64_t bytes) {
    return Transfer(tensor, static_cast<const std::byte*>(from) + offset,
                    static_cast<std::byte*>(to) + offset, bytes);
  };
  queue_->Add(model_.tensors[tensor].bytes(), piece, std::move(done));
}

bool Results::Covers(const std::vector<Call>& calls, const model::Model& model) const {
  return std::ranges::all_of(calls, [&](const Call& call) {
    if (!Receives(call, model)) return true;
    const auto result = tensors.find(call.tensor);
    return result != tensors.end() && result->second.mean == (call.kind == CallKind::kAllReduce);
  });
}

void Results::Deliver(const StepPtr& step, Copies& copies) const {
  for (const Call& call : step->calls) {
    if (!Receives(call, copies.model())) continue;
    const Copy& copy = tensors.at(call.tensor).copy;
    copies.Transfer(
        call.tensor, copy.get(), call.data,
        [copy, release = Holding(step)](const absl::Status& status) mutable { release(status); });
  }
}

}  // namespace banyan::worker
