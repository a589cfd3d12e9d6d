#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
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

/// Reads only ca.crt, which is all that it takes to check a certificate. Throws InvalidArgument.
std::string read_authority(const std::filesystem::path& folder);

/// Signs `text` with the certificate's key.
std::string sign_with_key(const TlsFiles& tls, std::string_view text);

/// Returns the name of the peer that signed `text`. Returns nothing unless `certificate` is valid
/// under `authority`, and `signature` was made with its key. Both may come from a stranger.
std::optional<std::string> find_signer(const std::string& authority, const std::string& certificate,
                                       std::string_view text, std::string_view signature);

/// Makes the authority if the folder has none, and a certificate for each peer that has no valid
/// one. Returns the names of those peers.
std::vector<std::string> make_certificates(const std::filesystem::path& folder,
                                           const std::vector<std::string>& names, int days);

}  // namespace rumor
