#include "planning/partition/workload.h"

#include <algorithm>

#include "base/status.h"
#include "base/text.h"

namespace banyan::partition {
namespace {

// Costs are not linear in the size, so there is no telling them beyond the sizes that were tried.
std::vector<Batching> BatchingsOf(const std::vector<uint32_t>& sizes, uint32_t batch,
                                  uint32_t least) {
  std::vector<Batching> batchings;
  for (uint32_t count = least; count <= std::min(batch, kMaxMicroBatches); ++count) {
    const uint32_t size = batch / count;
    if (batch % count != 0 || size < sizes.front() || size > sizes.back()) continue;
    const size_t above = std::ranges::lower_bound(sizes, size) - sizes.begin();
    if (sizes[above] == size) {
      batchings.push_back({count, size, above, above, 0});
    } else {
      const double past = size - sizes[above - 1];
      batchings.push_back(
          {count, size, above - 1, above, past / (sizes[above] - sizes[above - 1])});
    }
  }
  return batchings;
}

}  // namespace

absl::StatusOr<Workload> Workload::Make(const Profile& profile, const Terms& terms) {
  const std::vector<Layer>& layers = profile.layers;
  if (layers.size() < terms.stages) {
    return Invalid("there are ", terms.stages, " stages to fill, but the profile ends with ",
                   DescribeLayer(layers.size() - 1, layers.back().name),
                   "; give fewer hosts, or more --replicas");
  }
  if (terms.batch % terms.replicas != 0) {
    return Invalid("a batch of ", terms.batch, " does not divide among ", terms.replicas,
                   " replicas");
  }
  const uint32_t own = terms.batch / terms.replicas;
  const uint32_t least = terms.schedule == Schedule::kOneFOneB ? terms.stages : 1;
  Workload workload;
  workload.terms_ = terms;
  workload.batchings_ = BatchingsOf(profile.sizes, own, least);
  if (workload.batchings_.empty()) {
    return Invalid("a replica's batch of ", own, " does not divide into ", least, " to ",
                   kMaxMicroBatches, " equal micro-batches", least > 1 ? ", as 1F1B needs," : "",
                   " of a size from ", profile.sizes.front(), " to ", profile.sizes.back(),
                   "; change --batch, or profile other sizes");
  }

  workload.parameter_bytes_ = {0};
  workload.sums_.assign(profile.sizes.size(), std::vector<Sample>(layers.size() + 1));
  for (size_t index = 0; index < layers.size(); ++index) {
    workload.parameter_bytes_.push_back(workload.parameter_bytes_.back() +
                                        layers[index].parameter_bytes);
    for (size_t size = 0; size < profile.sizes.size(); ++size) {
      const Sample& sum = workload.sums_[size][index];
      const Sample& added = layers[index].samples[size];
      workload.sums_[size][index + 1] = {sum.forward_s + added.forward_s,
                                         sum.backward_s + added.backward_s, added.activation_bytes,
                                         sum.saved_bytes + added.saved_bytes};
    }
  }
  return workload;
}

}  // namespace banyan::partition
