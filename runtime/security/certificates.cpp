#include "runtime/security/certificates.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <rumor/error.h>

#include <algorithm>
#include <array>
#include <memory>
#include <set>

#include "core/util/text.h"
#include "runtime/security/token.h"
#include "runtime/util/files.h"
#include "topology/topology.h"

namespace rumor {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxPemBytes = std::size_t{1} << 20;
constexpr int kAuthorityDays = 36'500;
// Certificates start a day early, because machines' clocks differ.
constexpr long kBackdatedSeconds = 86'400;

template <auto Free>
struct Freer {
  void operator()(auto* it) const { Free(it); }
};

template <typename T, auto Free>
using Owned = std::unique_ptr<T, Freer<Free>>;
using Certificate = Owned<X509, X509_free>;
using Key = Owned<EVP_PKEY, EVP_PKEY_free>;
using Buffer = Owned<BIO, BIO_free>;

struct Pair {
  Certificate certificate;
  Key key;
};

void require(bool ok) {
  if (ok) return;
  const char* cause = ERR_reason_error_string(ERR_get_error());
  throw Error(
      cat("OpenSSL failed on a certificate or key: ", cause ? cause : "no reason given", "."));
}

fs::path stem_of(const fs::path& folder, const std::string& name) {
  return folder / "peers" / name;
}
fs::path with(fs::path stem, const char* extension) { return stem += extension; }

// Returns null if the text is malformed.
template <typename Result, typename Read>
Result parse_pem(const std::string& text, const Read& read) {
  const Buffer buffer(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
  // An empty password keeps OpenSSL from asking the terminal for one.
  std::array<char, 1> password{};
  Result result(read(buffer.get(), nullptr, nullptr, password.data()));
  ERR_clear_error();
  return result;
}

template <typename Result, typename Read>
Result parse(const fs::path& file, const Read& read, const char* what) {
  auto result = parse_pem<Result>(read_file(file, kMaxPemBytes), read);
  if (!result) throw InvalidArgument(cat(file.string(), " holds no ", what, " in PEM form."));
  return result;
}

Certificate read_certificate(const fs::path& file) {
  return parse<Certificate>(file, PEM_read_bio_X509, "certificate");
}

struct ChainFreer {
  void operator()(STACK_OF(X509) * it) const { sk_X509_pop_free(it, X509_free); }
};
using Chain = std::unique_ptr<STACK_OF(X509), ChainFreer>;

// A file may hold several authorities, or a certificate with its intermediates.
STACK_OF(X509) *
    read_pem_chain(BIO* buffer, void* /*reuse*/, pem_password_cb* ask, void* password) {
  Chain chain(sk_X509_new_null());
  for (X509* next = nullptr; (next = PEM_read_bio_X509(buffer, nullptr, ask, password)) != nullptr;)
    require(sk_X509_push(chain.get(), next) > 0);
  return sk_X509_num(chain.get()) > 0 ? chain.release() : nullptr;
}

Chain read_chain(const fs::path& file) { return parse<Chain>(file, read_pem_chain, "certificate"); }

// Returns why the chain's first certificate is not valid, or null if it is.
const char* chain_error(const Chain& chain, const Chain& authorities) {
  const Owned<X509_STORE_CTX, X509_STORE_CTX_free> context(X509_STORE_CTX_new());
  require(context && X509_STORE_CTX_init(context.get(), nullptr, sk_X509_value(chain.get(), 0),
                                         chain.get()) == 1);
  X509_STORE_CTX_set0_trusted_stack(context.get(), authorities.get());
  if (X509_verify_cert(context.get()) == 1) return nullptr;
  ERR_clear_error();
  return X509_verify_cert_error_string(X509_STORE_CTX_get_error(context.get()));
}

std::string owner_of(X509* certificate) {
  std::array<char, 256> owner{};
  X509_NAME_get_text_by_NID(X509_get_subject_name(certificate), NID_commonName, owner.data(),
                            owner.size());
  return owner.data();
}

bool is_for_a_peer(X509* certificate) {
  return X509_check_host(certificate, kCertifiedHost, 0, 0, nullptr) == 1;
}

// A peer both accepts connections and dials.
bool allows_both_uses(X509* certificate) {
  return X509_check_purpose(certificate, X509_PURPOSE_SSL_SERVER, 0) == 1 &&
         X509_check_purpose(certificate, X509_PURPOSE_SSL_CLIENT, 0) == 1;
}

const unsigned char* octets(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

Pair read_pair(const fs::path& stem) {
  Pair pair{read_certificate(with(stem, ".crt")),
            parse<Key>(with(stem, ".key"), PEM_read_bio_PrivateKey, "unencrypted private key")};
  if (X509_check_private_key(pair.certificate.get(), pair.key.get()) != 1) {
    ERR_clear_error();
    throw InvalidArgument(cat(stem.string(), ".key is not the key of ", stem.string(), ".crt."));
  }
  return pair;
}

Chain read_authorities(const fs::path& folder) {
  const fs::path file = folder / "ca.crt";
  if (!fs::exists(file)) {
    throw InvalidArgument(cat("there is no ", file.string(), ". Run `rumor certs` on one machine, ",
                              "and copy its files to the others."));
  }
  return read_chain(file);
}

void check_peer(const fs::path& folder, const std::string& name) {
  const fs::path file = with(stem_of(folder, name), ".crt");
  const std::string remedy =
      fs::exists(folder / "ca.key")
          ? cat("Make one with `rumor certs --out ", folder.string(), " --name ", name, "`.")
          : "Check this peer's name, or get a certificate from the machine that has ca.key.";
  const Chain authorities = read_authorities(folder);
  if (!fs::exists(file))
    throw InvalidArgument(cat("there is no certificate ", file.string(), ". ", remedy));
  const Pair pair = read_pair(stem_of(folder, name));

  if (const char* error = chain_error(read_chain(file), authorities))
    throw InvalidArgument(cat(file.string(), " is not valid under ca.crt: ", error, ". ", remedy));
  const std::string owner = owner_of(pair.certificate.get());
  if (name != owner || !is_for_a_peer(pair.certificate.get())) {
    throw InvalidArgument(cat(file.string(), " is made out to ", quote(owner), ", but must have ",
                              "the common name ", quote(name), " and the DNS name ", kCertifiedHost,
                              ". ", remedy));
  }
  if (!allows_both_uses(pair.certificate.get())) {
    throw InvalidArgument(cat(file.string(), " must allow both server and client use (serverAuth ",
                              "and clientAuth), but does not. ", remedy));
  }
}

bool has_valid_certificate(const fs::path& folder, const std::string& name) {
  try {
    check_peer(folder, name);
    return true;
  } catch (const InvalidArgument&) {
    return false;
  }
}

std::string any_peer(const fs::path& folder) {
  std::set<std::string> names;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder / "peers", ignored)) {
    if (entry.path().extension() == ".key") names.insert(entry.path().stem());
  }
  if (names.empty())
    throw InvalidArgument(cat("there is no peer's key in ", (folder / "peers").string(), "."));
  const auto valid = std::ranges::find_if(
      names, [&](const auto& it) { return has_valid_certificate(folder, it); });
  return valid == names.end() ? *names.begin() : *valid;
}

// Without an issuer, this makes a self-signed authority.
Pair issue(const std::string& name, int days, const Pair* issuer) {
  Pair pair{Certificate(X509_new()), Key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"))};
  require(pair.certificate && pair.key);
  X509* it = pair.certificate.get();
  const Pair& signer = issuer != nullptr ? *issuer : pair;
  const std::uint64_t serial = std::stoull(random_secret().substr(0, 15), nullptr, 16) + 1;
  require(X509_set_version(it, X509_VERSION_3) == 1 &&
          ASN1_INTEGER_set_uint64(X509_get_serialNumber(it), serial) == 1 &&
          X509_gmtime_adj(X509_getm_notBefore(it), -kBackdatedSeconds) != nullptr &&
          X509_time_adj_ex(X509_getm_notAfter(it), days, 0, nullptr) != nullptr &&
          X509_set_pubkey(it, pair.key.get()) == 1 &&
          X509_NAME_add_entry_by_txt(X509_get_subject_name(it), "CN", MBSTRING_ASC, octets(name),
                                     -1, -1, 0) == 1 &&
          X509_set_issuer_name(it, X509_get_subject_name(signer.certificate.get())) == 1);

  X509V3_CTX context{};
  X509V3_set_ctx(&context, signer.certificate.get(), it, nullptr, nullptr, 0);
  const auto extend = [&](int kind, const std::string& value) {
    const Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
        X509V3_EXT_conf_nid(nullptr, &context, kind, value.c_str()));
    require(extension && X509_add_ext(it, extension.get(), -1) == 1);
  };
  extend(NID_subject_key_identifier, "hash");
  if (issuer == nullptr) {
    extend(NID_basic_constraints, "critical,CA:TRUE,pathlen:0");
    extend(NID_key_usage, "critical,keyCertSign");
  } else {
    extend(NID_basic_constraints, "critical,CA:FALSE");
    extend(NID_key_usage, "critical,digitalSignature");
    extend(NID_ext_key_usage, "serverAuth,clientAuth");
    extend(NID_authority_key_identifier, "keyid");
    extend(NID_subject_alt_name, cat("DNS:", kCertifiedHost));
  }
  require(X509_sign(it, signer.key.get(), EVP_sha256()) > 0);
  return pair;
}

// The certificate is written last, so that it never exists without its key.
void write_pair(const fs::path& stem, const Pair& pair) {
  const Buffer key(BIO_new(BIO_s_mem()));
  const Buffer certificate(BIO_new(BIO_s_mem()));
  require(key && certificate &&
          PEM_write_bio_PrivateKey(key.get(), pair.key.get(), nullptr, nullptr, 0, nullptr,
                                   nullptr) == 1 &&
          PEM_write_bio_X509(certificate.get(), pair.certificate.get()) == 1);
  const auto text = [](const Buffer& buffer) {
    char* data = nullptr;
    const long size = BIO_get_mem_data(buffer.get(), &data);
    return std::string_view(data, size);
  };
  replace_file(with(stem, ".key"), text(key), 0600);
  replace_file(with(stem, ".crt"), text(certificate));
}

}  // namespace

TlsFiles read_tls_files(const fs::path& folder, const std::string& name) {
  const std::string owner = name.empty() ? any_peer(folder) : name;
  check_peer(folder, owner);
  const fs::path stem = stem_of(folder, owner);
  return {read_file(folder / "ca.crt", kMaxPemBytes), read_file(with(stem, ".crt"), kMaxPemBytes),
          read_file(with(stem, ".key"), kMaxPemBytes)};
}

std::string read_authority(const fs::path& folder) {
  read_authorities(folder);  // Throws if the file is missing or malformed.
  return read_file(folder / "ca.crt", kMaxPemBytes);
}

std::string sign_with_key(const TlsFiles& tls, std::string_view text) {
  const auto key = parse_pem<Key>(tls.key, PEM_read_bio_PrivateKey);
  const Owned<EVP_MD_CTX, EVP_MD_CTX_free> context(EVP_MD_CTX_new());
  require(key && context &&
          EVP_DigestSignInit(context.get(), nullptr, nullptr, nullptr, key.get()) == 1);
  std::string signature(EVP_PKEY_get_size(key.get()), '\0');
  std::size_t size = signature.size();
  require(EVP_DigestSign(context.get(), reinterpret_cast<unsigned char*>(signature.data()), &size,
                         octets(text), text.size()) == 1);
  signature.resize(size);
  return signature;
}

std::optional<std::string> find_signer(const std::string& authority, const std::string& certificate,
                                       std::string_view text, std::string_view signature) {
  const auto chain = parse_pem<Chain>(certificate, read_pem_chain);
  if (!chain || chain_error(chain, parse_pem<Chain>(authority, read_pem_chain)) != nullptr)
    return std::nullopt;
  X509* own = sk_X509_value(chain.get(), 0);
  const Owned<EVP_MD_CTX, EVP_MD_CTX_free> context(EVP_MD_CTX_new());
  const bool valid =
      context && is_for_a_peer(own) &&
      EVP_DigestVerifyInit(context.get(), nullptr, nullptr, nullptr, X509_get0_pubkey(own)) == 1 &&
      EVP_DigestVerify(context.get(), octets(signature), signature.size(), octets(text),
                       text.size()) == 1;
  ERR_clear_error();
  return valid ? std::optional(owner_of(own)) : std::nullopt;
}

std::vector<std::string> make_certificates(const fs::path& folder,
                                           const std::vector<std::string>& names, int days) {
  std::ranges::for_each(names, check_name);
  make_folder(folder / "peers");
  if (!fs::exists(folder / "ca.crt")) {
    write_pair(folder / "ca",
               issue("Rumor CA " + random_secret().substr(0, 8), kAuthorityDays, nullptr));
  }
  const Pair authority = read_pair(folder / "ca");
  std::vector<std::string> made;
  for (const std::string& name : names) {
    if (has_valid_certificate(folder, name)) continue;
    write_pair(stem_of(folder, name), issue(name, days, &authority));
    made.push_back(name);
  }
  return made;
}

}  // namespace rumor
