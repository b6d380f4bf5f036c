#include "model/model.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"

namespace banyan::model {
namespace {

using Kind = kernels::OptimizerSettings::Kind;

std::string Describe(const TensorSpec& tensor) {
  return absl::StrCat(Quoted(tensor.name), " as ", kernels::ElementTypeName(tensor.type), " [",
                      absl::StrJoin(tensor.shape, ", "), "] in group ", tensor.group,
                      tensor.exact ? ", exact," : "",
                      tensor.priority > 0 ? absl::StrCat(" at priority ", tensor.priority) : "",
                      tensor.has_initial_value ? " with" : " without", " an initial value");
}

std::string Describe(const TableSpec& table) {
  return absl::StrCat(Quoted(table.name), " of width ", table.width, " in group ", table.group,
                      " with scale ", table.scale, ", seed ", table.seed, " and a limit of ",
                      table.max_bytes, " bytes");
}

std::string Describe(const kernels::OptimizerSettings& settings) {
  if (settings.kind == Kind::kAdagrad) {
    return absl::StrFormat(
        "Adagrad(learning rate %.15g, decay %.15g, initial sum %.15g, epsilon %.15g)",
        settings.learning_rate, settings.rate_decay, settings.initial_sum, settings.epsilon);
  }
  if (settings.kind == Kind::kSgd) {
    return absl::StrFormat(
        "SGD(learning rate %.15g, momentum %.15g, dampening %.15g, weight decay %.15g%s)",
        settings.learning_rate, settings.momentum, settings.dampening, settings.weight_decay,
        settings.nesterov ? ", Nesterov" : "");
  }
  return absl::StrFormat(
      "%s(learning rate %.15g, betas %.15g and %.15g, epsilon %.15g, weight decay %.15g)",
      settings.kind == Kind::kAdam ? "Adam" : "AdamW", settings.learning_rate, settings.beta1,
      settings.beta2, settings.epsilon, settings.weight_decay);
}

absl::Status CheckNotNegative(std::string_view name, double value) {
  if (std::isfinite(value) && value >= 0) return absl::OkStatus();
  return Invalid("the ", name, " must be finite and at least 0, not ", value);
}

absl::Status Validate(const kernels::OptimizerSettings& settings) {
  if (settings.kind > Kind::kAdagrad) return Invalid("the optimizer is of an unknown kind");
  BANYAN_RETURN_IF_ERROR(CheckNotNegative("learning rate", settings.learning_rate));
  BANYAN_RETURN_IF_ERROR(CheckNotNegative("weight decay", settings.weight_decay));
  BANYAN_RETURN_IF_ERROR(CheckNotNegative("momentum", settings.momentum));
  BANYAN_RETURN_IF_ERROR(CheckNotNegative("dampening", settings.dampening));
  BANYAN_RETURN_IF_ERROR(CheckNotNegative("epsilon", settings.epsilon));
  BANYAN_RETURN_IF_ERROR(CheckNotNegative("learning rate's decay", settings.rate_decay));
  BANYAN_RETURN_IF_ERROR(CheckNotNegative("initial accumulator", settings.initial_sum));
  for (const double beta : {settings.beta1, settings.beta2}) {
    if (!(beta >= 0 && beta < 1)) return Invalid("a beta must lie in [0, 1), not ", beta);
  }
  if (settings.nesterov && (settings.momentum == 0 || settings.dampening != 0)) {
    return Invalid("Nesterov momentum needs a momentum above 0 and no dampening");
  }
  return absl::OkStatus();
}

absl::Status CheckName(std::string_view name) {
  if (!name.empty() && name.size() <= kMaxTensorNameBytes) return absl::OkStatus();
  return Invalid("a name must have 1 to ", kMaxTensorNameBytes, " bytes");
}

absl::Status CheckStepsRows(uint32_t group, const kernels::OptimizerSettings& settings) {
  if (settings.kind != Kind::kAdamW && settings.momentum == 0 && settings.weight_decay == 0)
    return absl::OkStatus();
  return Invalid("group ", group, " has ", Describe(settings),
                 ", which would move rows that are not pushed; give it SGD without momentum, "
                 "Adagrad or Adam, with no weight decay");
}

absl::Status Validate(const TableSpec& table,
                      const std::vector<kernels::OptimizerSettings>& optimizers) {
  BANYAN_RETURN_IF_ERROR(CheckName(table.name));
  if (table.width < 1 || table.width > kMaxRowWidth)
    return Invalid("its width must lie between 1 and ", kMaxRowWidth, ", not ", table.width);
  BANYAN_RETURN_IF_ERROR(CheckNotNegative("scale", table.scale));
  if (table.group >= optimizers.size()) {
    return Invalid("it is in group ", table.group, ", but the declaration has ",
                   Counted(optimizers.size(), "optimizer"));
  }
  return CheckStepsRows(table.group, optimizers[table.group]);
}

// `names` holds the tensors' names on entry.
absl::Status ValidateTables(const Model& model, absl::flat_hash_set<std::string_view>& names) {
  if (model.tables.size() > kMaxTables)
    return Invalid(model.tables.size(), " tables are more than the limit of ", kMaxTables);
  for (const TableSpec& table : model.tables) {
    absl::Status status = Validate(table, model.optimizers);
    if (!names.insert(table.name).second) status.Update(Invalid("it is declared twice"));
    for (const std::string& exported : {table.name + ".keys", table.name + ".values"}) {
      if (names.contains(exported)) status.Update(Invalid("it needs the name ", Quoted(exported)));
    }
    if (!status.ok()) return WithContext(status, "table " + Quoted(table.name));
  }
  return absl::OkStatus();
}

absl::Status Validate(const TensorSpec& tensor, size_t groups) {
  BANYAN_RETURN_IF_ERROR(CheckName(tensor.name));
  if (static_cast<uint8_t>(tensor.type) >= kernels::kElementTypes)
    return Invalid("its type is unknown");
  if (!kernels::IsComputable(tensor.type) && !tensor.exact)
    return Invalid("its type is ", kernels::ElementTypeName(tensor.type),
                   ", which only exact tensors have");
  if (tensor.scratch && tensor.has_initial_value)
    return Invalid("it is scratch, and so has no initial value");
  if (tensor.shape.size() > kMaxDimensions) {
    return Invalid("it has more than ", kMaxDimensions, " dimensions");
  }
  auto bytes = static_cast<double>(kernels::ElementSize(tensor.type));
  for (const int64_t extent : tensor.shape) {
    if (extent < 0) return Invalid("it has a negative dimension, ", extent);
    bytes *= static_cast<double>(extent);
  }
  if (bytes > static_cast<double>(kMaxModelBytes)) {
    return Invalid("it is larger than the limit of ", FormatSize(kMaxModelBytes));
  }
  if (tensor.priority >= kPriorities) {
    return Invalid("its priority must lie between 0 and ", kPriorities - 1);
  }
  if (tensor.group >= std::max<size_t>(groups, 1)) {
    return Invalid("it is in group ", tensor.group, ", but the declaration has ",
                   Counted(groups, "optimizer"));
  }
  return absl::OkStatus();
}

template <typename T>
absl::Status CompareLists(std::string_view item, std::string_view who_a, const std::vector<T>& a,
                          std::string_view who_b, const std::vector<T>& b) {
  const auto [in_a, in_b] = std::ranges::mismatch(a, b);
  if (in_a == a.end() && in_b == b.end()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("declarations differ at ", item, " ", in_a - a.begin(), ": ", who_a,
                   " declares ", in_a == a.end() ? "nothing" : Describe(*in_a), ", but ", who_b,
                   " declares ", in_b == b.end() ? "nothing" : Describe(*in_b)));
}

}  // namespace

uint64_t TensorSpec::elements() const {
  uint64_t product = 1;
  for (const int64_t extent : shape) product *= static_cast<uint64_t>(extent);
  return product;
}

uint64_t Model::bytes() const {
  uint64_t total = 0;
  for (const TensorSpec& tensor : tensors) total += tensor.scratch ? 0 : tensor.bytes();
  return total;
}

uint32_t Model::lanes() const {
  uint32_t highest = 0;
  for (const TensorSpec& tensor : tensors) highest = std::max(highest, tensor.priority);
  return highest + (has_request_lane() ? 2 : 1);
}

absl::Status ValidateChange(const Model& model, size_t group,
                            const kernels::OptimizerSettings& settings) {
  if (group >= model.optimizers.size()) {
    return Invalid("there is no group ", group, ": the declaration has ",
                   Counted(model.optimizers.size(), "optimizer"));
  }
  BANYAN_RETURN_IF_ERROR(Validate(settings));
  const auto family = [](Kind kind) { return kind == Kind::kAdamW ? Kind::kAdam : kind; };
  if (family(settings.kind) != family(model.optimizers[group].kind)) {
    return Invalid("group ", group, " has ", Describe(model.optimizers[group]),
                   ", and cannot change to ", Describe(settings));
  }
  // A shard's GPU sets room aside for moments at the first step. A momentum that had been dropped
  // by then would find none when it came back, as it does with the next declaration.
  if (!model.state_access && settings.moments() != model.optimizers[group].moments()) {
    return Invalid("group ", group, " has ", Describe(model.optimizers[group]),
                   ", and cannot gain or lose a momentum: the declaration gave no access to the "
                   "shards' state");
  }
  const bool has_table = std::ranges::count(model.tables, group, &TableSpec::group) > 0;
  return has_table ? CheckStepsRows(group, settings) : absl::OkStatus();
}

absl::Status Validate(const Model& model) {
  if (model.tensors.size() > kMaxTensors) {
    return Invalid(model.tensors.size(), " tensors are more than the limit of ", kMaxTensors);
  }
  if (model.optimizers.size() > kMaxGroups) {
    return Invalid(model.optimizers.size(), " groups are more than the limit of ", kMaxGroups);
  }
  for (size_t group = 0; group < model.optimizers.size(); ++group) {
    BANYAN_RETURN_IF_ERROR(
        WithContext(Validate(model.optimizers[group]), absl::StrCat("group ", group)));
  }
  absl::flat_hash_set<std::string_view> names;
  for (const TensorSpec& tensor : model.tensors) {
    absl::Status status = Validate(tensor, model.optimizers.size());
    if (status.ok() && !names.insert(tensor.name).second) status = Invalid("it is declared twice");
    if (!status.ok()) return WithContext(status, "tensor " + Quoted(tensor.name));
  }
  if (!std::ranges::is_sorted(model.tensors, {}, &TensorSpec::scratch))
    return Invalid("scratch tensors must come after all others");
  if (model.bytes() > kMaxModelBytes) {
    return Invalid("the model is larger than the limit of ", FormatSize(kMaxModelBytes));
  }
  return ValidateTables(model, names);
}

absl::Status CompareDeclarations(std::string_view who_a, const Model& a, std::string_view who_b,
                                 const Model& b) {
  BANYAN_RETURN_IF_ERROR(CompareLists("tensor", who_a, a.tensors, who_b, b.tensors));
  BANYAN_RETURN_IF_ERROR(CompareLists("table", who_a, a.tables, who_b, b.tables));
  return CompareLists("group", who_a, a.optimizers, who_b, b.optimizers);
}

}  // namespace banyan::model
