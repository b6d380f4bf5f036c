#include "net/transport/tls_channel.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <asio/io_context.hpp>
#include <asio/post.hpp>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "base/units.h"

namespace banyan::net {
namespace {

// Each direction buffers this much of records, so that one system call moves several.
constexpr size_t kBufferBytes = 128 * kKiB;

// OpenSSL works on two buffers, and TlsChannel moves their records from and to the inner channel.
class TlsChannel final : public Channel,
                         public Channel::Waiter,
                         public std::enable_shared_from_this<TlsChannel> {
 public:
  TlsChannel(asio::io_context& io, std::shared_ptr<Channel> inner, const TlsFiles& tls, bool dialer)
      : io_(io), inner_(std::move(inner)), ssl_(SSL_new(tls.context.get()), SSL_free) {
    BIO* own = nullptr;
    BIO* records = nullptr;
    CHECK(ssl_ != nullptr && BIO_new_bio_pair(&own, kBufferBytes, &records, kBufferBytes) == 1);
    records_.reset(records);
    SSL_set_bio(ssl_.get(), own, own);
    SSL_set_mode(ssl_.get(), SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    dialer ? SSL_set_connect_state(ssl_.get()) : SSL_set_accept_state(ssl_.get());
  }

  absl::StatusOr<size_t> Move(Direction direction, std::span<iovec> vectors) override {
    size_t moved = 0;
    for (const iovec& vector : vectors) {
      const size_t bytes = MoveOne(direction, static_cast<char*>(vector.iov_base), vector.iov_len);
      moved += bytes;
      if (bytes < vector.iov_len) break;
    }
    SendRecords();
    if (moved > 0) return moved;
    if (!failure_.ok()) return failure_;
    if (direction == kRead && !ended_.ok()) return ended_;
    return 0;
  }

  absl::Duration round_trip() const override { return inner_->round_trip(); }
  bool over_tcp() const override { return inner_->over_tcp(); }
  std::optional<absl::Duration> HeldByPeer() override { return inner_->HeldByPeer(); }
  size_t Backlog() override { return BIO_ctrl_pending(records_.get()) + inner_->Backlog(); }
  void EndWrites() override {
    writes_ended_ = true;
    SendRecords();
  }

 private:
  size_t MoveOne(Direction direction, char* data, size_t size) {
    size_t moved = 0;
    while (moved < size && failure_.ok()) {
      size_t bytes = 0;
      ERR_clear_error();
      const int result = direction == kRead
                             ? SSL_read_ex(ssl_.get(), data + moved, size - moved, &bytes)
                             : SSL_write_ex(ssl_.get(), data + moved, size - moved, &bytes);
      moved += bytes;
      if (result != 1 && !Serve(direction, SSL_get_error(ssl_.get(), result))) break;
    }
    return moved;
  }

  // Does what OpenSSL waits for. Returns whether to try again.
  bool Serve(Direction direction, int need) {
    if (need == SSL_ERROR_WANT_WRITE) return SendRecords();
    if (need == SSL_ERROR_WANT_READ) {
      SendRecords();
      const bool received = ReceiveRecords();
      // The records may hold more than this write's part of the handshake.
      if (direction == kWrite && (received || !ended_.ok())) WakeSoon();
      return received;
    }
    const char* reason = ERR_reason_error_string(ERR_peek_error());
    failure_ = need == SSL_ERROR_ZERO_RETURN
                   ? PeerClosed()
                   : absl::UnavailableError(
                         absl::StrCat("TLS: ", reason != nullptr ? reason : "it failed",
                                      "; all processes need certificates from one --tls-ca"));
    WakeSoon();
    return false;
  }

  bool ReceiveRecords() {
    char* room = nullptr;
    const int size = BIO_nwrite0(records_.get(), &room);
    if (size <= 0 || !ended_.ok()) return false;
    iovec vector{room, static_cast<size_t>(size)};
    const absl::StatusOr<size_t> bytes = inner_->Move(kRead, {&vector, 1});
    ended_ = bytes.status();
    return bytes.value_or(0) > 0 && BIO_nwrite(records_.get(), &room, static_cast<int>(*bytes)) > 0;
  }

  // Returns whether any went. The rest go when the inner channel has room.
  bool SendRecords() {
    bool sent = false;
    char* start = nullptr;
    while (BIO_ctrl_pending(records_.get()) > 0) {
      const int size = BIO_nread0(records_.get(), &start);
      iovec vector{start, static_cast<size_t>(size)};
      // The reading side reports a break.
      const size_t bytes = inner_->Move(kWrite, {&vector, 1}).value_or(size);
      if (bytes > 0) sent = BIO_nread(records_.get(), &start, static_cast<int>(bytes)) > 0;
      if (bytes == vector.iov_len) continue;
      inner_->Await(kWrite, shared_from_this());
      return sent;
    }
    if (writes_ended_) inner_->EndWrites();
    return sent;
  }

  void Watch(Direction direction) override {
    const bool greeting = SSL_is_init_finished(ssl_.get()) == 0;
    const bool buffered = SSL_pending(ssl_.get()) > 0 || BIO_ctrl_wpending(records_.get()) > 0;
    if (!failure_.ok() || (direction == kRead && (buffered || !ended_.ok()))) return WakeSoon();
    inner_->Await(greeting ? kRead : direction, shared_from_this());
  }

  void OnReady(Direction direction) override {
    const std::shared_ptr<TlsChannel> alive = shared_from_this();
    if (direction == kWrite) SendRecords();
    // The first write waits for the handshake, which reading drives.
    const bool greeting = SSL_is_init_finished(ssl_.get()) == 0;
    Wake(direction);
    if (greeting && direction == kRead) Wake(kWrite);
  }

  void WakeSoon() {
    asio::post(io_, [self = shared_from_this()] {
      self->Wake(kRead);
      self->Wake(kWrite);
    });
  }

  void Release() override { inner_->Close(); }

  asio::io_context& io_;
  const std::shared_ptr<Channel> inner_;
  const std::unique_ptr<SSL, void (*)(SSL*)> ssl_;
  std::unique_ptr<BIO, int (*)(BIO*)> records_{nullptr, BIO_free};
  absl::Status ended_;    // This says why no more records come.
  absl::Status failure_;  // An error from the TLS library is kept here, and fails later calls.
  bool writes_ended_ = false;
};

}  // namespace

std::shared_ptr<Channel> WrapInTls(asio::io_context& io, std::shared_ptr<Channel> inner,
                                   const TlsFiles& tls, Handshake::Side side) {
  return std::make_shared<TlsChannel>(io, std::move(inner), tls, side == Handshake::Side::kDialer);
}

}  // namespace banyan::net
