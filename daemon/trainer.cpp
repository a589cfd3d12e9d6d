#include "daemon/trainer.h"

#include <ATen/Context.h>
#include <c10/core/DeviceGuard.h>
#include <torch/utils.h>

#include <fmt/format.h>

#include "algorithms/gossip/mixing.h"
#include "core/util/text.h"
#include "daemon/batch.h"
#include "daemon/checkpoints.h"
#include "daemon/device.h"
#include "daemon/optimizers.h"
#include "daemon/peer_count.h"
#include "daemon/report.h"
#include "daemon/terminal_progress.h"
#include "daemon/training_samples.h"
#include "runtime/checkpoint/archive.h"
#include "runtime/discovery/joining.h"
#include "runtime/util/files.h"

namespace rumor::daemon {
namespace {

namespace fs = std::filesystem;

// One seed gives all peers the same starting weights, which then need not be sent.
std::unique_ptr<Model> seeded_model(const Job& job, const Dataset& data, Rank id,
                                    at::Device device) {
  torch::manual_seed(job.seed);
  std::unique_ptr<Model> model = make_model(job.model, data, device);
  check_can_save(*model);
  torch::manual_seed(Random(job.seed, id).next());
  return model;
}

std::size_t state_bytes(Model& model, const TrainingSamples& samples) {
  std::size_t bytes = samples.most_position_bytes();
  for (const auto& [name, tensor] : model.state()) bytes += tensor.nbytes();
  return bytes;
}

std::vector<std::byte> save_generator(at::Device device) {
  const at::Tensor state = at::globalContext().defaultGenerator(device).get_state();
  const auto* bytes = static_cast<const std::byte*>(state.data_ptr());
  return {bytes, bytes + state.nbytes()};
}

void load_generator(std::vector<std::byte>& bytes, at::Device device) {
  at::Generator generator = at::globalContext().defaultGenerator(device);
  generator.set_state(at::from_blob(bytes.data(), {std::ssize(bytes)}, at::kByte));
}

class Trainer {
 public:
  Trainer(const Job& job, at::Device device, const ClusterSpec& cluster, const fs::path& folder,
          RunLog& log)
      : job_(job),
        device_(device),
        topology_(cluster.topology),
        folder_(folder),
        log_(log),
        messages_(cluster.name),
        data_(load_dataset(job.data)),
        samples_(job, data_, cluster),
        steps_(job.total_steps(data_.train.labels.size(), topology_.names.size())),
        model_(seeded_model(job, data_, cluster.id(), device)),
        optimizer_(make_optimizer(job.optimizer, model_->parameters())),
        checkpoints_(folder, cluster.name, state_bytes(*model_, samples_)) {}

  std::string run(bool fresh) {
    Options options = job_.gossip;
    options.terms = shared_facts(job_, data_);
    options.soft_terms = soft_facts(job_);
    facts_ = resumable_facts(job_, options.terms, topology_, steps_);
    std::optional<Checkpoint> checkpoint = fresh ? std::nullopt : find_checkpoint();
    try {
      gossip_ = model_->gossip(*optimizer_, options);
    } catch (const Stopped&) {
      return "the run stopped before this peer had joined it";
    }
    try {
      samples_.follow(*gossip_, messages_);
      checkpoint ? resume(std::move(*checkpoint)) : checkpoints_.remove_all();
      return train_to_end();
    } catch (const std::exception& error) {
      gossip_->abort(error.what());
      throw;
    }
  }

 private:
  std::optional<Checkpoint> find_checkpoint() {
    std::optional<Checkpoint> found = checkpoints_.find(facts_, steps_, [this](Checkpoint& it) {
      fit_to_peer_count(it, job_, data_.train.labels.size(), topology_.names.size());
    });
    if (found && !samples_.seek(found->data_position)) {
      throw InvalidArgument(
          "the checkpoint is of another share of the data. Keep the peers in their order in the "
          "topology, or add --fresh to start anew.");
    }
    return found;
  }

  void resume(Checkpoint checkpoint) {
    load_generator(checkpoint.generator, at::kCPU);
    if (device_.is_cuda() && !checkpoint.cuda_generator.empty())
      load_generator(checkpoint.cuda_generator, device_);
    gossip_->load_state_dict(checkpoint.gossip);
    move_optimizer_state(*optimizer_, device_);
    const auto progress = static_cast<std::int64_t>(gossip_->stats().progress);
    // A checkpoint's step is one ahead of the progress if it was written while waiting for a round.
    step_ = std::min(checkpoint.step, progress + 1);
    saved_step_ = checkpoint.step;
    const std::string what = progress > checkpoint.step ? "took the optimizer's state" : "resumed";
    messages_.info(cat(what, " from the checkpoint of step ", checkpoint.step));
  }

  std::string train_to_end() {
    catch_up();
    log_.start(job_, data_.objective, steps_, step_, samples_.share(), gossip_->neighbours(),
               gossip_->stats());
    try {
      take_steps();
      return finish();
    } catch (const Stopped&) {
      save();
      log_.stop(step_);
      return cat("stopped at step ", step_, " of ", steps_,
                 "; the same command goes on from there");
    } catch (const PeerFailure&) {
      save_if_possible();
      throw;
    } catch (const Interrupted&) {
      save_if_possible();
      throw;
    }
  }

  void take_steps() {
    model_->set_training(true);
    Stretch stretch;
    TerminalProgress terminal(messages_, steps_);
    while (step_ < steps_) {
      check_interrupted();
      const std::int64_t before = step_;
      const auto passes = [&](std::int64_t every) {
        return every > 0 && step_ / every > before / every;
      };
      find_gradient(stretch);
      // Under allreduce, a peer that was away has just taken the others' weights and step.
      catch_up();
      if (step_ == steps_) break;
      const double rate = job_.optimizer.rate_at(step_, steps_);
      for (auto& group : optimizer_->param_groups()) group.options().set_lr(rate);
      optimizer_->step();
      ++step_;
      gossip_->step();
      catch_up();

      if (passes(job_.test_every) && step_ < steps_) {
        stretch.test = test_share(*model_, data_, gossip_->rank(), gossip_->size(),
                                  [this] { check_interrupted(); });
      }
      if (passes(job_.log_every) || stretch.test || step_ == steps_) {
        const std::size_t peers = gossip_->members().size();
        terminal.show(step_, stretch.losses / stretch.steps, peers);
        log_.step(step_, std::exchange(stretch, {}), rate, peers, gossip_->stats());
      }
      if (passes(job_.checkpoint_every)) save_if_possible();
    }
  }

  void find_gradient(Stretch& stretch) {
    const Batch batch(data_, data_.train, samples_.next(job_.batch_size), device_);
    optimizer_->zero_grad();
    const at::Tensor outputs = model_->forward(batch.inputs());
    const at::Tensor loss = batch.loss(outputs, at::Reduction::Mean);
    loss.backward();
    ++stretch.steps;
    stretch.losses += loss.item<double>();
    stretch.accuracies += 100 * batch.correct(outputs) / static_cast<double>(job_.batch_size);
    gossip_->report_loss(stretch.losses / stretch.steps);
    gossip_->reduce_gradients();
  }

  // A peer that was away skips the steps that the others have taken meanwhile. One that has
  // adopted their weights takes their step, even if it is an earlier one.
  void catch_up() {
    const Stats stats = gossip_->stats();
    if (std::exchange(adoptions_, stats.adoptions) != stats.adoptions) {
      samples_.on_adoption(static_cast<std::int64_t>(stats.progress) - step_);
      step_ = saved_step_ = 0;
    }
    // At its own pace, a step that only makes up for lost ground does not count.
    const std::int64_t least = is_own_pace_ ? 0 : step_;
    step_ = std::clamp(static_cast<std::int64_t>(stats.progress), least, steps_);
  }

  void check_interrupted() const {
    if (job_.gossip.interrupted && job_.gossip.interrupted()) throw Interrupted("interrupted.");
  }

  Checkpoint snapshot() {
    Checkpoint checkpoint = {
        step_, false, facts_, samples_.position(), save_generator(at::kCPU), gossip_state()};
    if (device_.is_cuda()) checkpoint.cuda_generator = save_generator(device_);
    return checkpoint;
  }

  // libtorch loads a tensor onto the device that it was saved from. Saving the optimizer from the
  // host lets a machine with other GPUs, or none, open the checkpoint.
  std::vector<std::byte> gossip_state() {
    move_optimizer_state(*optimizer_, at::kCPU);
    try {
      std::vector<std::byte> state = gossip_->state_dict();
      move_optimizer_state(*optimizer_, device_);
      return state;
    } catch (const Error&) {
      // Training goes on after a checkpoint that failed.
      move_optimizer_state(*optimizer_, device_);
      throw;
    }
  }

  void save() {
    if (saved_step_ != step_) checkpoints_.save(snapshot());
    saved_step_ = step_;
  }

  void if_possible(const std::function<void()>& write) {
    try {
      write();
      saves_fail_ = false;
    } catch (const Error& error) {
      if (std::exchange(saves_fail_, true)) return;
      messages_.warn(cat(error.what(), " The earlier checkpoints stay."));
    }
  }

  void save_if_possible() {
    if_possible([this] { save(); });
  }

  // The last checkpoint is written before the average, so that more steps can follow bit for bit.
  std::string finish() {
    std::optional<Checkpoint> last;
    if (job_.checkpoint_every > 0) {
      save_if_possible();
      last = snapshot();
      last->finished = true;
    }
    std::string ending = report(gossip_->average());
    last ? if_possible([&] { checkpoints_.save(*last); }) : checkpoints_.remove_all();
    return ending;
  }

  std::string report(std::vector<std::string> left_out) {
    Report report(*model_, data_, *gossip_, topology_.names, [this] {
      check_interrupted();
      gossip_->check();
    });
    Summary& summary = report.summary;
    summary.left_out = std::move(left_out);
    summary.codec = job_.gossip.codec;
    summary.seconds = log_.seconds();
    const Algorithm& algorithm = find_algorithm(job_.gossip.algorithm);
    if (algorithm.has_one_partner ||
        (topology_.graph.is_time_varying() && !algorithm.reduces_gradients)) {
      for (PeerTotals& peer : summary.peers)
        peer.neighbours = std::min<std::uint64_t>(peer.neighbours, 1);
    }
    fs::path folder = folder_;
    if (has_other_sides_results(folder_, start_, gossip_->name(), summary)) {
      folder /= "apart-" + gossip_->name();
      make_folder(folder);
      messages_.warn(
          cat("this peer ended apart from the others, with another model. It leaves their results "
              "as they are, and writes its own to ",
              folder.string()));
    }
    report.write(folder, job_, data_);
    log_.end(step_, summary, gossip_->stats());
    const std::string score = data_.objective == Objective::kClassification
                                  ? fmt::format("accuracy {:.2f}%", summary.test.accuracy)
                                  : fmt::format("loss {:.4g}", summary.test.loss);
    return cat("test ", score, "; results in ", folder.string());
  }

  const Job& job_;
  const at::Device device_;
  const bool is_own_pace_ = ValidatedOptions(job_.gossip).pace == "own";
  const Topology& topology_;
  const fs::path& folder_;
  const fs::file_time_type start_ = fs::file_time_type::clock::now();
  RunLog& log_;
  const Log messages_;
  const Dataset data_;
  TrainingSamples samples_;
  const std::int64_t steps_;
  std::int64_t step_ = 0;
  std::unique_ptr<Model> model_;
  std::unique_ptr<torch::optim::Optimizer> optimizer_;
  Facts facts_;
  Checkpoints checkpoints_;
  std::int64_t saved_step_ = 0;
  std::uint64_t adoptions_ = 0;
  bool saves_fail_ = false;
  std::unique_ptr<Gossip> gossip_;
};

}  // namespace

std::string train(Job job, const fs::path& folder, bool fresh) {
  const at::Device device = choose_device(job.device, find_device_facts(job.device));
  const ClusterSpec cluster = fetch_topology(discover(job.gossip), ValidatedOptions(job.gossip));
  // A newcomer that was given no name has just drawn one.
  if (cluster.join) job.gossip.name = cluster.name;
  RunLog log(folder, cluster.name);
  try {
    // Otherwise calls that name no GPU would take memory on the first one.
    const c10::DeviceGuard on_device(device);
    return Trainer(job, device, cluster, folder, log).run(fresh);
  } catch (const c10::Error& error) {
    log.error(error.what_without_backtrace());
    throw Error(error.what_without_backtrace());
  } catch (const std::exception& error) {
    log.error(error.what());
    throw;
  }
}

}  // namespace rumor::daemon
