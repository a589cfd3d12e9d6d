#include "daemon/models/models.h"

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>

#include "core/util/text.h"
#include "daemon/models/built_in_model.h"
#include "daemon/models/gpt.h"

namespace rumor::daemon {
namespace {

namespace nn = torch::nn;

// A network that ends in fully connected layers.
class WithHead : public BuiltInModel {
 protected:
  // Adds fully connected layers fc1, fc2, ... between these widths.
  void add_head(const std::vector<std::int64_t>& widths) {
    for (std::size_t i = 1; i < widths.size(); ++i) {
      head_.push_back(register_module(cat("fc", i), nn::Linear(widths[i - 1], widths[i])));
    }
  }

  at::Tensor run_head(const at::Tensor& features) {
    at::Tensor x = head_[0](features.flatten(1));
    for (std::size_t i = 1; i < head_.size(); ++i) x = head_[i](x.relu());
    return x;
  }

 private:
  std::vector<nn::Linear> head_;
};

class Mlp final : public WithHead {
 public:
  Mlp(const Dataset& data, std::vector<std::int64_t> widths) {
    widths.insert(widths.begin(), static_cast<std::int64_t>(data.sample_size()));
    widths.push_back(data.outputs);
    add_head(widths);
  }

  at::Tensor forward(const at::Tensor& inputs) override { return run_head(inputs); }
};

// LeNet-5 (LeCun et al., 1998), with ReLU and max pooling.
class LeNet final : public WithHead {
 public:
  static constexpr std::int64_t kLeastSide = 12;

  explicit LeNet(const Dataset& data)
      : conv1_(register_module("conv1",
                               nn::Conv2d(nn::Conv2dOptions(data.shape[0], 6, 5).padding(2)))),
        conv2_(register_module("conv2", nn::Conv2d(6, 16, 5))) {
    const auto shrunk = [](std::int64_t side) { return (side / 2 - 4) / 2; };
    add_head({16 * shrunk(data.shape[1]) * shrunk(data.shape[2]), 120, 84, data.outputs});
  }

  at::Tensor forward(const at::Tensor& inputs) override {
    const at::Tensor x = at::max_pool2d(conv1_(inputs).relu(), 2);
    return run_head(at::max_pool2d(conv2_(x).relu(), 2));
  }

 private:
  nn::Conv2d conv1_;
  nn::Conv2d conv2_;
};

// ResNet-20 (He et al., 2015, section 4.2). Its shortcuts subsample and pad, and have no weights.
class ResNet20 final : public WithHead {
 public:
  static constexpr std::int64_t kLeastSide = 8;

  explicit ResNet20(const Dataset& data) {
    add_layer(data.shape[0], 16, 1);
    std::int64_t channels = 16;
    for (const std::int64_t width : {16, 16, 16, 32, 32, 32, 64, 64, 64}) {
      add_layer(channels, width, width == channels ? 1 : 2);
      add_layer(width, width, 1);
      channels = width;
    }
    add_head({channels, data.outputs});
  }

  at::Tensor forward(const at::Tensor& inputs) override {
    at::Tensor x = layer(0, inputs).relu();
    for (std::size_t i = 1; i < convs_.size(); i += 2) {
      const at::Tensor residual = layer(i + 1, layer(i, x).relu());
      if (const std::int64_t added = residual.size(1) - x.size(1); added > 0) {
        x = x.slice(2, 0, std::nullopt, 2).slice(3, 0, std::nullopt, 2);
        x = at::constant_pad_nd(x, {0, 0, 0, 0, added / 2, added / 2});
      }
      x = (x + residual).relu();
    }
    return run_head(x.mean({2, 3}));
  }

 private:
  void add_layer(std::int64_t from, std::int64_t to, std::int64_t stride) {
    const std::size_t number = convs_.size() + 1;
    const nn::Conv2d conv(nn::Conv2dOptions(from, to, 3).stride(stride).padding(1).bias(false));
    nn::init::kaiming_normal_(conv->weight);
    convs_.push_back(register_module(cat("conv", number), conv));
    norms_.push_back(register_module(cat("bn", number), nn::BatchNorm2d(to)));
  }

  at::Tensor layer(std::size_t index, const at::Tensor& x) {
    return norms_[index](convs_[index](x));
  }

  std::vector<nn::Conv2d> convs_;
  std::vector<nn::BatchNorm2d> norms_;
};

class Scripted final : public Model {
 public:
  Scripted(const std::filesystem::path& file, at::Device device)
      : module_(torch::jit::load(file.string(), device)) {}

  at::Tensor forward(const at::Tensor& inputs) override {
    return module_.forward({inputs}).toTensor();
  }
  void set_training(bool training) override { module_.train(training); }

  std::vector<at::Tensor> parameters() override {
    // A tied weight is listed under each of its names, but must be stepped once.
    std::vector<at::Tensor> found;
    for (const at::Tensor& parameter : module_.parameters()) {
      const auto is_it = [&](const at::Tensor& other) { return other.is_same(parameter); };
      if (std::ranges::none_of(found, is_it)) found.push_back(parameter);
    }
    return found;
  }

  Gossip::NamedTensors state() override {
    Gossip::NamedTensors state;
    for (const auto& item : module_.named_parameters()) state.emplace_back(item.name, item.value);
    for (const auto& item : module_.named_buffers()) state.emplace_back(item.name, item.value);
    return state;
  }

  std::unique_ptr<Gossip> gossip(torch::optim::Optimizer& optimizer,
                                 const Options& options) override {
    return std::make_unique<Gossip>(module_, optimizer, options);
  }

 private:
  torch::jit::Module module_;
};

// The line of a libtorch error that gives its cause, without the stack trace.
std::string cause_of(const std::exception& error) {
  const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
  const auto lines =
      split(trim(torch_error ? torch_error->what_without_backtrace() : error.what()), '\n');
  return printable(torch_error ? lines.front() : lines.back(), 300);
}

std::unique_ptr<Model> load_scripted(const ModelSpec& spec, const Dataset& data,
                                     at::Device device) {
  const auto refuse = [&](const std::string& problem) {
    throw InvalidArgument(cat(spec.place, ": ", spec.file.string(), " ", problem));
  };
  std::unique_ptr<Model> model;
  try {
    model = std::make_unique<Scripted>(spec.file, device);
  } catch (const std::exception& error) {
    refuse(cat("is not a TorchScript model, as torch.jit.save writes them: ", cause_of(error)));
  }
  if (std::ranges::none_of(model->parameters(),
                           [](const auto& it) { return it.requires_grad(); })) {
    refuse("has no parameter to train.");
  }

  std::vector<std::int64_t> shape = data.shape;
  shape.insert(shape.begin(), 2);
  at::Tensor logits;
  try {
    const at::NoGradGuard no_grad;
    model->set_training(false);
    logits = model->forward(at::zeros(shape, device));
  } catch (const std::exception& error) {
    refuse(cat("fails on a batch of shape [", join(shape), "]: ", cause_of(error)));
  }
  const bool fits = data.objective == Objective::kRegression
                        ? logits.numel() == 2 * data.outputs
                        : logits.dim() == 2 && logits.size(1) >= data.outputs;
  if (!fits || logits.size(0) != 2) {
    refuse(cat("returns the shape ", logits.sizes(), " for 2 samples, but the data needs [2, ",
               data.outputs, "]."));
  }
  return model;
}

template <typename Network>
std::unique_ptr<BuiltInModel> make_for_images(const ModelSpec& spec, const Dataset& data) {
  if (data.shape.size() != 3 || std::min(data.shape[1], data.shape[2]) < Network::kLeastSide) {
    throw InvalidArgument(cat(spec.place, ": ", spec.kind, " needs images of ", Network::kLeastSide,
                              " pixels per side or more, but a sample has the shape [",
                              join(data.shape), "]. Use mlp."));
  }
  return std::make_unique<Network>(data);
}

std::unique_ptr<BuiltInModel> make_built_in(const ModelSpec& spec, const Dataset& data) {
  if (spec.kind == "mlp") return std::make_unique<Mlp>(data, spec.hidden);
  if (spec.kind == "gpt") return make_gpt(spec.gpt, data.outputs);
  if (spec.kind == "lenet") return make_for_images<LeNet>(spec, data);
  return make_for_images<ResNet20>(spec, data);
}

}  // namespace

std::unique_ptr<Model> make_model(const ModelSpec& spec, const Dataset& data, at::Device device) {
  if (spec.kind == "torchscript") return load_scripted(spec, data, device);
  std::unique_ptr<BuiltInModel> model = make_built_in(spec, data);
  model->to(device);
  return model;
}

}  // namespace rumor::daemon
