// These functions convert a Model to and from its message on the control plane.
#pragma once

#include "absl/status/statusor.h"
#include "model/model.h"
#include "proto/model.pb.h"

namespace banyan::model {

void ToProto(const Model& model, proto::Model& message);

// The result has passed Validate.
absl::StatusOr<Model> FromProto(const proto::Model& message);

}  // namespace banyan::model
