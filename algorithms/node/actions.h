#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "algorithms/node/messages.h"

// What passes between a Node and the network, apart from messages.
namespace rumor {

/// Identifies one stream. An id is never reused.
using LinkId = std::uint64_t;

/// What each end says about itself before a link opens.
struct Hello {
  std::string name{};
  std::uint64_t instance = 0;  ///< As in Member.
  std::uint64_t run = 0;       ///< The run's id, or 0 until it has weights.
  bool fresh = true;           ///< It has no weights, and has heard of no fault.
  /// On the receiving end: a warning for each soft term in which the two ends differ.
  std::vector<std::string> differences{};
};

/// The bits of an instance that all peers of one process have in common.
inline constexpr std::uint64_t kProcessBits = 0xffffffff00000000;

/// A link counts as lost after silence for this fraction of the failure timeout. That leaves time
/// to repair the graph within the timeout.
inline constexpr double kSilenceShare = 0.8;

/// Why a link has closed, or did not open.
struct LinkEnd {
  enum class Kind {
    kLost,      ///< The stream broke, or nothing answered.
    kSilent,    ///< Nothing arrived for too long.
    kDeclined,  ///< One end does not want the link now.
    kRefused,   ///< The two ends cannot work together. `text` is a whole sentence that says why.
    kStranger,  ///< Like kRefused, for a caller that may have given a false name.
  };
  Kind kind = Kind::kLost;
  std::string text{};
};

struct Notice {
  enum class Level { kDebug, kInfo, kWarning };
  Level level = Level::kInfo;
  std::string text;
};

/// What the runtime must do for a Node, in the order of these fields.
struct Actions {
  void inform(std::string text) { notices.push_back({Notice::Level::kInfo, std::move(text)}); }
  void warn(std::string text) { notices.push_back({Notice::Level::kWarning, std::move(text)}); }

  Outbox messages{};  ///< A Leave closes its link.
  std::vector<Rank> hangups{};
  std::vector<Rank> dials{};  ///< Each must end in `on_open` or `on_unopened`.
  std::vector<Notice> notices{};
};

}  // namespace rumor
