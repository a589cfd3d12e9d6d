#include "runtime/group/share_server.h"

#include <sys/socket.h>

#include <deque>

#include "core/util/float_mode.h"
#include "core/util/text.h"
#include "cuda/backend.h"
#include "runtime/peer/backends.h"
#include "runtime/peer/engine.h"

namespace rumor {

/// A back end for one list of tensors. group_backend.cpp writes the requests that this reads.
class ShareServer::Share {
 public:
  Share(const ValidatedOptions& options, ThreadPool& threads,
        const std::vector<TensorView>& tensors, ShareMessage& request)
      : schedule_(Layout(tensors), options.compression, options.fixed_interval) {
    const Log log(request.take_text());
    const auto replicas = request.take<std::size_t>();
    rule_ = {.sends = request.take<UpdateRule::Sends>(),
             .states = std::vector<UpdateRule::State>(request.take<std::size_t>()),
             .mix = request.take_array<BlockOp>(),
             .before_send = request.take_array<BlockOp>(),
             .after_send = request.take_array<BlockOp>(),
             .pull_scales = request.take_array<float>()};
    codec_states_.resize(schedule_.state_size());
    rule_states_.resize(rule_.states.size() * layout().flat_size());
    backend_ =
        make_backend({options, schedule_, rule_, threads, replicas}, device_of(tensors), log);
    bind(tensors);
  }

  Backend& backend() { return *backend_; }
  const std::vector<TensorView>& tensors() const { return tensors_; }

  void bind(const std::vector<TensorView>& tensors) {
    layout().check_same(tensors);
    backend_->bind(tensors);
    tensors_ = tensors;
  }

  void describe_backend(ShareMessage& reply) const {
    reply.add_array(backend_->kernel()).add(schedule_.state_size());
  }

  void answer(ShareRequest kind, ShareMessage& request, ShareMessage& reply) {
    using enum ShareRequest;
    switch (kind) {
      case kIsDeviceBusy:
        reply.add(backend_->is_device_busy());
        return;
      case kQueueRun:
        return queue_run(request);
      case kQueueOffer:
        return queue_offer(request);
      case kExchange:
        return exchange(request);
      case kSettle:
        return settle(reply);
      case kDownloadStates:
        backend_->download_states({codec_states_, rule_states_});
        for (const std::span<float> state : states()) reply.add_array(state);
        return;
      case kUploadStates:
        for (const std::span<float> state : states())
          std::ranges::copy(request.take_bytes().as<float>(), state.begin());
        return backend_->upload_states({codec_states_, rule_states_});
      case kFindNonFinite:
        reply.add(backend_->find_non_finite());
        return;
      case kCapture:
        return backend_->capture();
      case kRollBack:
        return backend_->roll_back();
      case kReadLive:
        return backend_->read_live(add_floats(reply, layout().flat_size()));
      default:
        return answer_with_number(kind, request.take<std::size_t>(), request, reply);
    }
  }

 private:
  const Layout& layout() const { return schedule_.layout(); }

  static std::span<float> add_floats(ShareMessage& reply, std::size_t count) {
    const Bytes floats = zeroed_floats(count);
    reply.add_bytes(floats);
    return floats.as<float>();
  }

  // These requests start with a count of replicas, a replica or a tensor.
  void answer_with_number(ShareRequest kind, std::size_t number, ShareMessage& request,
                          ShareMessage& reply) {
    using enum ShareRequest;
    switch (kind) {
      case kKeepReplicas:
        return backend_->keep_replicas(number);
      case kCopyPublishedTo:
        return backend_->copy_published_to(number);
      case kClearReplica:
        return backend_->clear_replica(number);
      case kReadPublished:
      case kReadReplica: {
        const auto [offset, count] = request.take<Window>();
        const std::span<float> out = add_floats(reply, count);
        return kind == kReadReplica ? backend_->read_replica(number, out, offset)
                                    : backend_->read_published(out, offset);
      }
      case kWritePublished:
        return backend_->write_published(request.take_bytes().as<float>());
      case kWriteReplica:
        return backend_->write_replica(number, request.take_bytes().as<float>());
      case kReadMaster:
        return backend_->read_master(number, add_floats(reply, layout()[number].count));
      case kReadTensor: {
        const Bytes values(layout()[number].bytes());
        reply.add_bytes(values);
        return backend_->read_tensor(number, values.data());
      }
      case kWriteTensor:
        return backend_->write_tensor(number, request.take_bytes().data());
      default:
        throw Error("the first rank has sent an unknown request.");
    }
  }

  // The pointers and spans in a plan are the first rank's, so each must be replaced.
  void queue_run(ShareMessage& request) {
    auto plan = request.take<RoundPlan>();
    auto inputs = request.take_array<MixInput>();
    std::deque<Payload> payloads;
    for (MixInput& input : inputs) {
      input.ends = nullptr;
      if (input.diff != nullptr) input.diff = &payloads.emplace_back(request.take_payload());
      if (input.flat != nullptr)
        input.flat = payloads.emplace_back(1, request.take_bytes())[0].as<float>().data();
    }
    plan.inputs = inputs;
    plan.encoding.states = codec_states_;
    plan.rule_states = rule_states_;
    queued_.push_back(backend_->queue_run(plan));
  }

  void queue_offer(ShareMessage& request) {
    auto plan = request.take<OfferPlan>();
    plan.encoding.states = codec_states_;
    plan.rule_states = rule_states_;
    queued_.push_back(backend_->queue_offer(plan));
  }

  void exchange(ShareMessage& request) {
    auto plan = request.take<ExchangePlan>();
    const auto queued = request.take<std::size_t>();
    const Payload ours = queued < queued_.size() ? Payload() : request.take_payload();
    const Payload theirs = request.take_payload();
    plan.ours = queued < queued_.size() ? &queued_[queued]->diff : &ours;
    plan.theirs = {.diff = &theirs};
    plan.rule_states = rule_states_;
    backend_->exchange(plan);
  }

  void settle(ShareMessage& reply) {
    backend_->settle();
    for (const QueuedResult& result : std::exchange(queued_, {})) {
      reply.add_payload(result->diff);
      reply.add(result->non_finite, result->checksum, result->has_withheld);
      reply.add_array(result->replica_checksums);
    }
  }

  std::vector<std::span<float>> states() {
    std::vector<std::span<float>> all = {codec_states_};
    const std::size_t size = layout().flat_size();
    for (std::size_t state = 0; state < rule_.states.size(); ++state)
      all.push_back(std::span(rule_states_).subspan(state * size, size));
    return all;
  }

  const Schedule schedule_;
  UpdateRule rule_;
  std::vector<float> codec_states_;
  std::vector<float> rule_states_;
  std::vector<TensorView> tensors_;
  std::unique_ptr<Backend> backend_;
  std::vector<QueuedResult> queued_;
};

ShareServer::ShareServer(Descriptor socket, const std::vector<TensorView>& tensors,
                         const Options& options)
    : socket_(std::move(socket)), options_(options), threads_(kernel_threads(options_)) {
  // Only the first rank compares terms, with those of other peers.
  options_.terms.clear();
  prepare_reopen(tensors);
  thread_ = std::thread(&ShareServer::serve, this);
}

ShareServer::~ShareServer() {
  shutdown(socket_.get(), SHUT_RDWR);
  thread_.join();
}

void ShareServer::rebind(const std::vector<TensorView>& tensors) {
  const std::scoped_lock lock(mutex_);
  if (share_) share_->bind(tensors);
  tensors_ = tensors;
}

void ShareServer::use_stream(void* stream) {
  const std::scoped_lock lock(mutex_);
  if (share_ && !uses_own_stream_) share_->backend().use_stream(stream);
  options_.stream = stream;
}

void ShareServer::prepare_reopen(const std::vector<TensorView>& tensors) {
  const Layout checked(tensors);
  const std::scoped_lock lock(mutex_);
  if (share_) share_->bind(follow_memory(share_->tensors(), tensors));
  tensors_ = tensors;
}

void ShareServer::serve() {
  const IeeeMode ieee;
  while (std::optional<ShareMessage> request = ShareMessage::receive(socket_)) {
    ShareMessage reply;
    const auto fail = [&](ShareStatus status, const std::exception& error) {
      reply = ShareMessage().add(status).add_array(std::string_view(error.what()));
    };
    try {
      const std::scoped_lock lock(mutex_);
      answer(*request, reply.add(ShareStatus::kDone));
    } catch (const OutOfMemory& error) {
      fail(ShareStatus::kOutOfMemory, error);
    } catch (const InvalidArgument& error) {
      fail(ShareStatus::kInvalidArgument, error);
    } catch (const std::exception& error) {
      fail(ShareStatus::kError, error);
    }
    if (!reply.send(socket_)) return;
  }
}

void ShareServer::answer(ShareMessage& request, ShareMessage& reply) {
  const auto kind = request.take<ShareRequest>();
  if (kind == ShareRequest::kDescribe) {
    reply.add(tensors_.size());
    for (const TensorView& view : tensors_)
      reply.add_array(view.name).add_array(view.shape).add(view.dtype, view.role);
  } else if (kind == ShareRequest::kStart) {
    check_options(request);
    // The old state goes first, since there may not be room for both.
    share_.reset();
    if (const int device = device_of(tensors_); device != kHost) prepare_cuda_thread(device);
    share_ = std::make_unique<Share>(options_, threads_, tensors_, request);
    share_->describe_backend(reply);
  } else if (!share_) {
    throw Error("its start has failed.");
  } else if (kind == ShareRequest::kUseOwnStream) {
    uses_own_stream_ = request.take<bool>();
    Backend& backend = share_->backend();
    uses_own_stream_ ? backend.use_own_stream() : backend.use_stream(options_.stream);
  } else {
    share_->answer(kind, request, reply);
  }
}

void ShareServer::check_options(ShareMessage& request) const {
  const Payload values = request.take_payload();
  for (std::size_t index = 0; const auto& [name, own] : options_.shared()) {
    if (const std::string_view first = text_of(values.at(index++).as()); first != own) {
      throw InvalidArgument(cat(name, " is ", quote(own), " there, but ", quote(first),
                                " on rank 0. Give all ranks the same options."));
    }
  }
}

}  // namespace rumor
