#include "tests/support/certificates.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <functional>
#include <memory>

#include "absl/log/check.h"
#include "tests/support/process.h"

namespace banyan::testing {

namespace {

using Key = std::unique_ptr<EVP_PKEY, void (*)(EVP_PKEY*)>;
using Certificate = std::unique_ptr<X509, void (*)(X509*)>;

Key NewKey() { return {EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free}; }

// An authority has no `issuer`.
Certificate Issue(const Key& key, const X509* issuer, const Key& signer, int seconds) {
  Certificate made(X509_new(), X509_free);
  X509_set_version(made.get(), X509_VERSION_3);
  ASN1_INTEGER_set(X509_get_serialNumber(made.get()), 1);
  X509_gmtime_adj(X509_getm_notBefore(made.get()), -86400);
  X509_gmtime_adj(X509_getm_notAfter(made.get()), seconds);
  static int issued = 0;
  const std::string name =
      (issuer != nullptr ? "member " : "authority ") + std::to_string(++issued);
  X509_NAME_add_entry_by_txt(X509_get_subject_name(made.get()), "CN", MBSTRING_ASC,
                             reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0);
  X509_set_issuer_name(made.get(), X509_get_subject_name(issuer != nullptr ? issuer : made.get()));
  X509_set_pubkey(made.get(), key.get());
  X509_EXTENSION* limits = X509V3_EXT_conf_nid(nullptr, nullptr, NID_basic_constraints,
                                               issuer != nullptr ? "CA:FALSE" : "critical,CA:TRUE");
  X509_add_ext(made.get(), limits, -1);
  X509_EXTENSION_free(limits);
  CHECK_GT(X509_sign(made.get(), signer.get(), EVP_sha256()), 0);
  return made;
}

std::string WritePem(const std::string& name, const std::function<int(BIO*)>& write) {
  std::string path = ScratchPath(name);
  BIO* file = BIO_new_file(path.c_str(), "w");
  CHECK_EQ(write(file), 1);
  BIO_free(file);
  return path;
}

}  // namespace

Certificates MakeCertificates(int seconds) {
  const Key authority_key = NewKey();
  const Key key = NewKey();
  const Certificate authority = Issue(authority_key, nullptr, authority_key, 3600);
  const Certificate member = Issue(key, authority.get(), authority_key, seconds);
  return {WritePem("ca.pem", [&](BIO* file) { return PEM_write_bio_X509(file, authority.get()); }),
          WritePem("cert.pem", [&](BIO* file) { return PEM_write_bio_X509(file, member.get()); }),
          WritePem("key.pem", [&](BIO* file) {
            return PEM_write_bio_PrivateKey(file, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
          })};
}

}  // namespace banyan::testing
