// A certificate authority for tests of TLS.
#pragma once

#include <string>

namespace banyan::testing {

// Paths of PEM files.
struct Certificates {
  std::string authority;
  std::string certificate;
  std::string key;
};

// A new authority, and one certificate from it, which is valid for that many seconds more.
Certificates MakeCertificates(int seconds = 3600);

}  // namespace banyan::testing
