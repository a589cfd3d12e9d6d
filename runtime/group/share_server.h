#pragma once

#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "algorithms/validated_options.h"
#include "core/util/thread_pool.h"
#include "runtime/group/share_messages.h"

namespace rumor {

/// Keeps the state for one rank's share of a group's model, and does the arithmetic on that share.
///
/// A thread of its own answers the group's first rank. So the rank's program must leave its tensors
/// alone while the first rank is in a call of the peer.
class ShareServer {
 public:
  /// `options` must be the first rank's. Throws InvalidArgument if they or the tensors are
  /// unusable.
  ShareServer(Descriptor socket, const std::vector<TensorView>& tensors, const Options& options);
  ~ShareServer();

  /// As in Peer.
  void rebind(const std::vector<TensorView>& tensors);
  void use_stream(void* stream);
  /// The first rank is about to call `Peer::reopen`. Until that has returned, the memory of the old
  /// tensors must still be there.
  void prepare_reopen(const std::vector<TensorView>& tensors);

 private:
  class Share;

  void serve();
  void answer(ShareMessage& request, ShareMessage& reply);
  void check_options(ShareMessage& request) const;

  const Descriptor socket_;
  ValidatedOptions options_;
  ThreadPool threads_;
  std::mutex mutex_;
  std::vector<TensorView> tensors_;  // Those of the next share, or else of this one.
  std::unique_ptr<Share> share_;
  bool uses_own_stream_ = false;
  std::thread thread_;
};

}  // namespace rumor
