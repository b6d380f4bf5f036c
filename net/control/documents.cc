#include "net/control/documents.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/units.h"
#include "model/checksum.h"
#include "net/wire/frame.h"

namespace banyan::net {
namespace {

constexpr size_t kMaxRecentBytes = 128 * kMiB;

}  // namespace

Document::Document(std::string body)
    : body_(std::make_shared<const std::string>(std::move(body))),
      digest_(model::Checksum(std::as_bytes(std::span(*body_)))) {}

bool RecentDocuments::Recall(uint64_t digest) {
  const auto found = std::ranges::find(recent_, digest, &Document::digest);
  if (found != recent_.end()) recent_.splice(recent_.begin(), recent_, found);
  return found != recent_.end();
}

void RecentDocuments::Remember(Document document) {
  bytes_ += document.body().size();
  recent_.push_front(std::move(document));
  for (; recent_.size() > capacity_ || bytes_ > kMaxRecentBytes; recent_.pop_back())
    bytes_ -= recent_.back().body().size();
}

void RecentDocuments::Pack(const Document& document, proto::Document& out) {
  out.Clear();
  out.set_digest(document.digest());
  if (Recall(document.digest())) return;
  out.set_body(document.body());
  Remember(document);
}

absl::StatusOr<Document> RecentDocuments::Unpack(const proto::Document& in) {
  if (!in.has_body()) {
    if (Recall(in.digest())) return recent_.front();
    return ProtocolError("a list is named that the session has not carried");
  }
  Document document(in.body());
  if (document.digest() != in.digest()) return ProtocolError("a list does not match its digest");
  Remember(document);
  return document;
}

}  // namespace banyan::net
