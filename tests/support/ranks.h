// Workers on threads of the test's own process, through the public API. Catch2's assertions are for
// the main thread, so each rank returns its status and leaves its results in the caller's
// variables.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "banyan/worker.h"
#include "tests/support/daemons.h"

#define RETURN_UNLESS_OK(expression)                                                      \
  do {                                                                                    \
    if (banyan::Status rank_status = (expression); !rank_status.ok()) return rank_status; \
  } while (false)

namespace banyan::testing {

// Runs `body` as ranks 0 to `workers` - 1 on nodes w0 and up, and closes each worker after it.
inline std::vector<Status> RunRanks(const Daemons& daemons, int workers, Options options,
                                    const std::function<Status(Worker&)>& body) {
  options.scheduler = daemons.address();
  options.workers = workers;
  if (!options.timeout_seconds) options.timeout_seconds = 60;
  std::vector<Status> statuses(workers);
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < workers; ++rank) {
    options.rank = rank;
    options.node = "w" + std::to_string(rank);
    threads.emplace_back([&body, &status = statuses[rank], options] {
      Result<Worker> worker = Worker::Join(options);
      status = worker.ok() ? body(*worker) : worker.status();
      if (status.ok()) status = worker->Close();
    });
  }
  threads.clear();
  return statuses;
}

inline Status Expect(bool condition, const std::string& what) {
  return condition ? Status() : Status(Status::Code::kFailed, "expected that " + what + ". ");
}

// It is empty where all are OK.
inline std::string Errors(const std::vector<Status>& statuses) {
  std::string errors;
  for (const Status& status : statuses) errors += status.message();
  return errors;
}

inline void CheckAllOk(const std::vector<Status>& statuses) {
  const std::string errors = Errors(statuses);
  INFO(errors);
  CHECK(errors.empty());
}

}  // namespace banyan::testing
