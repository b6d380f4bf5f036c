// An HttpServer serves read-only HTTP for browsers and Prometheus, guarded by the cluster's token
// and TLS files. It has threads of its own, on which the handlers run.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "net/io/address.h"
#include "net/wire/cluster_key.h"

namespace banyan::net {

// Returns the password. It follows from the token, and opens nothing but these servers.
std::string ViewerKey(const ClusterKey& key);

std::string EncodeQueryValue(const std::string& text);

class HttpServer {
 public:
  using Query = std::map<std::string, std::string>;
  struct Route {
    std::string path;
    std::string content_type;
    // The handler may outlive the server by a moment, and so owns all that it uses.
    std::function<absl::StatusOr<std::string>(const Query&)> answer;
  };

  // `bind.host` is an ip.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const HostPort& bind,
                                                           const ClusterKey& key,
                                                           const std::vector<Route>& routes);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  // Does not wait for a client that dawdles.
  ~HttpServer();

  uint16_t port() const;

 private:
  struct State;

  explicit HttpServer(std::shared_ptr<State> state) : state_(std::move(state)) {}

  const std::shared_ptr<State> state_;
};

}  // namespace banyan::net
