#pragma once

#include <rumor/options.h>
#include <rumor/tensor.h>

#include <span>
#include <vector>

#include "topology/graph.h"

// The codecs and the round in plain scalar code, for the SIMD kernels to be held against.
namespace rumor::test {

/// What a block decodes to. `top` is 255 for minmax8, 15 for minmax4 and 0 for fp32.
std::vector<float> reference_round_trip(std::span<const float> block, float top);

/// A value as the nearest of a weight type.
float round_to(DType dtype, float value);

/// All peers of a run with one tensor each, which start from their own weights.
class ReferenceRun {
 public:
  struct Setup {
    DType dtype = DType::kFloat32;
    float top = 255;
    std::size_t block = 2048;
    std::size_t interval = 1;
    bool overlap = true;
    bool keeps_remainder = true;
  };

  ReferenceRun(Graph graph, const std::vector<std::vector<float>>& weights, Setup setup);

  /// Runs a round on each peer's weights, which hold values of the weight type.
  void step(std::vector<std::vector<float>>& weights);
  const std::vector<float>& published(Rank rank) const { return p_[rank]; }

 private:
  bool is_due(std::size_t index, std::size_t round) const;
  void mix(std::size_t round);
  void publish(std::size_t round);

  Graph graph_;
  Setup setup_;
  std::size_t round_ = 0;
  std::vector<std::vector<float>> x_;
  std::vector<std::vector<float>> p_;
};

}  // namespace rumor::test
