#include <openssl/crypto.h>
#include <sys/resource.h>

#include <iostream>

#include "absl/log/initialize.h"
#include "cli/flags/command_line.h"
#include "net/control/quiet_grpc.h"

namespace {

// A scheduler, or a shard under unicast, has a connection for every worker.
void AllowAllDescriptors() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

int main(int argc, char** argv) {
  absl::InitializeLog();
  banyan::net::QuietGrpc();
  // gRPC's threads may outlive main, so OpenSSL must not tear itself down under them.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  AllowAllDescriptors();
  try {
    return banyan::cli::CommandLine().Main(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "banyan: " << error.what() << "\n";
    return 1;
  }
}
