// A Document is a long list that mostly stays the same from one version of a feed to the next, such
// as its tensors' names. A session carries each only once, and after that its digest.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "proto/feed.pb.h"

namespace banyan::net {

// A version's metadata goes with every message that names the version.
inline constexpr size_t kMaxMetadataBytes = 16 * 1024;

// Copies share the bytes, which never change.
class Document {
 public:
  Document() : Document(std::string()) {}
  explicit Document(std::string body);

  uint64_t digest() const { return digest_; }
  const std::string& body() const { return *body_; }

 private:
  std::shared_ptr<const std::string> body_;
  uint64_t digest_;
};

// RecentDocuments is the cache at one end of one direction of a session. Both ends must see every
// document, in the same order, so that they forget the same ones.
class RecentDocuments {
 public:
  static RecentDocuments ToScheduler() { return RecentDocuments(2); }
  // A source is given a list for each leg.
  static RecentDocuments FromScheduler() { return RecentDocuments(512); }

  void Pack(const Document& document, proto::Document& out);
  absl::StatusOr<Document> Unpack(const proto::Document& in);

 private:
  explicit RecentDocuments(size_t capacity) : capacity_(capacity) {}

  // Returns whether the document is in the cache, and if so moves it to the front.
  bool Recall(uint64_t digest);
  void Remember(Document document);

  size_t capacity_;
  size_t bytes_ = 0;
  std::list<Document> recent_;
};

}  // namespace banyan::net
