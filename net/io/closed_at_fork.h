// While a ClosedAtFork lives, a forked child does not keep its descriptor open. A data loader's
// child would otherwise hide its parent's death from the parent's peers. Any thread may make one.
#pragma once

namespace banyan::net {

class ClosedAtFork {
 public:
  // The descriptor must stay open for as long as this object lives.
  explicit ClosedAtFork(int descriptor);
  ClosedAtFork(const ClosedAtFork&) = delete;
  ClosedAtFork& operator=(const ClosedAtFork&) = delete;
  ~ClosedAtFork();

 private:
  const int descriptor_;
};

}  // namespace banyan::net
