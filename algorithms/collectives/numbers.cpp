#include "algorithms/collectives/numbers.h"

#include <algorithm>
#include <cmath>

namespace rumor {

std::vector<double> to_terms(const std::vector<double>& numbers) {
  constexpr double kLargestNumber = 1e300;
  std::vector<double> terms(2 * numbers.size());
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    if (std::isnan(numbers[i]) || std::abs(numbers[i]) > kLargestNumber) continue;
    terms[i] = numbers[i];
    terms[numbers.size() + i] = 1;
  }
  return terms;
}

std::size_t count_left_out(const std::vector<double>& terms) {
  return std::count(terms.begin() + std::ssize(terms) / 2, terms.end(), 0.0);
}

std::vector<double> to_means(const std::vector<double>& sums, std::vector<double> own) {
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (const double callers = sums[own.size() + i]; callers >= 1) own[i] = sums[i] / callers;
  }
  return own;
}

}  // namespace rumor
