#include "daemon/models/gpt.h"

#include <torch/nn/init.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>

#include "core/util/text.h"

namespace rumor::daemon {
namespace {

namespace nn = torch::nn;

nn::LayerNorm make_norm(std::int64_t width) { return nn::LayerNorm(nn::LayerNormOptions({width})); }

class TransformerBlock final : public nn::Module {
 public:
  explicit TransformerBlock(const GptSpec& spec)
      : heads_(spec.heads),
        norm1_(register_module("norm1", make_norm(spec.width))),
        qkv_(register_module("qkv", nn::Linear(spec.width, 3 * spec.width))),
        out_(register_module("out", nn::Linear(spec.width, spec.width))),
        norm2_(register_module("norm2", make_norm(spec.width))),
        up_(register_module("up", nn::Linear(spec.width, 4 * spec.width))),
        down_(register_module("down", nn::Linear(4 * spec.width, spec.width))) {}

  at::Tensor forward(const at::Tensor& input) {
    // From [N, T, 3 * width] to three tensors of [N, heads, T, width / heads].
    const auto qkv =
        qkv_(norm1_(input)).unflatten(2, {3, heads_, -1}).permute({2, 0, 3, 1, 4}).unbind();
    const at::Tensor seen =
        at::scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], {}, 0, /*is_causal=*/true);
    const at::Tensor x = input + out_(seen.transpose(1, 2).flatten(2));
    return x + down_(at::gelu(up_(norm2_(x))));
  }

 private:
  std::int64_t heads_;
  nn::LayerNorm norm1_;
  nn::Linear qkv_;
  nn::Linear out_;
  nn::LayerNorm norm2_;
  nn::Linear up_;
  nn::Linear down_;
};

class Gpt final : public BuiltInModel {
 public:
  Gpt(const GptSpec& spec, std::int64_t vocabulary)
      : tokens_(register_module("tokens", nn::Embedding(vocabulary, spec.width))),
        positions_(register_module("positions", nn::Embedding(spec.context, spec.width))),
        norm_(register_module("norm", make_norm(spec.width))),
        head_(register_module("head", nn::Linear(spec.width, vocabulary))) {
    for (std::int64_t layer = 1; layer <= spec.layers; ++layer)
      blocks_.push_back(
          register_module(cat("block", layer), std::make_shared<TransformerBlock>(spec)));
    for (const auto& parameter : named_parameters()) {
      if (parameter->dim() == 2) nn::init::normal_(*parameter, 0, 0.02);
      if (parameter.key().ends_with("bias")) nn::init::zeros_(*parameter);
    }
  }

  at::Tensor forward(const at::Tensor& inputs) override {
    at::Tensor x = tokens_(inputs) + positions_->weight;
    for (const auto& block : blocks_) x = block->forward(x);
    return head_(norm_(x));
  }

 private:
  nn::Embedding tokens_;
  nn::Embedding positions_;
  nn::LayerNorm norm_;
  nn::Linear head_;
  std::vector<std::shared_ptr<TransformerBlock>> blocks_;
};

}  // namespace

std::unique_ptr<BuiltInModel> make_gpt(const GptSpec& spec, std::int64_t vocabulary) {
  return std::make_unique<Gpt>(spec, vocabulary);
}

}  // namespace rumor::daemon
