// The binary version of CIFAR-10 and CIFAR-100: records of one size, with no header.

#include "core/util/text.h"
#include "daemon/data/data_file.h"

namespace rumor::daemon {

CifarRecords read_cifar(const std::vector<std::filesystem::path>& paths, std::size_t label_bytes) {
  constexpr std::size_t kImageBytes = std::size_t{3} * 32 * 32;
  const std::size_t record_bytes = label_bytes + kImageBytes;
  std::vector<std::uint8_t> images;
  std::vector<std::uint8_t> labels;
  for (const auto& path : paths) {
    DataFile file(path);
    const std::size_t before = labels.size();
    for (auto record = file.read_up_to(record_bytes); !record.empty();
         record = file.read_up_to(record_bytes)) {
      if (record.size() < record_bytes) {
        file.refuse(cat("is truncated: record ", labels.size() - before + 1, " has ", record.size(),
                        " of its ", record_bytes, " bytes. Get it again."));
      }
      if (images.size() > DataFile::kMaxBytes) file.refuse("is over the limit of 16 GiB.");
      labels.push_back(record[label_bytes - 1]);
      images.insert(images.end(), record.end() - kImageBytes, record.end());
    }
    if (labels.size() == before) file.refuse("is empty.");
  }
  const auto count = static_cast<std::int64_t>(labels.size());
  return {{{count, 3, 32, 32}, std::move(images)}, {{count}, std::move(labels)}};
}

}  // namespace rumor::daemon
