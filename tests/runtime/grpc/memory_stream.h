#pragma once

#include <gmock/gmock.h>

#include <deque>

#include "runtime/grpc/link.h"

// What the tests of links on streams in memory share.
namespace rumor::test {

struct MemoryStream final : Stream {
  void start(Events given) override { events = std::move(given); }
  void write(const Payload& frame) override { written.push_back(join_pieces(frame)); }
  void cancel() override { cancelled = true; }
  std::optional<std::string> certified_name() const override { return std::nullopt; }

  /// Delivers this end's next frame, and returns its size. Returns 0 if there is none.
  std::size_t deliver_to(const MemoryStream& other) {
    if (written.empty()) return 0;
    const Bytes frame = written.front();
    written.pop_front();
    other.events.on_frame({&frame, 1});
    events.on_written();
    return frame.size();
  }

  Events events;
  std::deque<Bytes> written;
  bool cancelled = false;
};

/// Records what links tell their owner. Its failure timeout is 10 s.
struct RecordingOwner : LinkOwner {
  RecordingOwner(std::string own_name, const std::string& token)
      : name(std::move(own_name)),
        settings{
            {token, RunFingerprint(make_topology("ring", 2, ""), ValidatedOptions({}), Layout({}))},
            std::nullopt,
            kListLimits,
            Seconds(10)} {}

  Hello hello() override { return {name}; }
  std::optional<std::string> objection(LinkId /*link*/, const Hello& /*hello*/) override {
    return objects;
  }
  void on_open(LinkId /*link*/, const Hello& /*hello*/, bool /*dialed*/) override { ++opened; }
  void on_packet(LinkId /*link*/, Packet packet, bool /*admin_client*/) override {
    packets.push_back(std::move(packet));
  }
  void on_end(LinkId /*link*/, const std::string& /*name*/, const LinkEnd& end) override {
    ends.push_back(end);
  }
  void on_tick(Seconds /*elapsed*/) override {}
  void on_error(const std::string& /*error*/) override {}

  void expect_one_end(LinkEnd::Kind kind, const std::string& text) const {
    ASSERT_EQ(ends.size(), 1);
    EXPECT_EQ(ends[0].kind, kind);
    EXPECT_THAT(ends[0].text, ::testing::HasSubstr(text));
  }

  std::string name;
  LinkSettings settings;
  Overhead overhead;
  std::optional<std::string> objects;
  int opened = 0;
  std::vector<Packet> packets;
  std::vector<LinkEnd> ends;
};

}  // namespace rumor::test
