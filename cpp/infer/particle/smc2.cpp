#include "worldfork/infer/smc2.hpp"

#include <algorithm>
#include <cmath>

#include "infer/particle/chains.hpp"
#include "infer/particle/prefix.hpp"
#include "infer/particle/walk.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork {
namespace particle {
namespace {

constexpr double kFirstStepSize = 0.1;
constexpr double kFewEffective = 3, kManyParticles = 30;
constexpr std::size_t kBytesPerParticle = 32;

/// A parameter particle. Its filter stands just after an advance.
struct Member {
  Values values;
  std::shared_ptr<const SmcOptions> options;
  std::unique_ptr<Sweep> sweep;  // null at zero weight
  bool running = false;
  double log_evidence = -kInfinity;  // of the values and the data so far

  void advance(bool first) {
    if (!first) sweep->resample_if_degenerate();
    running = sweep->try_advance();
    log_evidence = sweep->log_evidence();
  }
};

class Nested {
 public:
  Nested(const Model& model, const Smc2Options& options, const SmcOptions& filter)
      : model_(model),
        options_(options),
        given_(filter),
        filter_(filter),
        parameters_(options.parameters, filter.policy),
        prefix_(parameters_, filter_.policy),
        chance_(Key::from_seed(filter.seed)),
        members_(options.parameter_particles),
        log_weights_(members_.size(), -kInfinity),
        weights_(members_.size()) {
    filter_.policy.pardons = &pardons_;
    filter_.keep = mentions_.track(filter.keep, "keep");
    filter_.policy = mentions_.track(filter_.policy);
  }

  Posterior run() {
    start();
    while (true) {
      reweigh();
      if (std::ranges::none_of(members_, &Member::running)) return finish();
      const double size = effective_size();
      effective_sizes_.push_back(size);
      const double threshold = options_.parameter_threshold;
      const bool degenerate =
          threshold == 1 || size < threshold * static_cast<double>(members_.size());
      resampled_.push_back(degenerate ? 1 : 0);
      if (degenerate) resample_and_move();
      advance();
    }
  }

 private:
  /// From the priors or guides, with nothing where a run ended among them.
  std::vector<std::optional<Values>> draw_parameters() {
    const std::size_t size = members_.size();
    const auto runs = model_.populate({.size = size,
                                       .key = chance_.key(),
                                       .watch = parameters_.selector(),
                                       .share_prefix = filter_.share_prefix,
                                       .limits = filter_.limits,
                                       .monitor = &monitor_});
    Ancestry sites(size, filter_.limits.memory);
    std::vector<double> log_weights(size);
    const Step step{.policy = &filter_.policy, .log_weight = log_weights, .sink = &sites};
    prefix_.open();
    runs->advance(step);
    prefix_.close();
    try {
      parameters_.close();
    } catch (const Error&) {
      while (runs->advance(step)) continue;  // a name that is reached late has a better message
      throw;
    }
    barriers_ = runs->stats().barriers;
    std::vector<std::optional<Values>> drawn(size);
    for (Lane lane = 0; lane < size; ++lane) {
      const Path path = trace_path(sites, {}, lane, nullptr);
      if (path.fields->size() == parameters_.count() || log_weights[lane] > -kInfinity) {
        drawn[lane] = parameters_.values_in(path);
      }
    }
    if (std::ranges::any_of(drawn, [](const auto& values) { return !values; }))
      last_zero_ = runs->last_zero_weight();
    return drawn;
  }

  /// A new filter, after its first advance. `log_proposal` may be null.
  Member launch(Values values, double* log_proposal) {
    auto options = std::make_shared<SmcOptions>(filter_);
    parameters_.pin(values, options->policy);
    Member member{std::move(values), options,
                  std::make_unique<Sweep>(model_, *options, chance_.key(), monitor_)};
    prefix_.open(log_proposal != nullptr ? &member.values : nullptr);
    member.advance(true);
    const double log_density = prefix_.close();
    if (log_proposal != nullptr) *log_proposal = log_density;
    return member;
  }

  void start() {
    std::vector<std::optional<Values>> drawn = draw_parameters();
    for (std::size_t i = 0; i < members_.size(); ++i) {
      if (!drawn[i]) continue;
      double log_proposal = 0;
      members_[i] = launch(std::move(*drawn[i]), &log_proposal);
      if (std::isfinite(log_proposal)) log_weights_[i] = members_[i].log_evidence - log_proposal;
    }
  }

  void advance() {
    ++stages_;
    for (std::size_t i = 0; i < members_.size(); ++i) {
      Member& member = members_[i];
      if (!member.running) continue;
      const double before = member.log_evidence;
      member.advance(false);
      log_weights_[i] += member.log_evidence - before;
    }
  }

  void reweigh() {
    sums_ = weight_kernels().exponentiate(log_weights_.data(), weights_.data(), weights_.size());
    const bool extinct = sums_.log_scale == -kInfinity;
    for (std::size_t i = 0; i < members_.size(); ++i) {
      if (log_weights_[i] > -kInfinity) continue;
      if (extinct && members_[i].sweep)
        last_zero_ = members_[i].sweep->population().last_zero_weight();
      members_[i].sweep.reset();
      members_[i].running = false;
    }
    if (!extinct) return;
    if (last_zero_.empty())
      fail(Cause::Numerical, "no parameter particle is left: ", pardons_.first);
    fail(Cause::ZeroWeight, "every one of the ", members_.size(),
         " parameter particles has zero weight; the last lost it at ", last_zero_);
  }

  double effective_size() const { return sums_.total * sums_.total / sums_.squares; }
  double log_evidence() const {
    return log_normaliser_ + sums_.log_scale +
           std::log(sums_.total / static_cast<double>(members_.size()));
  }

  void fit_walk() {
    std::vector<Expr> points;
    std::vector<double> shares;
    for (std::size_t i = 0; i < members_.size(); ++i) {
      if (weights_[i] == 0) continue;
      points.emplace_back(Array(parameters_.locate(members_[i].values, chance_.rng())));
      shares.push_back(weights_[i] / sums_.total);
    }
    const std::size_t dimension = points[0].size();
    if (!walk_) walk_.emplace(dimension, options_.step_size.value_or(kFirstStepSize));
    // So few particles have no covariance to speak of, and the last steps stay.
    if (options_.step_size || effective_size() < 2) return;
    const Expr share = Array(shares), rows = stack(points), centred = rows - matmul(share, rows);
    walk_->fit(matmul(transpose(centred) * share, centred),
               std::min(1.0, std::pow(static_cast<double>(dimension) / effective_size(), 2)));
  }

  void resample_and_move() {
    fit_walk();
    log_normaliser_ = log_evidence();
    std::vector<Member> next;
    Lane last = 0;
    for (const Lane parent : resampler_(Resampling::Systematic, weights_, sums_.total,
                                        members_.size(), chance_.rng())) {
      if (next.empty() || parent != last) {
        next.push_back(std::move(members_[last = parent]));
      } else {
        const Member& twin = next.back();
        Member copy{twin.values, twin.options, twin.sweep->fork(chance_.key()), twin.running,
                    twin.log_evidence};
        next.push_back(std::move(copy));
      }
    }
    members_ = std::move(next);
    std::ranges::fill(log_weights_, 0);
    for (Member& member : members_) {
      for (std::size_t k = 0; k < options_.moves; ++k) move(member);
    }
  }

  void move(Member& member) {
    ++proposed_;
    Parameters::Proposal proposal = parameters_.propose(
        member.values, chance_.rng(),
        [this](std::vector<double> theta) { return walk_->step(std::move(theta), chance_.rng()); });
    if (!std::isfinite(proposal.log_jacobians)) return;
    Member trial = launch(std::move(proposal.values), nullptr);
    for (std::size_t stage = 1; stage < stages_ && trial.running; ++stage) trial.advance(false);
    if (!chance_.accepts(trial.log_evidence - member.log_evidence + proposal.log_jacobians)) return;
    std::swap(member, trial);
    ++accepted_;
  }

  Posterior finish() {
    mentions_.check();
    std::vector<Path> paths;
    paths.reserve(members_.size());
    std::vector<const Path*> draws;
    PopulationStats runs;
    for (Member& member : members_) {  // one of zero weight shows another's run
      if (member.sweep) {
        paths.push_back(draw_path(*member.sweep, chance_, paths.empty() ? nullptr : &paths.back()));
        runs = member.sweep->population().stats();
      }
      draws.push_back(paths.data() + std::max<std::size_t>(paths.size(), 1) - 1);
    }
    Posterior posterior = gather("smc2", model_, given_, draws, weights_);
    posterior.evidence_estimate = log_evidence();
    posterior.stats["ess"] = effective_size();
    posterior.stats["ess_history"] = Array(effective_sizes_);
    posterior.stats["resampled"] = Array(resampled_).as(DType::Bool);
    posterior.stats["acceptance_rate"] = accepted_ / proposed_;
    add_count(posterior, "particles", filter_.particles);
    add_count(posterior, "parameter_particles", members_.size());
    report_runs(posterior, runs);
    report_pardons(posterior, pardons_);
    double least = effective_size();
    for (const double size : effective_sizes_) least = std::min(least, size);
    if (least < kFewEffective && static_cast<double>(members_.size()) >= kManyParticles) {
      posterior.warnings.push_back(text(
          "the parameters' effective sample size fell to ", std::round(10 * least) / 10,
          ", so the estimates may be far off: use more parameter_particles, or narrower priors"));
    }
    warn_of_rejections(posterior, accepted_, proposed_);
    return posterior;
  }

  const Model& model_;
  const Smc2Options& options_;
  const SmcOptions& given_;
  SmcOptions filter_;
  Mentions mentions_;
  Parameters parameters_;
  Prefix prefix_;
  Pardons pardons_;
  Chance chance_;
  Resampler resampler_;
  std::optional<Walk> walk_;
  std::size_t stages_ = 1, barriers_ = 0;
  Monitor monitor_{[this](const Progress&) {
    if (given_.progress) given_.progress({stages_ - 1, barriers_});
  }};

  std::vector<Member> members_;
  std::vector<double> log_weights_, weights_;
  WeightSums sums_{};
  double log_normaliser_ = 0;
  std::vector<double> effective_sizes_, resampled_;
  double proposed_ = 0, accepted_ = 0;
  std::string last_zero_;
};

}  // namespace
}  // namespace particle

Posterior smc2(const Model& model, const Smc2Options& options, const SmcOptions& filter) {
  particle::check_step_size(options.step_size);
  if (options.parameter_particles == 0)
    fail(Cause::Option, "parameter_particles must be at least 1");
  if (!(options.parameter_threshold >= 0 && options.parameter_threshold <= 1)) {
    fail(Cause::Option, "parameter_threshold must be from 0 to 1, not ",
         options.parameter_threshold);
  }
  if (options.step_size && (options.moves == 0 || options.parameter_threshold == 0)) {
    fail(Cause::Option, "step_size would be ignored, since the parameters are never moved");
  }
  particle::check_plain("smc2", filter);
  const std::size_t room =
      filter.limits.memory / particle::kBytesPerParticle / checked_size(filter);
  if (options.parameter_particles > room) {
    fail(Cause::Limit, options.parameter_particles, " filters of ", filter.particles,
         " particles do not fit in ", filter.limits.memory,
         " bytes: use fewer, or raise the limit memory");
  }
  return particle::Nested(model, options, filter).run();
}

}  // namespace worldfork
