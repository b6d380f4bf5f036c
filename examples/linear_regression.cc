// Fits y = 3x - 1 on data that is split over the workers.
//
//   banyan run -n 4 -- ./linear_regression
#include <banyan/worker.h>

#include <array>
#include <cstdio>

int Fail(const banyan::Status& status) {
  std::fprintf(stderr, "%s\n", status.message().c_str());
  return 1;
}

int main() {
  std::array<float, 2> line = {0, 0};  // The line has a slope and an intercept.
  std::array<float, 2> gradient = {0, 0};

  auto worker = banyan::Worker::Join();  // The rank and the scheduler come from the environment.
  if (!worker.ok()) return Fail(worker.status());
  banyan::Status status = worker->Declare({{"line", {2}, line}}, {banyan::Sgd{0.2, 0.8}});

  // A worker that is restarted goes on from the job's round.
  while (status.ok() && worker->round() < 200) {
    gradient = {0, 0};
    for (int i = 0; i < 10; ++i) {
      const float x = 0.1F * (i + 1.0F * worker->rank() / worker->workers());
      const float error = (line[0] * x + line[1]) - (3 * x - 1);
      gradient = {gradient[0] + error * x / 10, gradient[1] + error / 10};
    }
    worker->Pull("line", line);
    worker->Push("line", gradient);
    status = worker->EndRound().Wait();
  }
  if (!status.ok()) return Fail(status);
  if (worker->rank() == 0) std::printf("y = %.3f x %+.3f\n", line[0], line[1]);
}
