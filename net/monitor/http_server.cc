#include "net/monitor/http_server.h"

#define CPPHTTPLIB_OPENSSL_SUPPORT
#define CPPHTTPLIB_LISTEN_BACKLOG 128
#include <httplib.h>

#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "net/io/signals_blocked.h"
#include "net/monitor/cannot_listen.h"
#include "net/monitor/peer_user.h"

namespace banyan::net {
namespace {

constexpr size_t kMaxThreads = 64;
constexpr size_t kMaxQueued = 256;
constexpr time_t kSecondsOfSilence = 3;
constexpr const char* kText = "text/plain; charset=utf-8";

// The key may come as a bearer token, or as the password of any user.
bool HasViewerKey(std::string_view header, const ClusterKey& key) {
  std::string given(absl::StripAsciiWhitespace(header.substr(header.find(' ') + 1)));
  if (std::string pair; absl::StartsWithIgnoreCase(header, "Basic ")) {
    given = absl::Base64Unescape(given, &pair) ? pair.substr(pair.find(':') + 1) : "";
  }
  std::string signature;
  return absl::HexStringToBytes(given, &signature) &&
         key.Verify(ClusterKey::Use::kViewer, "", signature);
}

// Another site's script could reach loopback through a name of its own that resolves there.
bool NamesLoopback(const std::string& header) {
  const std::string host = ParseHostPort(header).value_or(HostPort()).host;
  return host == "localhost" || IsLoopback(host);
}

// Without BANYAN_TOKEN, the key is the user's own, so that user and root could read it anyway.
bool IsFromOwnUserOrRoot(const httplib::Request& request) {
  const std::optional<uid_t> user =
      UserOfPeer({request.remote_addr, static_cast<uint16_t>(request.remote_port)},
                 {request.local_addr, static_cast<uint16_t>(request.local_port)});
  return user == geteuid() || user == 0;
}

httplib::Server::HandlerResponse Guard(const ClusterKey& key, bool on_loopback,
                                       const httplib::Request& request,
                                       httplib::Response& response) {
  if (!key.open() && !HasViewerKey(request.get_header_value("Authorization"), key) &&
      (key.given() || !IsFromOwnUserOrRoot(request))) {
    response.status = httplib::Unauthorized_401;
    response.set_header("WWW-Authenticate", "Basic realm=\"Banyan\"");
    response.set_content("The password is what `banyan viewer-key` prints, for any user.\n", kText);
  } else if (!key.given() && on_loopback && !NamesLoopback(request.get_header_value("Host"))) {
    response.status = httplib::Forbidden_403;
    response.set_content("Without BANYAN_TOKEN, the address must be localhost.\n", kText);
  } else if (request.method != "GET" && request.method != "HEAD") {
    response.status = httplib::MethodNotAllowed_405;
    response.set_header("Allow", "GET, HEAD");
  } else {
    return httplib::Server::HandlerResponse::Unhandled;
  }
  return httplib::Server::HandlerResponse::Handled;
}

std::unique_ptr<httplib::Server> NewServer(const TlsFiles* tls) {
  if (tls == nullptr) return std::make_unique<httplib::Server>();
  return std::make_unique<httplib::SSLServer>(httplib::SSLServer::PemMemory{
      tls->certificate.c_str(), tls->certificate.size(), tls->key.c_str(), tls->key.size(),
      tls->authority.c_str(), tls->authority.size(), nullptr});
}

void Configure(httplib::Server& server) {
  // The library's own choice, SO_REUSEPORT, would let two daemons share a port.
  server.set_socket_options([](int socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  });
  server.new_task_queue = [] { return new httplib::ThreadPool(1, kMaxThreads, kMaxQueued); };
  server.set_keep_alive_max_count(1);
  server.set_keep_alive_timeout(kSecondsOfSilence);
  server.set_read_timeout(kSecondsOfSilence);
  server.set_payload_max_length(1024);
  server.set_default_headers(
      {{"Content-Security-Policy",
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"},
       {"X-Content-Type-Options", "nosniff"},
       {"Cache-Control", "no-store"}});
}

}  // namespace

std::string EncodeQueryValue(const std::string& text) {
  return httplib::encode_uri_component(text);
}

std::string ViewerKey(const ClusterKey& key) {
  return absl::BytesToHexString(key.Sign(ClusterKey::Use::kViewer, ""));
}

struct HttpServer::State {
  std::unique_ptr<httplib::Server> server;
  int port = -1;
  absl::Notification ended;
};

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const HostPort& bind,
                                                              const ClusterKey& key,
                                                              const std::vector<Route>& routes) {
  auto state = std::make_shared<State>(NewServer(key.tls().get()));
  httplib::Server& server = *state->server;
  if (!server.is_valid()) return absl::InternalError("the TLS files cannot serve HTTPS");
  Configure(server);
  server.set_pre_routing_handler(std::bind_front(Guard, key, IsLoopback(bind.host)));
  for (const Route& route : routes) {
    server.Get(route.path, [route](const httplib::Request& request, httplib::Response& response) {
      absl::StatusOr<std::string> body =
          route.answer({request.params.begin(), request.params.end()});
      if (body.ok()) return response.set_content(*std::move(body), route.content_type);
      response.status = httplib::ServiceUnavailable_503;
      response.set_content(absl::StrCat(body.status().message(), "\n"), kText);
    });
  }
  if (bind.port == 0) {
    state->port = server.bind_to_any_port(bind.host);
  } else if (server.bind_to_port(bind.host, bind.port)) {
    state->port = bind.port;
  }
  if (state->port < 0) return CannotListen(bind);
  const SignalsBlocked blocked;
  std::thread([state] {
    state->server->listen_after_bind();
    state->ended.Notify();
  }).detach();
  server.wait_until_ready();
  return std::unique_ptr<HttpServer>(new HttpServer(std::move(state)));
}

HttpServer::~HttpServer() {
  state_->server->stop();
  state_->ended.WaitForNotificationWithTimeout(absl::Seconds(1));
}

uint16_t HttpServer::port() const { return static_cast<uint16_t>(state_->port); }

}  // namespace banyan::net
