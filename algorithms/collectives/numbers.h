#pragma once

#include <cstddef>
#include <vector>

// The arithmetic of `mean()`. A caller's numbers travel as terms that peers only have to add: each
// number, and then for each number how many callers gave a usable one. So all terms are finite.
namespace rumor {

/// NaN, Inf and numbers large enough to overflow a sum are left out.
std::vector<double> to_terms(const std::vector<double>& numbers);

/// How many of one caller's numbers were left out of its terms.
std::size_t count_left_out(const std::vector<double>& terms);

/// Returns the means, given the sums of all callers' terms. Where no caller gave a usable number,
/// this caller gets its `own` back.
std::vector<double> to_means(const std::vector<double>& sums, std::vector<double> own);

}  // namespace rumor
