#include "worker/protocol/call_checker.h"

#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "gpu/driver.h"

namespace banyan::worker {

CallChecker::CallChecker(const model::Model& model, std::span<gpu::Device* const> places,
                         const net::IndexSet& merged)
    : model_(model), asks_driver_(gpu::DriverIsInProcess() && gpu::LoadDriver().ok()) {
  for (uint32_t index = 0; index < model.tensors.size(); ++index) {
    const model::TensorSpec& tensor = model.tensors[index];
    const bool adagrad =
        !model.optimizers.empty() &&
        model.optimizers[tensor.group].kind == kernels::OptimizerSettings::Kind::kAdagrad;
    tensors_[tensor.name] = {
        index,   tensor.type,   tensor.bytes(), places[index], merged.Contains(index),
        adagrad, tensor.scratch};
  }
  for (uint32_t index = 0; index < model.tables.size(); ++index)
    tables_[model.tables[index].name] = {index, static_cast<size_t>(model.tables[index].width)};
}

absl::Status CallChecker::CheckKind(CallKind kind, const Tensor& tensor) const {
  if (kind == CallKind::kMerge && !tensor.merged)
    return Invalid("cannot be merged: it was not declared as local");
  if (tensor.scratch && kind != CallKind::kAllReduce && kind != CallKind::kBroadcastFromHere &&
      kind != CallKind::kBroadcastToHere) {
    return Invalid("can only be all-reduced or broadcast");
  }
  const bool steps = kind == CallKind::kPush || kind == CallKind::kMerge ||
                     kind == CallKind::kPushShared || kind == CallKind::kStepHeld;
  if (!kernels::IsComputable(tensor.type) && (steps || kind == CallKind::kAllReduce))
    return Invalid("is of ", kernels::ElementTypeName(tensor.type), ", which cannot be averaged");
  if (steps && model_.optimizers.empty())
    return Invalid("cannot be pushed: no optimizer was declared");
  if (steps && tensor.adagrad) return Invalid("cannot be pushed: Adagrad steps only tables");
  if ((Uploads(kind) && tensor.uploaded_in == round_) ||
      (Downloads(kind) && tensor.downloaded_in == round_) ||
      (kind == CallKind::kBroadcastToHere && tensor.uploaded_in == round_)) {
    return Invalid("has been used in this round already; call EndRound first");
  }
  return absl::OkStatus();
}

absl::StatusOr<CallChecker::Table> CallChecker::AdmitRows(bool pushes, std::string_view table,
                                                          std::span<const uint64_t> keys,
                                                          const CallerBuffer& rows) {
  const auto refuse = [&](const auto&... why) {
    return Invalid("table ", Quoted(table), " ", why...);
  };
  const auto found = tables_.find(table);
  if (found == tables_.end()) return refuse("was not declared");
  Table& known = found->second;
  const size_t row_bytes = known.width * sizeof(float);
  if (keys.size() > kMaxRowBytesInCall / row_bytes) {
    return refuse("takes at most ", kMaxRowBytesInCall / row_bytes, " keys in a call, not ",
                  keys.size());
  }
  if (rows.bytes != keys.size() * row_bytes) {
    return refuse("has ", keys.size() * row_bytes, " bytes for ", Counted(keys.size(), "key"),
                  ", but the buffer has ", rows.bytes);
  }
  const auto unusable = [](const void* data, size_t alignment) {
    return data == nullptr || reinterpret_cast<uintptr_t>(data) % alignment != 0;
  };
  if (!keys.empty() &&
      (unusable(keys.data(), sizeof(uint64_t)) || unusable(rows.data, sizeof(float))))
    return refuse("was given a null or misaligned buffer");
  if (asks_driver_ && !keys.empty() &&
      (gpu::Device::OwnerOf(keys.data()) || gpu::Device::OwnerOf(rows.data)))
    return refuse("takes its keys and rows in host memory");
  if (pushes && std::exchange(known.pushed_in, round_) == round_)
    return refuse("has been pushed in this round already; call EndRound first");
  uploaded_ |= pushes;
  return known;
}

absl::Status CallChecker::CheckPlace(const Tensor& tensor, const CallerBuffer& buffer) const {
  if (tensor.gpu == nullptr && buffer.stream != nullptr)
    return Invalid("was given a stream, but was declared with no gpu");
  if (!asks_driver_ || buffer.bytes == 0) return absl::OkStatus();
  const auto describe = [](std::optional<int> gpu) {
    return gpu ? absl::StrCat("on GPU ", *gpu) : "in host memory";
  };
  const std::optional<int> declared =
      tensor.gpu != nullptr ? std::optional(tensor.gpu->ordinal()) : std::nullopt;
  std::optional<int> owner;
  std::optional<int> end_owner;
  const auto ask = [&] {
    owner = gpu::Device::OwnerOf(buffer.data);
    if (declared)
      end_owner = gpu::Device::OwnerOf(static_cast<std::byte*>(buffer.data) + buffer.bytes - 1);
    return 0;
  };
  // The calling thread may have no context of its own.
  if (tensor.gpu == nullptr || !tensor.gpu->Call("identify a buffer", ask).ok()) ask();
  if (owner != declared)
    return Invalid("was declared ", describe(declared), ", but the buffer is ", describe(owner));
  if (declared && end_owner != declared) {
    return Invalid("was given a buffer that ends outside the memory of GPU ", *declared);
  }
  return absl::OkStatus();
}

absl::StatusOr<CallChecker::Admitted> CallChecker::Admit(CallKind kind, std::string_view tensor,
                                                         const CallerBuffer& buffer) {
  const auto [data, bytes, stream] = buffer;
  const auto refuse = [&](const auto&... why) {
    return Invalid("tensor ", Quoted(tensor), " ", why...);
  };
  const auto found = tensors_.find(tensor);
  if (found == tensors_.end()) {
    return tables_.contains(tensor)
               ? Invalid(Quoted(tensor), " is a table, which takes Lookup and PushRows")
               : refuse("was not declared");
  }
  Tensor& known = found->second;
  if (bytes != known.bytes) {
    return refuse("has ", known.bytes, " bytes of ", kernels::ElementTypeName(known.type),
                  ", but the buffer has ", bytes);
  }
  if (bytes > 0 && (data == nullptr ||
                    reinterpret_cast<uintptr_t>(data) % kernels::ElementSize(known.type) != 0)) {
    return refuse("was given a null or misaligned buffer");
  }
  if (const absl::Status fits = CheckKind(kind, known); !fits.ok()) return refuse(fits.message());
  if (const absl::Status place = CheckPlace(known, buffer); !place.ok())
    return refuse(place.message());
  Admitted admitted{{.kind = kind, .tensor = known.index, .data = data, .gpu = known.gpu}};
  if (known.gpu != nullptr) {
    absl::StatusOr<std::unique_ptr<gpu::Event>> ready = known.gpu->Record(stream);
    if (!ready.ok()) return WithContext(ready.status(), "tensor " + Quoted(tensor));
    admitted.ready = *std::move(ready);
  }
  if (Uploads(kind) || kind == CallKind::kBroadcastToHere) known.uploaded_in = round_;
  if (Downloads(kind)) known.downloaded_in = round_;
  uploaded_ |= Uploads(kind);
  return admitted;
}

absl::StatusOr<kernels::OptimizerSettings> CallChecker::AdmitOptimizer(
    size_t group, const kernels::OptimizerSettings& settings) {
  BANYAN_RETURN_IF_ERROR(model::ValidateChange(model_, group, settings));
  BANYAN_RETURN_IF_ERROR(
      CheckNothingSent("the learning rate and the other settings cannot change"));
  return model_.optimizers[group] = settings;
}

absl::StatusOr<kernels::OptimizerSettings> CallChecker::AdmitLearningRate(size_t group,
                                                                          double rate) {
  kernels::OptimizerSettings settings =
      group < model_.optimizers.size() ? model_.optimizers[group] : kernels::OptimizerSettings();
  settings.learning_rate = rate;
  return AdmitOptimizer(group, settings);
}

absl::Status CallChecker::AdmitState(std::string_view name, StateCall& call) const {
  if (!model_.state_access) return Invalid("the declaration gave no access to the shards' state");
  BANYAN_RETURN_IF_ERROR(CheckNothingSent("the shards' state cannot be read or written"));
  const bool array = net::NamesArray(call.part);
  bool fits = call.part == net::StatePart::kSteps && call.data.size() == sizeof(uint64_t);
  if (call.part == net::StatePart::kProgress) {
    fits = call.data.size() == sizeof(net::Progress::Words);
  } else if (const auto table = tables_.find(name); table != tables_.end()) {
    call.of_table = true;
    call.owner = table->second.index;
    const model::TableSpec& spec = model_.tables[call.owner];
    const int moment = static_cast<int>(call.part) - static_cast<int>(net::StatePart::kValues);
    fits |= array && moment <= model_.optimizers[spec.group].moments() &&
            call.data.size() == call.keys.size() * spec.row_bytes();
    fits |= call.part == net::StatePart::kRowCount && call.data.size() == sizeof(uint64_t);
    fits |= call.part == net::StatePart::kKeys && !call.writes &&
            call.data.size() % sizeof(uint64_t) == 0;
  } else if (const auto tensor = tensors_.find(name);
             tensor != tensors_.end() && !tensor->second.scratch) {
    call.owner = tensor->second.index;
    const model::TensorSpec& spec = model_.tensors[call.owner];
    fits |= call.part == net::StatePart::kValues
                ? !call.writes && call.data.size() == spec.bytes()
                : array && (call.data.size() == spec.elements() * sizeof(float) ||
                            (call.writes && call.data.empty()));
  } else {
    return Invalid(Quoted(name), " was not declared");
  }
  return fits ? absl::OkStatus() : Invalid("a request does not fit the state of ", Quoted(name));
}

absl::Status CallChecker::CheckNothingSent(std::string_view what) const {
  if (!uploaded_) return absl::OkStatus();
  return Invalid(what, " in mid-round; ask before the round's first Push, or after EndRound");
}

void CallChecker::EndRound() {
  ++round_;
  uploaded_ = false;
}

}  // namespace banyan::worker
