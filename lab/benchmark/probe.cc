// The probe shows what the kernel allows. It is one node of a bare TCP tree, with no faults,
// credits or pacing. Leaves and the root lend their pages to their sockets, and inner nodes pass
// results down without reading them.
//
//   probe allreduce|pull BYTES ROUNDS RANK CHILDREN [PARENT]
//
// A leaf prints its rounds as `banyan worker bench --json` does. Every node prints its CPU time.
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>
#include <iostream>
#include <span>
#include <thread>
#include <vector>

#include "absl/log/check.h"
#include "absl/time/clock.h"
#include "base/json.h"
#include "base/units.h"
#include "kernels/sum.h"

namespace banyan::lab {
namespace {

constexpr size_t kChunkBytes = 256 * kKiB;
constexpr uint16_t kPort = 7600;
// SIGALRM ends a node whose neighbours never come, or never finish.
constexpr unsigned kMaxSeconds = 300;

size_t Moved(ssize_t bytes) {
  PCHECK(bytes > 0);
  return bytes;
}

void Receive(int socket, std::span<std::byte> bytes) {
  PCHECK(Moved(recv(socket, bytes.data(), bytes.size(), MSG_WAITALL)) == bytes.size());
}

void Send(int socket, std::span<const std::byte> bytes) {
  PCHECK(Moved(send(socket, bytes.data(), bytes.size(), 0)) == bytes.size());
}

// A pipe holds references to pages, and has room for a chunk's.
class Pipe {
 public:
  Pipe() { PCHECK(pipe(ends_.data()) == 0 && fcntl(ends_[1], F_SETPIPE_SZ, kMiB) > 0); }

  size_t Fill(int socket, size_t most) {
    return Moved(splice(socket, nullptr, ends_[1], nullptr, most, 0));
  }
  void CopyTo(Pipe& other, size_t bytes) {
    CHECK_EQ(Moved(tee(ends_[0], other.ends_[1], bytes, 0)), bytes);
  }
  void Drain(int socket, size_t bytes) {
    while (bytes > 0) bytes -= Moved(splice(ends_[0], nullptr, socket, nullptr, bytes, 0));
  }
  void Lend(int socket, std::span<std::byte> bytes) {
    while (!bytes.empty()) {
      const iovec pages{bytes.data(), std::min(bytes.size(), kChunkBytes)};
      const size_t taken = Moved(vmsplice(ends_[1], &pages, 1, 0));
      Drain(socket, taken);
      bytes = bytes.subspan(taken);
    }
  }

 private:
  std::array<int, 2> ends_{};
};

int WithoutNagle(int socket) {
  const int on = 1;
  PCHECK(setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0);
  return socket;
}

int Dial(const char* host) {
  const addrinfo hints{.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  CHECK_EQ(getaddrinfo(host, std::to_string(kPort).c_str(), &hints, &found), 0) << host;
  while (true) {
    const int dialed = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(dialed, found->ai_addr, found->ai_addrlen) == 0) return WithoutNagle(dialed);
    close(dialed);
    absl::SleepFor(absl::Milliseconds(10));
  }
}

std::vector<int> Accept(size_t count) {
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  const sockaddr_in any{.sin_family = AF_INET, .sin_port = htons(kPort)};
  PCHECK(bind(listener, reinterpret_cast<const sockaddr*>(&any), sizeof any) == 0 &&
         listen(listener, SOMAXCONN) == 0);
  std::vector<int> children(count);
  for (int& child : children) child = WithoutNagle(accept(listener, nullptr, nullptr));
  return children;
}

class Node {
 public:
  Node(bool reduces, size_t bytes, size_t children, const char* parent)
      : reduces_(reduces),
        bytes_(bytes),
        children_(Accept(children)),
        parent_(parent != nullptr ? Dial(parent) : -1),
        pipes_(children + 1),
        ones_(is_leaf() || !reduces ? bytes / sizeof(float) : 0, 1),
        result_(is_leaf() ? ones_.size() : 0),
        copies_(children, std::vector<float>(kChunkBytes / sizeof(float))) {}

  bool is_leaf() const { return children_.empty(); }

  void Barrier() {
    std::array<std::byte, 1> mark{};
    for (const int child : children_) Receive(child, mark);
    if (!is_root()) Send(parent_, mark);
    if (!is_root()) Receive(parent_, mark);
    for (const int child : children_) Send(child, mark);
  }

  void Round() {
    std::jthread upward;
    if (reduces_) upward = std::jthread([this] { is_leaf() ? LendOnes(parent_) : Reduce(); });
    if (is_leaf()) return Receive(parent_, std::as_writable_bytes(std::span(result_)));
    if (!is_root()) return Forward();
    if (!reduces_) LendOnes(children_.front());
  }

  // Checks that the result, a mean of ones, is one, and clears it for the next round.
  bool Verify() {
    const bool right =
        std::ranges::all_of(result_, [](float value) { return std::abs(value - 1) < 1e-5; });
    std::ranges::fill(result_, 0);
    return right;
  }

 private:
  bool is_root() const { return parent_ < 0; }

  void LendOnes(int socket) {
    pipes_.back().Lend(socket, std::as_writable_bytes(std::span(ones_)));
  }

  void Reduce() {
    std::vector<kernels::Term> terms;
    terms.reserve(copies_.size());
    for (const std::vector<float>& copy : copies_)
      terms.push_back({copy.data(), 1.0F / static_cast<float>(copies_.size())});
    std::vector<float>& mean = copies_.front();
    for (size_t done = 0; done < bytes_; done += kChunkBytes) {
      for (size_t child = 0; child < children_.size(); ++child)
        Receive(children_[child], std::as_writable_bytes(std::span(copies_[child])));
      if (terms.size() > 1)
        kernels::WeightedSum(kernels::ElementType::kFloat32, terms, mean.data(), mean.size());
      Send(is_root() ? children_.front() : parent_, std::as_bytes(std::span(mean)));
    }
  }

  void Forward() {
    for (size_t left = bytes_; left > 0;) {
      const size_t bytes = pipes_.front().Fill(parent_, std::min(left, kChunkBytes));
      for (size_t child = 1; child < children_.size(); ++child)
        pipes_.front().CopyTo(pipes_[child], bytes);
      for (size_t child = 0; child < children_.size(); ++child)
        pipes_[child].Drain(children_[child], bytes);
      left -= bytes;
    }
  }

  const bool reduces_;
  const size_t bytes_;
  const std::vector<int> children_;  // The root has one child.
  const int parent_;
  std::vector<Pipe> pipes_;  // Each child has a pipe, and the last pipe lends `ones_`.
  std::vector<float> ones_;
  std::vector<float> result_;
  std::vector<std::vector<float>> copies_;
};

double UnixSeconds() { return absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()); }

void Run(std::span<char*> words) {
  CHECK(words.size() == 5 || words.size() == 6) << "see the top of probe.cc for its arguments";
  alarm(kMaxSeconds);
  const size_t bytes = std::stoul(words[1]);
  CHECK_EQ(bytes % kChunkBytes, 0U);
  Node node(words[0] == std::string_view("allreduce"), bytes, std::stoul(words[4]),
            words.size() == 6 ? words[5] : nullptr);
  const std::clock_t before = std::clock();
  for (int round = 0; round < std::stoi(words[2]); ++round) {
    node.Barrier();
    const double start = UnixSeconds();
    node.Round();
    const double end = UnixSeconds();
    node.Barrier();
    if (!node.is_leaf()) continue;
    std::cout << JsonLine({{"round", round},
                           {"rank", std::stoi(words[3])},
                           {"start_s", start},
                           {"end_s", end},
                           {"verified", node.Verify()}})
              << "\n";
  }
  std::cout << "cpu " << static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC << "\n";
}

}  // namespace
}  // namespace banyan::lab

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  banyan::lab::Run(std::span(argv, argc).subspan(1));
}
