// A Model on the control plane.
#pragma once

#include "absl/status/statusor.h"
#include "model/model.h"

namespace banyan {
namespace proto {
class Model;
}  // namespace proto

void ToProto(const Model& model, proto::Model& message);

// The result has passed Validate.
absl::StatusOr<Model> FromProto(const proto::Model& message);

}  // namespace banyan
