#include "daemon/data/dataset.h"

#include <rumor/error.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "core/util/text.h"
#include "daemon/data/labels.h"
#include "daemon/data/text.h"

namespace rumor::daemon {
namespace {

namespace fs = std::filesystem;

struct Naming {
  Table (*read)(const fs::path&);
  const char* train_inputs;
  const char* train_labels;
  const char* test_inputs;
  const char* test_labels;
};

constexpr Naming kNamings[] = {
    {read_idx, "train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte",
     "t10k-labels-idx1-ubyte"},
    {read_idx, "train-images.idx3-ubyte", "train-labels.idx1-ubyte", "t10k-images.idx3-ubyte",
     "t10k-labels.idx1-ubyte"},
    {read_npy, "train_x.npy", "train_y.npy", "test_x.npy", "test_y.npy"},
    {read_npy, "x_train.npy", "y_train.npy", "x_test.npy", "y_test.npy"},
    {read_npy, "train_images.npy", "train_labels.npy", "test_images.npy", "test_labels.npy"},
};

// Finds the file of that name, plain or with .gz. If neither exists, it returns the plain name.
fs::path locate(const fs::path& folder, const std::string& name) {
  const fs::path zipped = folder / (name + ".gz");
  return !fs::exists(folder / name) && fs::exists(zipped) ? zipped : folder / name;
}

LabelledFile read_pair(const Naming& naming, const fs::path& inputs, const fs::path& labels) {
  return {naming.read(inputs), naming.read(labels), labels};
}

LabelledFile read_records(const std::vector<fs::path>& files, std::size_t label_bytes) {
  CifarRecords records = read_cifar(files, label_bytes);
  return {std::move(records.images), std::move(records.labels), files[0]};
}

// Returns the training and the test samples.
std::pair<LabelledFile, LabelledFile> read_folder(const fs::path& folder) {
  const auto at = [&](const std::string& name) { return locate(folder, name); };
  for (const Naming& naming : kNamings) {
    if (!fs::exists(at(naming.train_inputs))) continue;
    return {read_pair(naming, at(naming.train_inputs), at(naming.train_labels)),
            read_pair(naming, at(naming.test_inputs), at(naming.test_labels))};
  }
  std::vector<fs::path> batches;
  for (int number = 1; number <= 5; ++number)
    batches.push_back(at(cat("data_batch_", number, ".bin")));
  while (!batches.empty() && !fs::exists(batches.back())) batches.pop_back();
  if (!batches.empty()) return {read_records(batches, 1), read_records({at("test_batch.bin")}, 1)};
  if (fs::exists(at("train.bin"))) {
    return {read_records({at("train.bin")}, 2), read_records({at("test.bin")}, 2)};
  }
  throw InvalidArgument(
      cat(folder.string(), " is not a folder with a data set. Expected in it: ",
          "train-images-idx3-ubyte (IDX), data_batch_1.bin or train.bin (CIFAR), ",
          "or train_x.npy. For text, use the model gpt."));
}

template <typename T>
void move_channels_first(std::vector<T>& values, std::size_t pixels, std::size_t channels) {
  std::vector<T> image(pixels * channels);
  for (std::size_t start = 0; start < values.size(); start += image.size()) {
    std::copy_n(&values[start], image.size(), image.begin());
    for (std::size_t i = 0; i < image.size(); ++i) {
      values[start + i % channels * pixels + i / channels] = image[i];
    }
  }
}

// Brings samples to [features] or [channels, height, width], and returns that shape.
std::vector<std::int64_t> arrange(Table& inputs, const fs::path& folder) {
  std::vector<std::int64_t> shape(inputs.shape.begin() + 1, inputs.shape.end());
  if (shape.size() > 3) {
    throw InvalidArgument(cat(folder.string(), " has samples of shape [", join(shape),
                              "]. A sample has at most 3 dimensions."));
  }
  if (shape.empty() || shape.size() == 2) shape.insert(shape.begin(), 1);
  if (shape.size() == 3 && shape[0] > 4 && shape[2] <= 4) {
    std::visit([&](auto& values) { move_channels_first(values, shape[0] * shape[1], shape[2]); },
               inputs.values);
    shape = {shape[2], shape[0], shape[1]};
  }
  return shape;
}

// The type in which stored values are normalised.
template <typename T>
using RealFor = std::common_type_t<T, float>;

template <typename T>
void measure_channels(const std::vector<T>& values, Dataset& data) {
  const std::size_t channels = data.offset.size();
  const std::size_t run = data.sample_size() / channels;
  const auto count = static_cast<double>(data.train.labels.size() * run);
  // Sums are taken around the channel's first value, so that a large offset costs no precision.
  std::vector<double> sums(channels);
  std::vector<double> squares(channels);
  for (std::size_t start = 0; start < values.size(); start += run) {
    const std::size_t channel = start / run % channels;
    for (std::size_t i = start; i < start + run; ++i) {
      const double value = static_cast<double>(values[i]) - values[channel * run];
      sums[channel] += value;
      squares[channel] += value * value;
    }
  }
  for (std::size_t channel = 0; channel < channels; ++channel) {
    const double mean = sums[channel] / count;
    const double variance = squares[channel] / count - mean * mean;
    data.offset[channel] = static_cast<RealFor<T>>(mean + values[channel * run]);
    data.scale[channel] = variance > 1e-30 ? static_cast<float>(std::sqrt(variance)) : 1;
  }
}

void measure(Dataset& data) {
  std::visit([&](const auto& values) { measure_channels(values, data); }, data.train.inputs.values);
}

// float32 would round away the spread of a feature that lies far from zero, such as a Unix time.
bool needs_float64(const Dataset& data) {
  constexpr double kFarFromZero = 1000;
  return !std::ranges::equal(data.offset, data.scale, [](double offset, double scale) {
    return std::abs(offset) <= kFarFromZero * scale;
  });
}

// Returns whether the table was float64.
bool narrow(Table& table) {
  const auto* wide = std::get_if<std::vector<double>>(&table.values);
  if (wide != nullptr) table.values = std::vector<float>(wide->begin(), wide->end());
  return wide != nullptr;
}

}  // namespace

std::size_t Dataset::sample_size() const {
  return std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies());
}

void Dataset::gather(const Samples& samples, std::span<const std::size_t> indices,
                     float* out) const {
  const std::size_t size = sample_size();
  const std::size_t run = size / offset.size();
  std::visit(
      [&]<typename T>(const std::vector<T>& values) {
        for (const std::size_t index : indices) {
          const auto* in = &values[index * size];
          for (std::size_t channel = 0; channel < offset.size(); ++channel, in += run) {
            const auto shift = static_cast<RealFor<T>>(offset[channel]);
            const auto unit = static_cast<RealFor<T>>(scale[channel]);
            out = std::transform(in, in + run, out, [=](RealFor<T> value) {
              return static_cast<float>((value - shift) / unit);
            });
          }
        }
      },
      samples.inputs.values);
}

Dataset load_dataset(const DataSpec& spec) {
  if (spec.objective == Objective::kLanguage) return load_text(spec);
  auto [train, test] = read_folder(spec.path);
  Dataset data = attach_labels(std::move(train), std::move(test), spec);
  data.shape = arrange(data.train.inputs, spec.path);
  const auto test_shape = arrange(data.test.inputs, spec.path);
  if (test_shape != data.shape) {
    throw InvalidArgument(cat(spec.path.string(), " has training samples of shape [",
                              join(data.shape), "] but test samples of [", join(test_shape), "]."));
  }
  const bool bytes = data.train.inputs.values.index() == 0;
  data.offset.assign(data.shape[0], 0);
  data.scale.assign(data.shape[0], bytes ? 255 : 1);
  if (spec.normalise) measure(data);
  if (needs_float64(data)) return data;
  narrow(data.test.inputs);
  if (narrow(data.train.inputs) && spec.normalise) measure(data);
  return data;
}

}  // namespace rumor::daemon
