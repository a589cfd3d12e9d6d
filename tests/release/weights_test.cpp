// The weights that release 0.1.0 reaches, bit for bit. A failure means that a run which someone
// made with that release can no longer be repeated.

#include <gtest/gtest.h>
#include <rumor/peer.h>
#include <rumor/simulation.h>

#include <limits>

#include "tests/release/loopback.h"
#include "tests/release/model.h"

namespace release {
namespace {

using rumor::DType;
using rumor::Role;

constexpr int kSteps = 10;
constexpr int kEventStep = 4;

// No size is a multiple of 16, and the first tensor spans three blocks.
const Model kSmall = {{"fc1.weight", {67, 71}},
                      {"fc1.bias", {67}},
                      {.name = "spare", .shape = {35}, .unused = true},
                      {"scale", {}},
                      {"fc2.weight", {3, 5, 41}},
                      {"fc2.bias", {3}}};
const Model kHalves = {
    {"half", {45, 101}, DType::kFloat16}, {"brain", {4501}, DType::kBFloat16}, {"single", {2051}}};
const Model kBuffers = {{"weight", {2100}},
                        {"mean", {21}, DType::kFloat32, Role::kBuffer},
                        {"variance", {21}, DType::kBFloat16, Role::kBuffer},
                        {"batches", {2}, DType::kInt32, Role::kBuffer},
                        {"frozen", {19}, DType::kFloat32, Role::kFrozen}};
// At one byte per value, its diff takes three segments of up to 256 KiB.
const Model kLarge = {{"big", {701, 757}}, {"bias", {701}}};

// What happens once, in the middle of the run.
enum class Event { kNothing, kAverage, kResyncAll, kResyncOne, kNanWeight, kNanGradient };

struct Case {
  std::string name;
  std::uint64_t hash;
  rumor::Options options{};
  Event event = Event::kNothing;
  const Model* model = &kSmall;
  int peers = 4;
  /// Whether the loop calls reduce_gradients(), which matters only under allreduce.
  bool reduces = true;
  int steps = kSteps;
};

bool resyncs(const Case& test, int rank, int step) {
  return step == kEventStep &&
         (test.event == Event::kResyncAll || (test.event == Event::kResyncOne && rank == 1));
}

void poison_if(Event event, const Case& test, int rank, int step, Model& model) {
  if (test.event == event && step == kEventStep && rank == 2) {
    model[0].set(model[0].size() - 2, std::numeric_limits<float>::quiet_NaN());
  }
}

// The release dropped what a codec lost, which let small updates vanish.
rumor::Options released(rumor::Options options) {
  if (options.algorithm != "choco") options.remainder = "drop";
  return options;
}

void simulate(const Case& test) {
  std::vector<Model> models = make_models(*test.model, test.peers);
  rumor::Simulation simulation(views_of(models), "", released(test.options));
  for (int step = 0; step < test.steps; ++step) {
    if (test.event == Event::kAverage && step == kEventStep) simulation.average();
    for (int rank = 0; rank < test.peers; ++rank) {
      if (resyncs(test, rank, step)) randomize(models[rank], 100 + rank);
    }
    if (resyncs(test, 0, step)) {
      simulation.resync();
    } else if (resyncs(test, 1, step)) {
      simulation.resync(1);
    }
    std::vector<Model> gradients;
    for (int rank = 0; rank < test.peers; ++rank) {
      gradients.push_back(gradients_of(models[rank], rank, step));
      poison_if(Event::kNanGradient, test, rank, step, gradients[rank]);
    }
    if (test.reduces) simulation.reduce_gradients(views_of(gradients));
    for (int rank = 0; rank < test.peers; ++rank) {
      descend(models[rank], gradients[rank], rank);
      poison_if(Event::kNanWeight, test, rank, step, models[rank]);
    }
    simulation.step();
  }
  expect_hash(test.name, models, test.hash);
}

void run_over_loopback(const Case& test) {
  std::vector<Model> models = make_models(*test.model, test.peers);
  std::vector<Model> results(test.peers);
  Loopback loopback(test.peers);
  loopback.run([&](int rank) {
    Model& model = models[rank];
    rumor::Peer peer(views_of(model), loopback.options(rank, released(test.options)));
    for (int step = 0; step < test.steps; ++step) {
      if (test.event == Event::kAverage && step == kEventStep) peer.average();
      if (resyncs(test, rank, step)) {
        randomize(model, 100 + rank);
        peer.resync();
      }
      Model gradients = gradients_of(model, rank, step);
      poison_if(Event::kNanGradient, test, rank, step, gradients);
      if (test.reduces) peer.reduce_gradients(views_of(gradients));
      descend(model, gradients, rank);
      poison_if(Event::kNanWeight, test, rank, step, model);
      peer.step();
    }
    results[rank] = model;
    loopback.wait_for_all();
  });
  expect_hash(test.name + ", over loopback", results, test.hash);
}

void simulate_all(const std::vector<Case>& cases) {
  for (const Case& test : cases) EXPECT_NO_THROW(simulate(test)) << test.name;
}

// clang-format off
struct CodecRow {
  const char* codec;
  // 0 marks a pairing that the release refuses. The last column is allreduce of weight changes.
  std::uint64_t low_precision, choco, allreduce, without_gradients;
};

constexpr CodecRow kCodecs[] = {
  {"fp32", 0xf6b82e5297122a6b, 0xe8ac5a274f494cc1, 0x60e30798b393d9bd, 0x63847a8e0453b845},
  {"fp16", 0x5bcad5b0e1ab9113, 0xbcaa3c697823c8c0, 0xa9f9766f027c0345, 0x061000ecca23fe5d},
  {"bf16", 0x31ba62ce02f8fbda, 0x24f095d9165c6773, 0x73dac0f39dba61f5, 0xc356ddb1e40ee2fd},
  {"minmax8", 0xf0e36b7b3973babd, 0xd36007beff1f8967, 0x275e1efc0439a1cd, 0xe6783a8fb530c41d},
  {"minmax4", 0x27e6d5848bae122f, 0x13845f16a2c1a833, 0x67bf11fdda4837a5, 0xf756acc837925995},
  {"qsgd", 0x57596a966b10054b, 0x719b4481617038e0, 0x6b1aafaa95f2fc05, 0x298724b6ec369d0d},
  {"twobit", 0, 0x015dec0f62029247, 0x9e1c12ef5747a8e5, 0x6963342ad0336365},
  {"terngrad", 0, 0xcd67e0143aa14ba1, 0xadf8a4b726a9956d, 0xfe556e015e1799fd},
  {"sketch", 0, 0x6aea39fcc0174491, 0x2e2e0f164af4fbb5, 0x3f1f3602da73218d},
  {"sign", 0, 0xbe6ee9e8d574a9ce, 0xdbeee95bd5f65995, 0x3d920bfa431f5b7d},
  {"onebit", 0, 0xae6838394fd48e32, 0x0a81338f12f9de65, 0x1e3a124572e7dff5},
  {"natural", 0, 0xbb2f398f3bfcbc51, 0xadfddbff62eca685, 0x33389356e2fcbcfd},
  {"topk", 0, 0xa1baebbc411c7ba2, 0xfa8c5a3e7ff08d7d, 0xda1ea835d875c69d},
  {"threshold", 0, 0x625fb8d25868eb7b, 0x390a25a98c683e9d, 0xe38a32427195441d},
  {"randomk", 0, 0xa39e26bbb1366ccd, 0xb28d808cdd8a2e6d, 0x94223b4d16822e05},
  {"adaq", 0, 0xa93df77dedef9650, 0x2f160a47ed4d5d5d, 0xa9f23e4191b3ca45},
  {"quantile", 0, 0x7dd81a67fb7cfe13, 0x3eb834f1c3657d6d, 0x193c919d6b0c2025},
  {"u8bit", 0, 0x274d68abb0401d45, 0x9276bde84bd619ad, 0x14213db62541bd7d},
  {"inceptionn", 0, 0x6560bbd1e9eefe34, 0xb734223bb0715e45, 0x5a0ce03af128db05},
  {"powersgd", 0, 0xf78e64ecf8104d75, 0xdff8246b2c4a135d, 0x38ed2b64dfea7715},
  {"signsgd", 0, 0, 0x80228cb6ec368e95, 0},
  {"signum", 0, 0, 0x03eef1d8bd17f83d, 0},
  {"dgc", 0, 0, 0x53786f5bdeb1561d, 0},
  {"minmax8:block=0", 0xbaede4a7e7dc0ed3, 0x1ebf456f806fffb4, 0xa1cb38a61a184315, 0x1b974cd49d9b2d95},
  {"minmax4:block=101", 0x5da007623aaf4638, 0xc8a1413655e5648f, 0x155fc1e5bd435d05, 0x98b6061060bc788d},
  {"qsgd:levels=7,block=50", 0, 0x002f144f926744d1, 0x15a7efd3a048bb15, 0xcfab28702483744d},
  {"twobit:threshold=0.004", 0, 0x09e995794534474e, 0x13622e85be593ae5, 0x052844208d6c9115},
  {"terngrad:clip=0", 0, 0, 0x3ed732af3e80176d, 0xa470b442ad6d8245},
  {"terngrad:shared=true", 0, 0, 0xe33d70bcb4224c0d, 0x27be55df585fe705},
  {"sketch:ratio=8,rows=3", 0, 0x634903518e8c8c01, 0x265e33ec907d471d, 0x57fcd5e801920c25},
  {"sketch:residual=true", 0, 0, 0xe202a1b7f89e218d, 0x233952598ae98c9d},
  {"sketch:estimator=fgc,rows=3", 0, 0, 0x6cf213b54e548f4d, 0x3224023e8ad42225},
  {"signum:momentum=0.5", 0, 0, 0x1f4064da8c49ae3d, 0},
  {"topk:ratio=0.1,scope=tensor", 0, 0x8a806d815ef69d9b, 0x1023bc9dc0932435, 0x65b84965ed62f2a5},
  {"topk:warmup=6", 0, 0x0c5dd6a1deb8367e, 0x570389c2e5e620bd, 0x21fd30e897e8bc5d},
  {"threshold:threshold=0.003", 0, 0xed7db74f6479abaa, 0x790de9ff0f91ba9d, 0xcb052dcdda07ae65},
  {"dgc:ratio=0.05,momentum=0.5", 0, 0, 0xa6bb6ab5c003277d, 0},
  {"randomk:ratio=0.2,residual=true", 0, 0, 0xaad639af7de52515, 0x9dcc5642ec0427ad},
  {"adaq:ratio=0.1", 0, 0x12afd2e650318218, 0x5a202879a17e1d25, 0xfdfc18ccbfe1bbfd},
  {"quantile:bins=5", 0, 0xa70e8afe16ba25dd, 0x1bfd6567ba08fad5, 0x37298ebfb969ae3d},
  {"inceptionn:bound=0.00001", 0, 0xb5511c49b227a047, 0x78d57bb96445a8ed, 0x3addd7390db90f5d},
  {"powersgd:rank=1", 0, 0x94c77700e8cb41e2, 0x4c7dd7ceb934a62d, 0xaeefbeb38c2cc7ed},
  {"minmax4; fp32 for size<100", 0x132da7d423a17f2d, 0x1738c9498b6aa82a, 0xc4619ab4760d31cd, 0x6b14c7726684e055},
  {"fp16; minmax8 for size>1000", 0x85e048c8c8f1c594, 0x2986ae874f140d4b, 0xeb4ddc0c29fc10ed, 0xa11326a18cc77925},
  {"sign; bf16 for *.bias; topk for fc2.*", 0, 0xf4fbf589a0a46ec1, 0xb640472900aecea5, 0xc36fc74d5f50a2c5},
  {"powersgd; minmax8 for last_layer", 0, 0x93bc4221bae1f279, 0x3ee88dce738dd865, 0xe5a06c137507e165},
  {"terngrad:shared=true; sketch for fc2.weight; fp32 for size<100", 0, 0, 0x414579217b0c5c7d, 0x7f76e914a9600835},
};

struct GraphRow {
  const char* graph;
  int peers;
  std::uint64_t low_precision, choco, allreduce;
};

constexpr GraphRow kGraphs[] = {
  {"ring", 1, 0xf9f021ca89f574a7, 0xf9f021ca89f574a7, 0xf9f021ca89f574a7},
  {"ring", 2, 0x4747817b02baa0eb, 0x69fb723027e77816, 0x7297d498d1d4587d},
  {"ring", 7, 0x0d39064de0eea9e0, 0x998752bc2be28ba1, 0xed52d65be71cda23},
  {"torus", 9, 0xa29cd5bb6d3d794a, 0x919766f290328d8b, 0x99cf8cf7eefd8cca},
  {"{kind: torus, rows: 2, cols: 4}", 8, 0x2d7e4d8735019f08, 0x4c5416a53e51c277, 0xf234daeac487e015},
  {"random", 8, 0x80a70772c973948d, 0x67eb750d7b49b197, 0x7826857be8181775},
  {"{kind: random, degree: 3, seed: 5}", 7, 0xc9888aca5d84b539, 0xb0627f92a5baba69, 0xd5b6bb382537f186},
  {"exponential", 9, 0x82e3644da5912db1, 0x3c8abaf17107e8f1, 0xc1f605eb3d44f49d},
  {"complete", 6, 0x42c6ee723b7a173a, 0x61fe9b80e6537819, 0xa731446f634477dd},
  {"{edges: [[2, 0], [2, 1], [2, 3], [2, 4]]}", 5, 0x17a95ee7e3177093, 0xb913a0bffb41b483, 0xe69d1126d5030900},
  {"{edges: [[0, 1], [1, 2], [2, 0], [2, 3]]}", 4, 0x2f133037cd28a011, 0x2d8dcb90ade34cec, 0x275e1efc0439a1cd},
  {"{edges: [[0, 1, 0.4], [1, 2, 0.15], [2, 3, 0.3]]}", 4, 0x67c0f8f78ce02076, 0xe3804338338d93d1, 0xccb9b83dd0365875},
  {"one_peer_exponential", 8, 0x95047a7f568fe9f6, 0, 0xb044d122d8444bc5},
  {"one_peer_exponential", 5, 0x65e346889ad8daba, 0, 0xd91f8e098691d45c},
  {"shift_one", 6, 0xffaeb93e83a10a5d, 0, 0x399249bdb7d00dd9},
  {"shift_one", 5, 0x71905414aa2b851e, 0, 0xf2e2b92e3be20525},
};

constexpr const char* kOnePeer = "one_peer_exponential";

const std::vector<Case> kOptions = {
  {"interval 2", 0xc67094e221ff28cf, {.interval = 2}},
  {"interval above the number of blocks", 0xb401e061606dd0e3, {.interval = 9}},
  {"no overlap", 0xcc76d899dc8ea8c2, {.overlap = false}},
  {"no overlap, interval 3", 0x5d701c386f21acfd, {.interval = 3, .overlap = false}},
  {"keep", 0x6dcdc5928133a074, {.init = "keep"}},
  {"keep, interval 3", 0x447c4200b6dc8df6, {.interval = 3, .init = "keep"}},
  {"keep, no overlap", 0x3a6c35fb36a20997, {.overlap = false, .init = "keep"}},
  {"float_steps", 0xb3ce50097e59b21a, {.codec = "minmax4", .float_steps = 3}},
  {"float_steps, interval 2", 0xe44ca405c8970028, {.interval = 2, .float_steps = 3}},
  {"seed", 0x825812300badbc13, {.codec = "qsgd", .seed = 7}},
  {"choco, gamma", 0x6c6834ccfca6227b, {.algorithm = "choco", .codec = "sign", .gamma = 0.3}},
  {"choco, interval 3", 0x0d1a330262d8facd, {.algorithm = "choco", .codec = "topk", .interval = 3}},
  {"choco, powersgd, interval 2", 0x15e81291f87b788a, {.algorithm = "choco", .codec = "powersgd", .interval = 2}},
  {"choco, no overlap", 0xcbe3e8584e5fa4f3, {.algorithm = "choco", .codec = "sign", .overlap = false}},
  {"choco, keep", 0xe2426a4d6adde3f4, {.algorithm = "choco", .codec = "sign", .init = "keep"}},
  {"choco, float_steps", 0x677e4daa35da72af, {.algorithm = "choco", .codec = "sign", .float_steps = 3}},
  {"choco, seed", 0xa5a432c9f979a976, {.algorithm = "choco", .codec = "randomk", .seed = 1ULL << 40}},
  {"allreduce, keep", 0xd859f1f34567ad75, {.algorithm = "allreduce", .init = "keep"}},
  {"allreduce, float_steps", 0xd7a9cefb97c8f1ad, {.algorithm = "allreduce", .codec = "topk", .float_steps = 3}},
  {"allreduce, seed", 0x97f80fd88259a6b5, {.algorithm = "allreduce", .codec = "sketch", .seed = 7}},
  {.name = "allreduce, gathered until the sum is smaller", .hash = 0x94e2b3b4b5a4372d, .options = {.algorithm = "allreduce", .codec = "natural"}, .peers = 12},
  {.name = "allreduce, past a comparison of checksums", .hash = 0xff40109824b8c8e1, .options = {.algorithm = "allreduce"}, .model = &kBuffers, .steps = 70},
  {"one peer, fp32", 0x3005af0c4c5aed3e, {.codec = "fp32", .graph = kOnePeer}},
  {"one peer, interval 2", 0x70eeaf5145ae283c, {.interval = 2, .graph = kOnePeer}},
  {"one peer, no overlap", 0xc886d6a09979d0c2, {.overlap = false, .graph = kOnePeer}},
  {"one peer, keep", 0x3b4b4f6204d2d964, {.init = "keep", .graph = kOnePeer}},
  {"one peer, float_steps", 0x59273d218287432e, {.graph = kOnePeer, .float_steps = 3}},
  {"shift_one, interval 2, no overlap", 0x6a26a29a6e9ca568, {.interval = 2, .overlap = false, .graph = "shift_one"}},
};

const std::vector<Case> kSkewCorrection = {
  {"skew", 0x128a821ed8ff31da, {.skew_correction = true}},
  {"skew, interval 3", 0x6c8e24f61a67dee2, {.interval = 3, .skew_correction = true}},
  {"skew, keep", 0x81211eefab2d5fe2, {.init = "keep", .skew_correction = true}},
  {"skew, keep, interval 3", 0xc5be5e8467638bbf, {.interval = 3, .init = "keep", .skew_correction = true}},
  {"skew, fp32", 0x093dc7f9d14794cc, {.codec = "fp32", .skew_correction = true}},
  {"skew, float_steps", 0x71b30dbfcfa51ca1, {.float_steps = 3, .skew_correction = true}},
  {.name = "skew, torus", .hash = 0x02b42213b980c926, .options = {.graph = "torus", .skew_correction = true}, .peers = 9},
  {"skew, given weights", 0x6bba784c863a63ba, {.graph = "{edges: [[0, 1, 0.4], [1, 2, 0.35], [2, 3, 0.3]]}", .skew_correction = true}},
  {"skew, one peer", 0xfdee0213008852c5, {.graph = kOnePeer, .skew_correction = true}},
  {"skew, one peer, interval 3", 0x4f0975635b17ed41, {.interval = 3, .graph = kOnePeer, .skew_correction = true}},
  {"skew, one peer, keep", 0xbec19a397010cba7, {.init = "keep", .graph = kOnePeer, .skew_correction = true}},
  {"skew, one peer, keep, interval 3", 0xcc8c0cb973f61af3, {.interval = 3, .init = "keep", .graph = kOnePeer, .skew_correction = true}},
  {.name = "skew, one peer, period 5", .hash = 0xd847dc4cf28938cd, .options = {.graph = kOnePeer, .skew_correction = true}, .peers = 17},
};

// Each setting runs with each kind of model and each event.
struct SettingRow {
  const char* name;
  rumor::Options options;
  std::uint64_t plain, halves, buffers;
  std::uint64_t average, resync_all, resync_one, nan_weight, nan_gradient;
};

const std::vector<SettingRow> kSettings = {
  {"defaults", {},
   0xf0e36b7b3973babd, 0xb407d42e81570efd, 0x82b8b16c909a823d,
   0x79d4e2f1a429fbdd, 0xb03b28239eb9e425, 0x3941507053d9793d, 0x2fb08a512049113a, 0x2fb08a512049113a},
  {"minmax4, interval 3", {.codec = "minmax4", .interval = 3},
   0xe34ca01567bfdb20, 0x2e7fb39d4352a5fb, 0xf35df5391e8d25c9,
   0xb8c89d2e8e850ad9, 0xf258865eaaf65847, 0x3625a96f03463117, 0x28ed18cb24e61d1b, 0x28ed18cb24e61d1b},
  {"bf16, keep, no overlap", {.codec = "bf16", .overlap = false, .init = "keep"},
   0x69a4a814716d59f1, 0xb421d72c6766382d, 0x7d272f7064bf4f4e,
   0x8df94d953f533d83, 0x3ccf1ef3a4d3fcb6, 0x86ecd364ee06b8b1, 0xe08007a6cf3ef2b8, 0xe08007a6cf3ef2b8},
  {"choco, interval 2", {.algorithm = "choco", .codec = "sign", .interval = 2},
   0xc65b89cfe3d0ed79, 0xf622f0249d68110f, 0x157414fe66d8ece7,
   0x8e6bd7ab7b81cd00, 0x77e42174c73dddcd, 0x40d3630eededa570, 0x3985fd7702b95a0a, 0x3985fd7702b95a0a},
  {"allreduce, topk", {.algorithm = "allreduce", .codec = "topk:ratio=0.1"},
   0xf10b626a0360c1ad, 0x7763f3844194c675, 0x2569b422bf00c683,
   0x7763f3844194c675, 0xae443d3377389985, 0x577a01099b747af5, 0x42a9579be0d7a4b5, 0x18f7170bf3fe71a5},
  {"allreduce, powersgd", {.algorithm = "allreduce", .codec = "powersgd:rank=2"},
   0x1bcfe8e30a8a066d, 0x951f20c13283bec5, 0x89e11fd519ec628f,
   0x951f20c13283bec5, 0x30e1b3986b56706d, 0x93e2fc5261202e1d, 0xaaf316a13747919d, 0xc37f726205a810c5},
  {"one peer", {.graph = kOnePeer},
   0x7583617c6eb08d4a, 0x54ab2e5053930238, 0x8d8047a54b0afa56,
   0x3e304e71de54fc8c, 0x16759ce237b73767, 0xc1ce2695de48e794, 0x08a29aa3b5c3f706, 0x08a29aa3b5c3f706},
  {"shift_one, interval 2", {.interval = 2, .graph = "shift_one"},
   0xe331860a36194520, 0x8bbf41933cd7213b, 0x3850e0967d4cdc0d,
   0x1eaf907918306c5c, 0x803701e96d2bbed0, 0x580e67ef00fee031, 0x78fa26f33fe45f69, 0x78fa26f33fe45f69},
  {"skew, interval 2", {.interval = 2, .skew_correction = true},
   0x55def76822208b6e, 0xf69ef587fc285024, 0x0ac68a69d1d6adac,
   0x934620b3f4bde09e, 0x5a9c827af39012f9, 0x5a77b47bac641183, 0xee8bb8bc8f811054, 0xee8bb8bc8f811054},
  {"skew, one peer, interval 2", {.interval = 2, .graph = kOnePeer, .skew_correction = true},
   0x28a5c378aa0cb501, 0x448fe74cf2b77e8f, 0x0c3a61a994b4838e,
   0xf0646594be500cb1, 0xa7e8ef5c4e55dad1, 0xcccec02e83f6091d, 0x47bc00c52af228d8, 0x47bc00c52af228d8},
};

const std::vector<Case> kLargeCases = {
  {.name = "large", .hash = 0x6d56fa22749c2886, .model = &kLarge, .peers = 3, .steps = 4},
  {.name = "large, fp32, interval 2", .hash = 0x67b75864aa73592a, .options = {.codec = "fp32", .interval = 2}, .model = &kLarge, .peers = 3, .steps = 4},
  {.name = "large, choco", .hash = 0xf576113d9017e4c1, .options = {.algorithm = "choco", .codec = "qsgd"}, .model = &kLarge, .peers = 2, .steps = 3},
  {.name = "large, allreduce", .hash = 0xd417f208e73a2fa7, .options = {.algorithm = "allreduce"}, .model = &kLarge, .peers = 3, .steps = 2},
  {.name = "large, allreduce without gradients", .hash = 0xed0b3e53cc193635, .options = {.algorithm = "allreduce", .codec = "topk:ratio=0.2"}, .model = &kLarge, .peers = 2, .reduces = false, .steps = 2},
  {.name = "large, keep, average", .hash = 0x76329c99e23cfe16, .options = {.init = "keep"}, .event = Event::kAverage, .model = &kLarge, .peers = 3, .steps = 6},
  {.name = "large, NaN in a weight", .hash = 0x4665b6aaa561fa15, .event = Event::kNanWeight, .model = &kLarge, .peers = 3, .steps = 6},
  {.name = "large, skew", .hash = 0x00e43c2b04d821db, .options = {.skew_correction = true}, .model = &kLarge, .peers = 3, .steps = 3},
  {.name = "large, skew, one peer", .hash = 0x1db39e658da499e4, .options = {.graph = kOnePeer, .skew_correction = true}, .model = &kLarge, .peers = 3, .steps = 3},
};
// clang-format on

std::vector<Case> cases_of(const SettingRow& row) {
  const std::string name = row.name;
  return {{name, row.plain, row.options},
          {name + ", 16-bit weights", row.halves, row.options, Event::kNothing, &kHalves},
          {name + ", buffers", row.buffers, row.options, Event::kAverage, &kBuffers},
          {name + ", average", row.average, row.options, Event::kAverage, &kHalves},
          {name + ", all resync", row.resync_all, row.options, Event::kResyncAll},
          {name + ", one resyncs", row.resync_one, row.options, Event::kResyncOne, &kHalves},
          {name + ", NaN in a weight", row.nan_weight, row.options, Event::kNanWeight},
          {name + ", NaN in a gradient", row.nan_gradient, row.options, Event::kNanGradient}};
}

TEST(ReleaseWeights, EveryCodecUnderEveryAlgorithmGivesThePinnedBits) {
  for (const CodecRow& row : kCodecs) {
    const auto under = [&](const std::string& algorithm, std::uint64_t hash, bool reduces) {
      if (hash == 0) return;
      simulate_all({{.name = algorithm + ", " + row.codec + (reduces ? "" : ", without gradients"),
                     .hash = hash,
                     .options = {.algorithm = algorithm, .codec = row.codec},
                     .reduces = reduces}});
    };
    under("low_precision", row.low_precision, true);
    under("choco", row.choco, true);
    under("allreduce", row.allreduce, true);
    under("allreduce", row.without_gradients, false);
  }
}

TEST(ReleaseWeights, EveryGraphUnderEveryAlgorithmGivesThePinnedBits) {
  for (const GraphRow& row : kGraphs) {
    const auto under = [&](const std::string& algorithm, std::uint64_t hash) {
      if (hash == 0) return;
      simulate_all({{.name = algorithm + ", " + row.graph + " of " + std::to_string(row.peers),
                     .hash = hash,
                     .options = {.algorithm = algorithm, .graph = row.graph},
                     .peers = row.peers}});
    };
    under("low_precision", row.low_precision);
    under("choco", row.choco);
    under("allreduce", row.allreduce);
  }
}

TEST(ReleaseWeights, EveryOptionGivesThePinnedBits) { simulate_all(kOptions); }

TEST(ReleaseWeights, SkewCorrectionGivesThePinnedBits) { simulate_all(kSkewCorrection); }

TEST(ReleaseWeights, HalvesBuffersAverageResyncAndNanGiveThePinnedBits) {
  for (const SettingRow& row : kSettings) simulate_all(cases_of(row));
}

TEST(ReleaseWeights, AModelOfSeveralSegmentsGivesThePinnedBitsOnThreeThreads) {
  std::vector<Case> cases = kLargeCases;
  for (Case& test : cases) test.options.threads = 3;
  simulate_all(cases);
}

TEST(ReleaseWeights, RealPeersGiveTheSameBitsAsTheSimulation) {
  for (const SettingRow& row : kSettings) {
    for (const Case& test : cases_of(row)) run_over_loopback(test);
  }
}

TEST(ReleaseWeights, RealPeersGiveTheSameBitsForSeveralSegmentsOnOneThread) {
  for (Case test : kLargeCases) {
    test.options.threads = 1;
    run_over_loopback(test);
  }
}

}  // namespace
}  // namespace release
