// What a user may say about RDMA.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace banyan::net {

// CardLimits is what Banyan asks of a card at most. The card's own limits lower it.
struct CardLimits {
  uint32_t message_bytes = UINT32_MAX;
  uint32_t queue_depth = 256;
  uint32_t inline_bytes = 256;
  bool windows = true;  // Whether to use memory windows of type 2.
};

struct RdmaOptions {
  enum class Use { kNever, kWherePossible, kRequired };

  Use use = Use::kWherePossible;
  std::vector<std::string> devices;  // Each is like "mlx5_0" or "mlx5_0:1". Empty means automatic.
  std::optional<uint32_t> gid;
  uint8_t traffic_class = 0;
  CardLimits limits;
};

}  // namespace banyan::net
