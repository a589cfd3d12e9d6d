#include "daemon/data/text.h"

#include <rumor/error.h>

#include <algorithm>

#include "core/util/text.h"

namespace rumor::daemon {
namespace {

namespace fs = std::filesystem;
using Text = std::vector<std::uint8_t>;

// One sample in this many is held out, but no more than the second number.
constexpr std::size_t kHeldOutStride = 50;
constexpr std::size_t kMostHeldOut = 4096;

// Returns the file's name in lower case, without a last .gz.
std::string plain_name(const fs::path& file) {
  const fs::path name = lowercase(file.filename().string());
  return name.extension() == ".gz" ? name.stem() : name;
}

std::vector<fs::path> find_text_files(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = plain_name(entry);
    if (name.ends_with(".txt") && !name.starts_with('.')) files.push_back(entry);
  }
  if (files.empty()) throw InvalidArgument(cat(folder.string(), " has no .txt file."));
  std::ranges::sort(files, {}, [](const fs::path& it) { return std::pair(plain_name(it), it); });
  const auto twin = std::ranges::adjacent_find(files, {}, plain_name);
  if (twin != files.end()) {
    throw InvalidArgument(
        cat(twin[0].string(), " and ", twin[1].string(), " may be the same text. Keep one."));
  }
  return files;
}

void append_file(const fs::path& path, Text& text) {
  DataFile file(path);
  const Text bytes = file.read_up_to(DataFile::kMaxBytes - text.size() + 1);
  text.insert(text.end(), bytes.begin(), bytes.end());
  if (text.size() > DataFile::kMaxBytes) file.refuse("takes the text over the limit of 16 GiB.");
}

// Neighbouring samples share one byte, which is the last target of one and the first input of the
// next.
template <typename Keeps>
Samples cut_samples(const Text& text, std::size_t context, const Keeps& keeps) {
  Text bytes;
  for (std::size_t index = 0; (index + 1) * context < text.size(); ++index) {
    const auto sample = std::span(text).subspan(index * context, context + 1);
    if (keeps(index)) bytes.insert(bytes.end(), sample.begin(), sample.end());
  }
  const auto length = static_cast<std::int64_t>(context + 1);
  const std::int64_t count = std::ssize(bytes) / length;
  return {{{count, length}, std::move(bytes)}, std::vector<std::int64_t>(count)};
}

}  // namespace

Dataset load_text(const DataSpec& spec) {
  const bool is_folder = fs::is_directory(spec.path);
  Text text;
  std::optional<Text> held_out;
  for (const fs::path& file : is_folder ? find_text_files(spec.path) : std::vector{spec.path})
    append_file(file, is_folder && plain_name(file) == "test.txt" ? held_out.emplace() : text);

  const auto context = static_cast<std::size_t>(spec.context);
  const std::size_t stride = std::max(kHeldOutStride, text.size() / context / kMostHeldOut + 1);
  Dataset data;
  data.train =
      cut_samples(text, context, [&](std::size_t it) { return held_out || it % stride > 0; });
  data.test = cut_samples(held_out ? *held_out : text, context,
                          [&](std::size_t it) { return held_out || it % stride == 0; });
  if (data.train.labels.empty() || data.test.labels.empty()) {
    throw InvalidArgument(cat(spec.path.string(), " has too little text to ",
                              data.train.labels.empty() ? "train" : "test", " on: a sample takes ",
                              context + 1, " bytes. Give more text, or lower model.context."));
  }
  data.shape = {spec.context};
  data.objective = Objective::kLanguage;
  data.outputs = 256;
  return data;
}

}  // namespace rumor::daemon
