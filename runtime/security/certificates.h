#pragma once

#include <filesystem>
#include <string>
#include <vector>

// The folder of a run's certificates: ca.crt, ca.key, peers/NAME.crt and peers/NAME.key.
namespace rumor {

/// The host name in every peer's certificate. A peer's own name is its common name, so certificates
/// outlast a change of address.
inline constexpr const char* kCertifiedHost = "peer.rumor.invalid";

/// In PEM.
struct TlsFiles {
  std::string authority;
  std::string certificate;
  std::string key;
};

/// Reads that peer's files; with no name, any peer's that has a key there. Throws InvalidArgument
/// unless the certificate is valid now, is that peer's, and fits the key and the authority.
TlsFiles read_tls_files(const std::filesystem::path& folder, const std::string& name);

/// Makes the authority if the folder has none, and certificates for those peers that have no valid
/// one. Returns their names.
std::vector<std::string> make_certificates(const std::filesystem::path& folder,
                                           const std::vector<std::string>& names, int days);

}  // namespace rumor
