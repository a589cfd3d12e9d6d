#pragma once

#include <functional>
#include <utility>

namespace rumor {

/// Gives the result of a task to the protocol. Pass it to `Node::finish`.
using Completion = std::function<void()>;

/// Tensor work that a Node asks for. An empty Task means that there is nothing to do.
///
/// The node takes other inputs while a task runs. So a task may touch only tensors and what it has
/// captured by value, and only its completion may touch the protocol's state.
using Task = std::function<Completion()>;

/// Makes a task that runs `work`, and whose completion passes the result to `then`.
template <typename Work, typename Then>
Task make_task(Work work, Then then) {
  return [work = std::move(work), then = std::move(then)]() -> Completion {
    if constexpr (std::is_void_v<decltype(work())>) {
      work();
      return then;
    } else {
      return [then, result = work()]() mutable { then(std::move(result)); };
    }
  };
}

}  // namespace rumor
