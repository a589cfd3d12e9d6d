#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "algorithms/membership/member_list.h"

// Whose weights win when peers that have trained apart meet. These are pure functions of the member
// list, so peers with the same list agree.
namespace rumor {

/// Present peers whose weights are close, because links that mix lead from each to all the others.
struct Side {
  std::vector<Rank> members{};  ///< Sorted.
  Lineage lineage{};
  /// The members' standings taken together. None until one of them has given its own.
  std::optional<Standing> standing{};

  bool contains(Rank id) const { return std::ranges::binary_search(members, id); }
};

/// Whether neither end holds the link between two peers.
bool is_released(const MemberList& member_list, Rank a, Rank b);

/// Divides the present peers that have weights into sides. Returns nothing while the record of a
/// present peer is missing.
std::optional<std::vector<Side>> find_sides(const MemberList& member_list);

/// What becomes of one side.
enum class Fate {
  kWins,
  kRejoins,  ///< It has been apart from the winner so briefly that it just mixes again.
  kMerges,   ///< It is the winner's equal, and mixes with it.
  kAdopts,   ///< It gives up its weights and its step, and takes the winner's.
};

struct Verdict {
  Fate fate = Fate::kWins;
  std::string_view reason{};  ///< For kAdopts. It completes "because its side ...".
};

/// Returns one verdict per side, of which exactly one wins. Every side needs a standing. Sides that
/// have been apart for `few_steps` or less are still close.
std::vector<Verdict> judge(std::span<const Side> sides, std::uint64_t few_steps);

}  // namespace rumor
