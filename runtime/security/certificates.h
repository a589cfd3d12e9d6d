#pragma once

#include <filesystem>
#include <string>
#include <vector>

// The folder of a run's certificates: ca.crt, ca.key, peers/NAME.crt and peers/NAME.key.
namespace rumor {

/// The host name in every peer's certificate. The peer's own name is the common name, so a
/// certificate stays valid when its peer's address changes.
inline constexpr const char* kCertifiedHost = "peer.rumor.invalid";

/// The contents of the files, in PEM.
struct TlsFiles {
  std::string authority;
  std::string certificate;
  std::string key;
};

/// Reads that peer's files. Without a name, it reads those of any peer whose key is there. Throws
/// InvalidArgument unless the certificate is valid now, belongs to that peer, and matches the key
/// and the authority.
TlsFiles read_tls_files(const std::filesystem::path& folder, const std::string& name);

/// Makes the authority if the folder has none, and a certificate for each peer that has no valid
/// one. Returns the names of those peers.
std::vector<std::string> make_certificates(const std::filesystem::path& folder,
                                           const std::vector<std::string>& names, int days);

}  // namespace rumor
