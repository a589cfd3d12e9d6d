#include "runtime/admin/admin_client.h"

#include <algorithm>
#include <map>

#include "runtime/grpc/request_reply.h"

namespace rumor {
namespace {

// Each call holds a socket.
constexpr std::size_t kMaxCallsAtOnce = 256;

}  // namespace

std::vector<Answer> ask(const std::vector<Contact>& peers, const AdminRequest& request,
                        const Credentials& credentials, Seconds timeout,
                        const std::function<bool()>& interrupted) {
  Packet packet;
  packet.header.mutable_request()->set_stop(request.stop);
  packet.header.mutable_request()->set_topology(request.topology);
  packet.header.mutable_request()->set_asker(request.asker);

  std::vector<Answer> answers(peers.size());
  std::map<LinkId, std::size_t> calls;
  const auto record = [&](LinkId link, Answer answer) {
    if (const auto call = calls.extract(link)) answers[call.mapped()] = std::move(answer);
  };
  LinkSettings settings{{credentials.token}, credentials.tls, kListLimits, timeout};
  if (std::ranges::any_of(peers, &Address::empty, &Contact::address))
    settings.relay = credentials.relay;
  RequestReply client(std::move(settings), {}, std::nullopt, 0,
                      {.make_request = [&](LinkId /*link*/) { return packet; },
                       .on_reply =
                           [&](LinkId link, const Packet& reply) {
                             const std::vector<Status> all = read_statuses(reply);
                             record(link, {all[0], {all.begin() + 1, all.end()}});
                           },
                       .on_end =
                           [&](LinkId link, const std::string& /*name*/, const LinkEnd& end) {
                             record(link, {std::nullopt,
                                           {},
                                           end.text,
                                           end.kind == LinkEnd::Kind::kRefused,
                                           end.kind == LinkEnd::Kind::kSilent});
                           }});
  for (std::size_t next = 0; next < peers.size(); ++next) {
    client.wait([&] { return calls.size() < kMaxCallsAtOnce; }, interrupted);
    client.locked([&] { calls[client.call(peers[next])] = next; });
  }
  client.wait([&] { return calls.empty(); }, interrupted);
  return answers;
}

}  // namespace rumor
