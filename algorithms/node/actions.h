#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "algorithms/node/messages.h"

// What passes between a Node and the network, apart from messages.
namespace rumor {

/// What each end says of itself before a link opens.
struct Hello {
  std::string name{};
  std::uint64_t instance = 0;  ///< As in Member.
  std::uint64_t run = 0;       ///< 0 until it has weights.
  bool fresh = true;           ///< It has no weights, and has heard of no fault.
};

/// The part of an instance that the peers of one process have in common.
inline constexpr std::uint64_t kProcessBits = 0xffffffff00000000;

/// A link is lost after silence for this share of the failure timeout, so that the graph has healed
/// by the timeout.
inline constexpr double kSilenceShare = 0.8;

/// Why a link has closed, or did not open.
struct LinkEnd {
  enum class Kind {
    kLost,      ///< The stream broke, or nothing answered.
    kSilent,    ///< Nothing came for the timeout.
    kDeclined,  ///< One end does not want the link now.
    kRefused,   ///< The ends do not fit, and `text` is a whole sentence on why.
    kStranger,  ///< The same, of a caller that may have given a false name.
  };
  Kind kind = Kind::kLost;
  std::string text{};
};

struct Notice {
  enum class Level { kDebug, kInfo, kWarning };
  Level level = Level::kInfo;
  std::string text;
};

/// Carry these out in the order of the fields.
struct Actions {
  Outbox messages{};  ///< A Leave closes its link.
  std::vector<Rank> hangups{};
  std::vector<Rank> dials{};  ///< Each must end in `on_open` or `on_unopened`.
  std::vector<Notice> notices{};
};

}  // namespace rumor
