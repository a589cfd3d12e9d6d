#pragma once

#include <string>
#include <vector>

#include "cli/status/survey.h"

namespace rumor::cli {

struct Trouble {
  std::string kind;
  std::vector<std::string> peers;
  std::string text;
};

/// Names the peers and links that hold a run up, or are missing from it.
std::vector<Trouble> diagnose(const std::vector<PeerReport>& reports);

}  // namespace rumor::cli
