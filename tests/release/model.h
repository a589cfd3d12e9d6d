// A model and a training step that give the same bits on every machine. They use integers and
// single IEEE operations, and no function of libm. Every pinned hash depends on this file.

#pragma once

#include <gtest/gtest.h>
#include <rumor/tensor.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace release {

/// A value between -1/16 and 1/16 that depends only on the arguments. Most values are small.
inline float noise(std::uint64_t stream, std::uint64_t index) {
  std::uint64_t bits = (stream << 32 | index) + 1;
  for (int i = 0; i < 3; ++i) {
    bits *= 0x9e3779b97f4a7c15;
    bits ^= bits >> 29;
  }
  const int whole = static_cast<int>(bits >> 44) - (1 << 19);
  return static_cast<float>(whole) / static_cast<float>(1 << (23 + bits % 4));
}

/// A float32, float16, bfloat16 or int32 tensor that owns its memory.
struct Tensor {
  std::string name;
  std::vector<std::int64_t> shape;
  rumor::DType dtype = rumor::DType::kFloat32;
  rumor::Role role = rumor::Role::kWeight;
  /// Whether training leaves it alone, so that its gradient is all zero.
  bool unused = false;
  std::vector<std::byte> bytes{};

  std::size_t size() const {
    std::size_t product = 1;
    for (const std::int64_t side : shape) product *= side;
    return product;
  }

  std::size_t width() const {
    return dtype == rumor::DType::kFloat16 || dtype == rumor::DType::kBFloat16 ? 2 : 4;
  }

  float get(std::size_t index) const {
    std::uint32_t bits = 0;
    std::memcpy(&bits, &bytes[index * width()], width());
    if (dtype == rumor::DType::kInt32) return static_cast<float>(static_cast<int>(bits)) / 4096;
    if (dtype == rumor::DType::kBFloat16) bits <<= 16;
    if (dtype != rumor::DType::kFloat16) return std::bit_cast<float>(bits);
    return std::bit_cast<float>((bits & 0x8000) << 16 | (bits & 0x7fff) << 13) * 0x1p112F;
  }

  /// Rounds toward zero. An int32 tensor counts in units of 1/4096.
  void set(std::size_t index, float value) {
    auto bits = std::bit_cast<std::uint32_t>(value);
    if (dtype == rumor::DType::kInt32) bits = static_cast<int>(value * 4096);
    if (dtype == rumor::DType::kBFloat16) bits >>= 16;
    if (dtype == rumor::DType::kFloat16) {
      bits =
          (bits >> 16 & 0x8000) | (std::bit_cast<std::uint32_t>(value * 0x1p-112F) >> 13 & 0x7fff);
    }
    std::memcpy(&bytes[index * width()], &bits, width());
  }
};

using Model = std::vector<Tensor>;

inline std::vector<rumor::TensorView> views_of(Model& model) {
  std::vector<rumor::TensorView> views;
  for (Tensor& tensor : model) {
    views.push_back(
        {tensor.name, tensor.bytes.data(), tensor.shape, {}, tensor.dtype, tensor.role});
  }
  return views;
}

inline std::vector<std::vector<rumor::TensorView>> views_of(std::vector<Model>& models) {
  std::vector<std::vector<rumor::TensorView>> views;
  views.reserve(models.size());
  for (Model& model : models) views.push_back(views_of(model));
  return views;
}

/// Fills every tensor with values that depend on `seed`.
inline void randomize(Model& model, int seed) {
  std::uint64_t position = 0;
  for (Tensor& tensor : model) {
    tensor.bytes.resize(tensor.size() * tensor.width());
    for (std::size_t i = 0; i < tensor.size(); ++i) tensor.set(i, 4 * noise(seed, position++));
  }
}

/// A copy of the model for each peer, each with its own values.
inline std::vector<Model> make_models(const Model& model, int peers) {
  std::vector<Model> models(peers, model);
  for (int rank = 0; rank < peers; ++rank) randomize(models[rank], rank);
  return models;
}

/// Each weight's gradient: a decay, a steady pull that differs by peer, and noise.
inline Model gradients_of(const Model& model, int rank, int step) {
  Model gradients;
  std::uint64_t position = 0;
  for (const Tensor& weight : model) {
    if (weight.role != rumor::Role::kWeight) continue;
    Tensor& gradient = gradients.emplace_back(weight);
    for (std::size_t i = 0; i < weight.size(); ++i, ++position) {
      const float pull = noise(1000 + rank, position) + noise(2000 + 100 * step + rank, position);
      gradient.set(i, weight.unused ? 0 : weight.get(i) / 16 + pull);
    }
  }
  return gradients;
}

/// Takes an SGD step, and moves the buffers as a forward pass would.
inline void descend(Model& model, const Model& gradients, int rank) {
  auto gradient = gradients.begin();
  for (Tensor& tensor : model) {
    if (tensor.role == rumor::Role::kFrozen) continue;
    const Tensor* own = tensor.role == rumor::Role::kWeight ? &*gradient++ : nullptr;
    for (std::size_t i = 0; i < tensor.size(); ++i) {
      tensor.set(i, tensor.get(i) - (own != nullptr ? own->get(i) / 8 : noise(500 + rank, i)));
    }
  }
}

/// FNV-1a of every tensor of every peer.
inline std::uint64_t hash_of(std::span<const Model> models) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const Model& model : models) {
    for (const Tensor& tensor : model) {
      for (const std::byte byte : tensor.bytes) {
        hash = (hash ^ std::to_integer<std::uint64_t>(byte)) * 0x100000001b3;
      }
    }
  }
  return hash;
}

inline void expect_hash(const std::string& name, std::span<const Model> models,
                        std::uint64_t pinned) {
  const std::uint64_t hash = hash_of(models);
  if (hash == pinned) return;
  ADD_FAILURE() << (testing::Message() << "\"" << name << "\" now gives 0x" << std::hex << hash
                                       << ", but the release gave 0x" << pinned << ".");
}

}  // namespace release
