// Gossip for CUDA tensors when the codec or the update rule has no kernel. A host back end works on
// copies of the tensors.

#include "cuda/backend.h"
#include "cuda/device_backend.h"

namespace rumor {
namespace cuda {
namespace {

class StagedBackend final : public DeviceBackend {
 public:
  StagedBackend(const Layout& layout, std::unique_ptr<Backend> host, const CudaSetup& setup)
      : DeviceBackend(layout, setup), host_(std::move(host)) {
    std::vector<TensorView> views;
    views.reserve(layout.tensors().size());
    for (const TensorInfo& info : layout.tensors()) {
      copies_.emplace_back(info.role == Role::kWeight ? info.bytes() : 0);
      views.push_back({info.name, copies_.back().data(), info.shape, {}, info.dtype, info.role});
    }
    host_->bind(views);
  }

  std::string kernel() const override {
    return DeviceBackend::kernel() + " through " + host_->kernel();
  }

  RoundResult run(const RoundPlan& plan) override {
    RoundResult result = fetched().run(plan);
    put_back();
    return result;
  }

  RoundResult offer(const OfferPlan& plan) override {
    RoundResult result = fetched().offer(plan);
    put_back();
    return result;
  }

  void exchange(const ExchangePlan& plan) override {
    fetched().exchange(plan);
    put_back();
  }

  std::optional<std::size_t> find_non_finite() override { return fetched().find_non_finite(); }
  void capture() override { fetched().capture(); }
  void read_live(std::span<float> out) override { fetched().read_live(out); }

  void roll_back() override {
    host_->roll_back();
    put_back();
  }

  void keep_replicas(std::size_t count) override { host_->keep_replicas(count); }
  void read_master(std::size_t tensor, std::span<float> out) override {
    host_->read_master(tensor, out);
  }
  void read_published(std::span<float> out, std::size_t offset) override {
    host_->read_published(out, offset);
  }
  void write_published(std::span<const float> weights) override { host_->write_published(weights); }
  void read_replica(std::size_t replica, std::span<float> out, std::size_t offset) override {
    host_->read_replica(replica, out, offset);
  }
  void write_replica(std::size_t replica, std::span<const float> weights) override {
    host_->write_replica(replica, weights);
  }
  void copy_published_to(std::size_t replica) override { host_->copy_published_to(replica); }
  void clear_replica(std::size_t replica) override { host_->clear_replica(replica); }

 private:
  Backend& fetched() {
    for (const std::size_t tensor : layout_.weights()) read_tensor(tensor, copies_[tensor].data());
    return *host_;
  }

  void put_back() {
    for (const std::size_t tensor : layout_.weights()) write_tensor(tensor, copies_[tensor].data());
  }

  std::vector<Bytes> copies_;
  std::unique_ptr<Backend> host_;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Backend> make_staged_backend(const Layout& layout, std::unique_ptr<Backend> host,
                                             const CudaSetup& setup) {
  const cuda::OnDevice on_device(setup.device);
  return std::make_unique<cuda::StagedBackend>(layout, std::move(host), setup);
}

}  // namespace rumor
