#include "runtime/group/share_messages.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

namespace rumor {
namespace {

// Calls `send` or `recv` until all the bytes have passed. Returns false if the other end has gone.
template <typename Byte, typename Call>
bool transfer_all(const Descriptor& socket, std::span<Byte> bytes, const Call& call) {
  while (!bytes.empty()) {
    const ssize_t count = call(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    bytes = bytes.subspan(count);
  }
  return true;
}

}  // namespace

// A message is the number of its fields, their sizes, and then their bytes.
std::optional<ShareMessage> ShareMessage::receive(const Descriptor& socket) {
  const auto read = [&](auto values) {
    return transfer_all(socket, std::as_writable_bytes(values), ::recv);
  };
  std::size_t count = 0;
  if (!read(std::span(&count, 1))) return std::nullopt;
  std::vector<std::size_t> sizes(count);
  if (!read(std::span(sizes))) return std::nullopt;
  ShareMessage message;
  for (const std::size_t size : sizes) {
    if (!read(message.fields_.emplace_back(size).as())) return std::nullopt;
  }
  return message;
}

bool ShareMessage::send(const Descriptor& socket) const {
  std::vector<std::size_t> header = {fields_.size()};
  for (const Bytes& field : fields_) header.push_back(field.size());
  return transfer_all(socket, std::as_bytes(std::span(header)), ::send) &&
         std::ranges::all_of(
             fields_, [&](const Bytes& field) { return transfer_all(socket, field.as(), ::send); });
}

ShareMessage& ShareMessage::add_bytes(Bytes bytes) {
  fields_.push_back(std::move(bytes));
  return *this;
}

ShareMessage& ShareMessage::add_payload(const Payload& payload) {
  add(payload.size());
  fields_.insert(fields_.end(), payload.begin(), payload.end());
  return *this;
}

Payload ShareMessage::take_payload() {
  Payload payload(take<std::size_t>());
  for (Bytes& part : payload) part = take_bytes();
  return payload;
}

}  // namespace rumor
