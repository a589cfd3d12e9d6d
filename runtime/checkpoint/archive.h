#pragma once

#include <rumor/error.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rumor {

/// Thrown for a corrupt checkpoint. The caller may try an earlier one.
class Damaged : public InvalidArgument {
 public:
  explicit Damaged(const std::string& how)
      : InvalidArgument("the checkpoint is damaged: " + how + ".") {}
};

/// The container of every checkpoint: a kind, a version, named sections and a checksum.
/// docs/reference/file-formats.md gives the bytes.
class Archive {
 public:
  static constexpr std::uint32_t kVersion = 1;
  static constexpr std::size_t kMaxSections = 200'000;
  static constexpr std::size_t kMaxNameBytes = 255;

  using Section = std::span<const std::byte>;
  using Sections = std::map<std::string, Section, std::less<>>;

  static std::vector<std::byte> pack(std::string_view kind, const Sections& sections);

  /// Points into `bytes`, and copies none of them. Throws Damaged if they are corrupt. Throws
  /// InvalidArgument if they are of another kind, or of a later version.
  Archive(Section bytes, std::string_view kind);

  bool has(std::string_view name) const { return sections_.contains(name); }
  /// These throw Damaged if there is no such section, or it has another size.
  Section get(std::string_view name) const;
  Section get(std::string_view name, std::size_t size) const;
  /// Packs this archive again, with one section replaced.
  std::vector<std::byte> with(const std::string& name, Section section) const;

 private:
  std::string kind_;
  Sections sections_;
};

}  // namespace rumor
