#pragma once

#include <string>
#include <string_view>

namespace rumor {

/// 32 unpredictable bytes, in hexadecimal: a token or a nonce.
std::string random_secret();

/// HMAC-SHA256 of `text`, keyed by the token.
std::string sign(const std::string& token, std::string_view text);

/// Checks a signature, in constant time.
[[nodiscard]] bool is_signed(const std::string& token, std::string_view text, std::string_view mac);

}  // namespace rumor
