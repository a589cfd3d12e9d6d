#include "runtime/checkpoint/archive.h"

#include <algorithm>
#include <utility>

#include "core/buffer/bytes.h"
#include "core/buffer/checksum.h"
#include "core/util/invariant.h"
#include "core/util/text.h"

namespace rumor {
namespace {

using Section = Archive::Section;

constexpr std::string_view kMagic = "RUMORCKP";

void append(std::vector<std::byte>& out, Section bytes) {
  const std::size_t end = out.size();
  out.resize(end + bytes.size());
  std::ranges::copy(bytes, out.data() + end);
}

template <typename Number>
void append_number(std::vector<std::byte>& out, Number value) {
  append(out, std::as_bytes(std::span(&value, 1)));
}

void append_name(std::vector<std::byte>& out, std::string_view name) {
  RUMOR_ASSERT(name.size() <= Archive::kMaxNameBytes);
  append_number<std::uint8_t>(out, name.size());
  append(out, std::as_bytes(std::span(name)));
}

Section take(Section& rest, std::uint64_t size) {
  if (size > rest.size()) throw Damaged("it is cut short");
  return std::exchange(rest, rest.subspan(size)).first(size);
}

template <typename Number>
Number take_number(Section& rest) {
  return load<Number>(take(rest, sizeof(Number)).data());
}

std::string_view take_name(Section& rest) {
  return text_of(take(rest, take_number<std::uint8_t>(rest)));
}

}  // namespace

std::vector<std::byte> Archive::pack(std::string_view kind, const Sections& sections) {
  std::size_t size = 512;
  for (const auto& [name, section] : sections) size += 9 + name.size() + section.size();
  std::vector<std::byte> out;
  out.reserve(size);
  append(out, std::as_bytes(std::span(kMagic)));
  append_number(out, kVersion);
  append_name(out, kind);
  for (const auto& [name, section] : sections) {
    append_name(out, name);
    append_number<std::uint64_t>(out, section.size());
    append(out, section);
  }
  append_number(out, checksum(out));
  return out;
}

// Every version ends in the same kind of checksum, so damage is never mistaken for a later version.
Archive::Archive(Section bytes, std::string_view kind) : kind_(kind) {
  if (!text_of(bytes).starts_with(kMagic)) throw Damaged("it does not begin as Rumor's do");
  const Section covered = bytes.first(bytes.size() - sizeof(std::uint64_t));
  if (checksum(covered) != load<std::uint64_t>(covered.data() + covered.size())) {
    throw Damaged("it fails its checksum");
  }
  Section rest = covered;
  take(rest, kMagic.size());
  if (const auto version = take_number<std::uint32_t>(rest); version != kVersion) {
    throw InvalidArgument(cat("the checkpoint has format ", version,
                              ", and this Rumor reads up to ", kVersion, ". Upgrade Rumor."));
  }
  if (const std::string_view found = take_name(rest); found != kind) {
    throw InvalidArgument(
        cat("this is a checkpoint of ", quote(found), ", not of ", quote(kind), "."));
  }
  while (!rest.empty()) {
    const std::string_view name = take_name(rest);
    const Section section = take(rest, take_number<std::uint64_t>(rest));
    if (sections_.size() == kMaxSections) throw Damaged("it has too many sections");
    if (!sections_.emplace(name, section).second) throw Damaged("it has a section twice");
  }
}

Section Archive::get(std::string_view name) const {
  const auto found = sections_.find(name);
  if (found == sections_.end()) throw Damaged(cat("it has no section ", quote(name)));
  return found->second;
}

Section Archive::get(std::string_view name, std::size_t size) const {
  const Section section = get(name);
  if (section.size() != size)
    throw Damaged(cat("its section ", quote(name), " has the wrong size"));
  return section;
}

std::vector<std::byte> Archive::with(const std::string& name, Section section) const {
  Sections sections = sections_;
  sections[name] = section;
  return pack(kind_, sections);
}

}  // namespace rumor
