#pragma once

namespace rumor {

/// Joins lambdas into one overloaded function, as `std::visit` needs.
template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace rumor
