#pragma once

#include <rumor/peer.h>
#include <sys/socket.h>

#include <array>
#include <optional>

#include "algorithms/node/binding_state.h"
#include "runtime/group/group.h"
#include "runtime/group/share_server.h"

namespace rumor::test {

/// A group whose ranks are all in this process. Each has one of the tensors.
struct LocalGroup {
  LocalGroup(const std::vector<TensorView>& tensors, Options options) {
    std::vector<Descriptor> sockets;
    for (const TensorView& tensor : tensors) {
      std::array<int, 2> ends{};
      socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data());
      sockets.emplace_back(ends[0]);
      ranks.push_back(
          std::make_unique<ShareServer>(Descriptor(ends[1]), std::vector{tensor}, options));
    }
    options.binding = std::make_shared<BindingState>();
    options.binding->group = group = std::make_shared<Group>(std::move(sockets));
    peer.emplace(group->read_tensors(), options);
  }

  std::vector<std::unique_ptr<ShareServer>> ranks;
  std::shared_ptr<Group> group;
  std::optional<Peer> peer;
};

}  // namespace rumor::test
