#include "net/wire/tls_files.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <cerrno>
#include <cstring>
#include <fstream>

#include "base/status.h"
#include "base/text.h"
#include "base/units.h"

namespace banyan::net {
namespace {

absl::StatusOr<std::string> ReadPem(std::string_view flag, const std::string& path) {
  if (path.empty())
    return Invalid("TLS needs --tls-ca, --tls-cert and --tls-key, and lacks ", flag);
  std::ifstream file(path, std::ios::binary);
  std::string text(kMiB, '\0');
  file.read(text.data(), static_cast<std::streamsize>(text.size()));
  if (file) return Invalid(flag, " ", Quoted(path), " has ", FormatSize(kMiB), " or more");
  if (!file.eof()) return Invalid(flag, " ", Quoted(path), ": ", std::strerror(errno));
  text.resize(file.gcount());
  return text;
}

absl::Status Refuse(std::string_view flag, const std::string& path, std::string_view wanted) {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return Invalid(flag, " ", Quoted(path), " is not ", wanted, reason != nullptr ? ": " : "",
                 reason != nullptr ? reason : "");
}

// Checks the certificate as peers will, both for a client and for a server.
absl::Status CheckOwnCertificate(SSL_CTX* context, const std::string& path) {
  STACK_OF(X509)* chain = nullptr;
  SSL_CTX_get0_chain_certs(context, static_cast<void*>(&chain));
  for (const int purpose : {X509_PURPOSE_SSL_CLIENT, X509_PURPOSE_SSL_SERVER}) {
    const std::unique_ptr<X509_STORE_CTX, void (*)(X509_STORE_CTX*)> check(X509_STORE_CTX_new(),
                                                                           X509_STORE_CTX_free);
    X509_STORE_CTX_init(check.get(), SSL_CTX_get_cert_store(context),
                        SSL_CTX_get0_certificate(context), chain);
    X509_STORE_CTX_set_purpose(check.get(), purpose);
    if (X509_verify_cert(check.get()) == 1) continue;
    return Invalid("--tls-cert ", Quoted(path), " is not one that --tls-ca accepts from a ",
                   purpose == X509_PURPOSE_SSL_CLIENT ? "client: " : "server: ",
                   X509_verify_cert_error_string(X509_STORE_CTX_get_error(check.get())));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::shared_ptr<const TlsFiles>> TlsFiles::Read(const std::string& authority,
                                                               const std::string& certificate,
                                                               const std::string& key) {
  if (authority.empty() && certificate.empty() && key.empty()) return nullptr;
  auto files = std::make_shared<TlsFiles>();
  BANYAN_ASSIGN_OR_RETURN(files->authority, ReadPem("--tls-ca", authority));
  BANYAN_ASSIGN_OR_RETURN(files->certificate, ReadPem("--tls-cert", certificate));
  BANYAN_ASSIGN_OR_RETURN(files->key, ReadPem("--tls-key", key));

  files->context.reset(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX* context = files->context.get();
  if (context == nullptr) return absl::InternalError("OpenSSL cannot start");
  SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
  // AES-128 comes first, as the fastest where the processor has instructions for it.
  SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384");
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_CTX_set_num_tickets(context, 0);
  // Otherwise OpenSSL would ask the terminal for an encrypted key's password.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });
  ERR_clear_error();
  if (SSL_CTX_load_verify_file(context, authority.c_str()) != 1) {
    return Refuse("--tls-ca", authority, "a certificate in PEM");
  }
  if (SSL_CTX_use_certificate_chain_file(context, certificate.c_str()) != 1) {
    return Refuse("--tls-cert", certificate, "a certificate in PEM");
  }
  if (SSL_CTX_use_PrivateKey_file(context, key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context) != 1) {
    return Refuse("--tls-key", key, "the certificate's key, in PEM and without a password");
  }
  BANYAN_RETURN_IF_ERROR(CheckOwnCertificate(context, certificate));
  return files;
}

}  // namespace banyan::net
