#include "model/model_proto.h"

#include <algorithm>

#include "base/status.h"
#include "proto/model.pb.h"

namespace banyan::model {
namespace {

// Values too large for the enum stay invalid, for Validate to refuse.
template <typename Enum>
Enum SaturatedEnum(uint32_t value) {
  return static_cast<Enum>(std::min<uint32_t>(value, UINT8_MAX));
}

}  // namespace

void ToProto(const Model& model, proto::Model& message) {
  for (const TensorSpec& tensor : model.tensors) {
    proto::Tensor& out = *message.add_tensors();
    out.set_name(tensor.name);
    out.set_type(static_cast<uint32_t>(tensor.type));
    out.mutable_shape()->Assign(tensor.shape.begin(), tensor.shape.end());
    out.set_group(tensor.group);
    out.set_has_initial_value(tensor.has_initial_value);
    out.set_priority(tensor.priority);
    out.set_exact(tensor.exact);
    out.set_scratch(tensor.scratch);
  }
  message.set_state_access(model.state_access);
  for (const kernels::OptimizerSettings& settings : model.optimizers) {
    proto::Optimizer& out = *message.add_optimizers();
    out.set_kind(static_cast<uint32_t>(settings.kind));
    out.set_learning_rate(settings.learning_rate);
    out.set_weight_decay(settings.weight_decay);
    out.set_momentum(settings.momentum);
    out.set_dampening(settings.dampening);
    out.set_nesterov(settings.nesterov);
    out.set_beta1(settings.beta1);
    out.set_beta2(settings.beta2);
    out.set_epsilon(settings.epsilon);
    out.set_rate_decay(settings.rate_decay);
    out.set_initial_sum(settings.initial_sum);
  }
  for (const TableSpec& table : model.tables) {
    proto::Table& out = *message.add_tables();
    out.set_name(table.name);
    out.set_width(table.width);
    out.set_group(table.group);
    out.set_scale(table.scale);
    out.set_seed(table.seed);
    out.set_max_bytes(table.max_bytes);
  }
}

absl::StatusOr<Model> FromProto(const proto::Model& message) {
  Model model{.state_access = message.state_access()};
  for (const proto::Tensor& tensor : message.tensors()) {
    model.tensors.push_back({.name = tensor.name(),
                             .type = SaturatedEnum<kernels::ElementType>(tensor.type()),
                             .shape = {tensor.shape().begin(), tensor.shape().end()},
                             .group = tensor.group(),
                             .has_initial_value = tensor.has_initial_value(),
                             .priority = tensor.priority(),
                             .exact = tensor.exact(),
                             .scratch = tensor.scratch()});
  }
  for (const proto::Optimizer& in : message.optimizers()) {
    model.optimizers.push_back({.kind = SaturatedEnum<kernels::OptimizerSettings::Kind>(in.kind()),
                                .learning_rate = in.learning_rate(),
                                .weight_decay = in.weight_decay(),
                                .momentum = in.momentum(),
                                .dampening = in.dampening(),
                                .nesterov = in.nesterov(),
                                .beta1 = in.beta1(),
                                .beta2 = in.beta2(),
                                .epsilon = in.epsilon(),
                                .rate_decay = in.rate_decay(),
                                .initial_sum = in.initial_sum()});
  }
  for (const proto::Table& in : message.tables()) {
    model.tables.push_back(
        {in.name(), in.width(), in.group(), in.scale(), in.seed(), in.max_bytes()});
  }
  BANYAN_RETURN_IF_ERROR(Validate(model));
  return model;
}

}  // namespace banyan::model
