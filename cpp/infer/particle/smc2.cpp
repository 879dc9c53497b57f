// SMC² on data that are all there: each filter is a sweep of the whole model.
#include "worldfork/infer/smc2.hpp"

#include <algorithm>

#include "infer/particle/chains.hpp"
#include "infer/particle/nested.hpp"

namespace worldfork {
namespace particle {
namespace {

/// The filter of a parameter particle. It stands just after an advance.
struct Member {
  std::shared_ptr<const SmcOptions> options;
  std::unique_ptr<Sweep> sweep;  // null at zero weight
  bool running = false;
  double log_evidence = -kInfinity;

  void advance(bool first) {
    if (!first) sweep->resample_if_degenerate();
    running = sweep->try_advance();
    log_evidence = sweep->log_evidence();
  }
};

class Sweeps final : public Filters {
 public:
  Sweeps(const Model& model, const Smc2Options& options, const SmcOptions& filter)
      : model_(model),
        given_(filter),
        nested_(model, options, tracked(filter), Key::from_seed(filter.seed), monitor_),
        members_(options.parameter_particles) {
    barriers_ = monitor_.progress.total;
  }

  Posterior run() {
    nested_.start(*this);
    drop_extinct();
    std::vector<double> log_evidences(members_.size());
    while (std::ranges::any_of(members_, &Member::running)) {
      nested_.refresh(*this);
      ++stages_;
      for (Member& member : members_) {
        if (member.running) member.advance(false);
      }
      drop_extinct();
      std::ranges::transform(members_, log_evidences.begin(), &Member::log_evidence);
      nested_.reweigh(log_evidences);
    }
    return finish();
  }

  void select(std::span<const Lane> ancestors, Key key) override {
    std::vector<Member> next;
    for (std::size_t i = 0; i < ancestors.size(); ++i) {
      if (i == 0 || ancestors[i] != ancestors[i - 1]) {
        next.push_back(std::move(members_[ancestors[i]]));
      } else {
        const Member& twin = next.back();
        Member copy{twin.options, twin.sweep->fork(key.split(i)), twin.running, twin.log_evidence};
        next.push_back(std::move(copy));
      }
    }
    members_ = std::move(next);
  }

  void challenge(const Thetas& proposals, Key key, const Judge& judge) override {
    for (std::size_t i = 0; const std::optional<Values>& values : proposals) {
      if (values) {
        Member trial = run_so_far(*values, key.split(i));
        if (judge(i, trial.log_evidence)) std::swap(members_[i], trial);
      }
      ++i;
    }
  }

 private:
  SmcOptions tracked(SmcOptions filter) {
    filter.keep = mentions_.track(filter.keep, "keep");
    filter.policy = mentions_.track(filter.policy);
    return filter;
  }

  Member run_so_far(const Values& values, Key key) {
    auto options = std::make_shared<SmcOptions>(nested_.filter());
    nested_.parameters().pin(values, options->policy);
    Member member{options, std::make_unique<Sweep>(model_, *options, key, monitor_)};
    nested_.prefix().open();
    member.advance(true);
    nested_.prefix().close();
    for (std::size_t stage = 1; stage < stages_ && member.running; ++stage) member.advance(false);
    return member;
  }

  void drop_extinct() {
    const auto is_extinct = [](const Member& member) { return member.log_evidence == -kInfinity; };
    const bool extinct = std::ranges::all_of(members_, is_extinct);
    std::string last_zero;
    for (Member& member : members_) {
      if (!member.sweep || !is_extinct(member)) continue;
      if (extinct) last_zero = member.sweep->population().last_zero_weight();
      member.sweep.reset();
    }
    if (extinct) nested_.refuse_extinct(last_zero);
  }

  Posterior finish() {
    mentions_.check();
    PopulationStats runs;
    Posterior posterior = nested_.result(
        [&](std::size_t i, Chance& chance, const Path* like) {
          runs = members_[i].sweep->population().stats();
          return draw_path(*members_[i].sweep, chance, like);
        },
        given_);
    report_runs(posterior, runs);
    return posterior;
  }

  const Model& model_;
  const SmcOptions& given_;
  Mentions mentions_;
  std::size_t stages_ = 1, barriers_ = 0;
  Monitor monitor_{[this](const Progress&) {
    if (given_.progress) given_.progress({stages_ - 1, barriers_});
  }};
  Nested nested_;
  std::vector<Member> members_;
};

}  // namespace
}  // namespace particle

Posterior smc2(const Model& model, const Smc2Options& options, const SmcOptions& filter) {
  return particle::Sweeps(model, options, filter).run();
}

}  // namespace worldfork
