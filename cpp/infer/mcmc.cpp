// Runs a kernel on several walkers. Chain c starts from the key seed/c/0 and takes step s from
// seed/c/1/s, so neither threads nor turns change a draw.
#include "worldfork/infer/mcmc.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <deque>
#include <thread>

#include "infer/chains.hpp"
#include "infer/counts.hpp"
#include "worldfork/trace/values.hpp"

namespace worldfork {
namespace {

constexpr std::size_t kMostStarts = 10'000;
constexpr auto kTurn = std::chrono::milliseconds(5);
constexpr std::size_t kStepWork = 500;

struct Chain {
  Key key;
  std::size_t earlier = 0;  ///< Its steps before this run.
  std::size_t unkept = 0;   ///< Those before its first draw.
  Monitor monitor;
  std::unique_ptr<Walker> walker;
  std::unique_ptr<Mover> mover;
  std::map<std::string, std::pair<DType, std::vector<double>>> draw_stats;
  std::vector<double> log_densities;
  std::vector<double> acceptance_rates;
  std::vector<std::pair<LatentId, Array>> start;
  MoveCounts counts;                  ///< Since warm-up.
  std::atomic<std::size_t> done = 0;  ///< Steps, for other threads to read.

  std::size_t draws() const { return log_densities.size(); }
};

class Sampler {
 public:
  Sampler(const Model& model, const Kernel& kernel, const McmcOptions& options)
      : options_(options) {
    const Key key = Key::from_seed(options.seed);
    const Selector watch = mentions_.track(options.keep, "keep");
    for (std::size_t c = 0; c < options.chains; ++c) {
      Chain& chain = chains_.emplace_back();
      chain.monitor = Monitor([this](const Progress&) { report(); });
      chain.walker =
          model.walker({.watch = watch, .limits = options.limits, .monitor = &chain.monitor});
      ChainState state = options.resume.empty()
                             ? begin(*chain.walker, c, key.split(options.first_chain + c))
                             : resume(*chain.walker, options.resume[c]);
      chain.key = state.key;
      chain.earlier = state.steps;
      chain.unkept = std::max(options.warmup, state.steps);
      chain.mover = std::make_unique<Mover>(kernel, *chain.walker,
                                            MoverOptions{.warmup = options.warmup,
                                                         .tuning = std::move(state.tuning),
                                                         .steps = state.steps,
                                                         .monitor = &chain.monitor,
                                                         .coverage = &coverage_});
    }
    Chain& first = chains_.front();
    for (const LatentId id : first.walker->latents())
      first.start.emplace_back(id, first.walker->value(id));
    const bool concurrent = kernel.concurrent && first.walker->concurrent();
    threads_ =
        concurrent ? std::min(options.threads.value_or(available_processors()), options.chains) : 1;
  }

  void run() {
    try {
      run_on_threads(
          threads_, [&](std::size_t thread) { work(thread); }, [&] { stopped_ = true; },
          [&] { report(); });
    } catch (...) {
      const bool drawn =
          std::ranges::any_of(chains_, [](const Chain& chain) { return chain.draws() > 0; });
      if (!drawn || !options_.is_interruption ||
          !options_.is_interruption(std::current_exception()))
        throw;
    }
  }

  Posterior assemble() {
    std::vector<Chain*> chains;
    std::vector<Walker*> walkers;
    std::size_t draws = options_.draws;
    for (Chain& chain : chains_) {
      if (chain.draws() == 0) continue;
      chains.push_back(&chain);
      walkers.push_back(chain.walker.get());
      draws = std::min(draws, chain.draws());
    }
    const bool complete = !stopped_;
    std::vector<ChainState> states = states_of(chains);
    Ancestry sites(chains.size() * draws, options_.limits.memory);
    Returns returns = walkers[0]->write_back(walkers, draws, sites);
    if (complete) {
      mentions_.check();
      coverage_.check();
    }
    Posterior posterior{.method = "mcmc",
                        .draws = Draws(std::move(sites)),
                        .returns = std::move(returns),
                        .chains = chains.size()};
    add_statistics(posterior, chains, draws);
    posterior.chain_states = std::move(states);
    warn_if_interrupted(posterior, options_.chains, options_.draws);
    if (posterior.draw_stats.contains("diverging"))
      warn_of_trajectories(posterior, [](double) {
        return "raise target_accept, or lower a fixed step_size, or reparameterise";
      });
    if (complete) check_unmoved(posterior);
    if (const double invalid = posterior.stats["invalid_proposals"].item(); invalid > 0) {
      posterior.warnings.push_back(text(
          invalid, " proposals were rejected for an invalid parameter or a NaN or +inf weight, ",
          "so the posterior is cut off where the model is undefined", example_of_invalid()));
    }
    const auto lp = posterior.draw_stats["lp"].elements();
    // Rounding alone can tell apart the chains of a flat density.
    if (std::ranges::max(lp) - std::ranges::min(lp) > 1e-6) warn_if_chains_disagree(posterior, lp);
    return posterior;
  }

 private:
  std::size_t goal(const Chain& chain) const {
    return chain.unkept + options_.draws * options_.thin;
  }

  ChainState begin(Walker& walker, std::size_t chain, Key key) const {
    find_start(walker, start_of(options_.init, chain), key.split(0));
    return {.key = key.split(1)};
  }

  static ChainState resume(Walker& walker, const ChainState& state) {
    if (const auto fault = walker.start(state.key, saved_runs(state, 1)[0]))
      fail(Cause::Data, "a chain cannot go on from where it stood: ", *fault);
    return state;
  }

  /// A step that was interrupted counts as made: the part of it that is done keeps the target too.
  std::vector<ChainState> states_of(std::span<Chain* const> chains) const {
    std::vector<ChainState> states;
    for (Chain* chain : chains) {
      Walker& walker = *chain->walker;
      const std::size_t steps = chain->mover->steps();
      const bool unfinished = steps < goal(*chain);
      if (unfinished) walker.reject();
      if (walker.has_noise()) return {};
      SiteValues run;
      for (const LatentId id : walker.latents())
        run.emplace_back(walker.latent(id).address, walker.value(id));
      states.push_back(
          {chain->key, steps + (unfinished ? 1 : 0), {std::move(run)}, chain->mover->tuning()});
    }
    return states;
  }

  void report() {
    if (std::this_thread::get_id() == caller_ && options_.progress) {
      const std::size_t warmup = options_.resume.empty() ? options_.warmup : 0;
      Progress progress{0, options_.chains * (warmup + options_.draws * options_.thin)};
      for (const Chain& chain : chains_)
        progress.done += chain.done.load(std::memory_order_relaxed);
      options_.progress(progress);
    }
    if (stopped_ && std::this_thread::get_id() != caller_) throw Stopped();
  }

  // Chains take short turns, so that after an interruption each has about as many draws.
  void work(std::size_t thread) try {
    for (bool unfinished = true; unfinished && !stopped_;) {
      unfinished = false;
      for (std::size_t c = thread; c < chains_.size(); c += threads_) {
        Chain& chain = chains_[c];
        const auto end = std::chrono::steady_clock::now() + kTurn;
        while (chain.mover->steps() < goal(chain) && std::chrono::steady_clock::now() < end)
          step(chain);
        unfinished |= chain.mover->steps() < goal(chain);
      }
      report();
    }
  } catch (const Stopped&) {  // NOLINT(bugprone-empty-catch): the other thread reports why
  }

  void step(Chain& chain) const {
    Mover& mover = *chain.mover;
    Chance chance(chain.key.split(mover.steps()));
    mover.step(chance);
    chain.done.store(mover.steps() - chain.earlier, std::memory_order_relaxed);
    if (mover.steps() <= chain.unkept || (mover.steps() - chain.unkept) % options_.thin == 0) {
      if (mover.steps() > chain.unkept) keep(chain);
      mover.counts = {};
      for (auto& [name, value] : mover.reports) value = {0, value.dtype()};
    }
    mover.poll(kStepWork);
  }

  void keep(Chain& chain) const {
    Walker& walker = *chain.walker;
    const Mover& mover = *chain.mover;
    if (walker.remember() + 2 * sizeof(double) * chain.draws() >
        options_.limits.memory / options_.chains) {
      fail(Cause::Limit, "only ", chain.draws(), " draws a chain fit in the limit of ",
           options_.limits.memory,
           " bytes: keep fewer sites, thin, ask for fewer draws or chains, or raise the memory "
           "limit");
    }
    for (const auto& [name, value] : mover.reports) {
      auto& [dtype, values] = chain.draw_stats[name];
      dtype = value.dtype();
      values.resize(chain.draws());
      values.push_back(value.item());
    }
    const MoveCounts& counts = mover.counts;
    chain.acceptance_rates.push_back(
        static_cast<double>(counts.accepted) /
        static_cast<double>(std::max<std::size_t>(counts.proposed, 1)));
    chain.log_densities.push_back(walker.log_prior() + walker.log_likelihood());
    chain.counts.proposed += counts.proposed;
    chain.counts.invalid += counts.invalid;
  }

  static void add_statistics(Posterior& posterior, std::span<Chain* const> chains,
                             std::size_t draws) {
    std::map<std::string, std::size_t> totals;
    for (std::size_t c = 0; c < chains.size(); ++c) {
      Chain& chain = *chains[c];
      chain.draw_stats["lp"] = {DType::Real, std::move(chain.log_densities)};
      chain.draw_stats["acceptance_rate"] = {DType::Real, std::move(chain.acceptance_rates)};
      for (const auto& [name, column] : chain.draw_stats) {
        const Shape shape{static_cast<std::int64_t>(posterior.size())};
        if (!posterior.draw_stats.contains(name))
          posterior.draw_stats[name] = Array::full(shape, 0, column.first);
        std::ranges::copy(std::span(column.second).first(draws),
                          &posterior.draw_stats[name].fill_span()[c * draws]);
      }
      const PopulationStats stats = chain.walker->stats();
      totals["proposals"] += chain.counts.proposed;
      totals["invalid_proposals"] += chain.counts.invalid;
      totals["missing"] = std::max(totals["missing"], stats.missing);
      if (stats.new_sites > 0) totals["sites_run"] += stats.new_sites + stats.replayed_sites;
    }
    for (const auto& [name, total] : totals) posterior.stats[name] = counted(total);
  }

  /// A walker's only warning is the site of an invalid proposal.
  std::string example_of_invalid() const {
    for (const Chain& chain : chains_) {
      if (chain.counts.invalid == 0) continue;
      const std::vector<std::string> faults = chain.walker->stats().warnings;
      if (!faults.empty()) return ", as at " + faults.front();
    }
    return {};
  }

  /// To hold a latent at a value that was given may be meant. To hold it at a random one is not.
  void check_unmoved(Posterior& posterior) {
    Chain& chain = chains_.front();
    Values given;
    for (const auto& [name, value] : start_of(options_.init, 0)) given.set(name, value);
    bool warned = false;
    for (const auto& [id, value] : chain.start) {
      if (chain.mover->covers(id) || !chain.walker->has(id)) continue;
      const Latent& latent = chain.walker->latent(id);
      if (latent.support == Support::Kind::Point ||
          !std::ranges::equal(chain.walker->value(id).elements(), value.elements()))
        continue;
      const std::string fact = text("no kernel moves ", describe(latent.address, latent.location));
      if (options_.resume.empty() && !given.take(latent.address, value.shape(), latent.location)) {
        fail(Cause::Option, fact,
             ", so it would keep one draw from its prior: add a kernel for it ",
             "(nuts and hmc move only continuous latents), or give its value with wf.fix or init");
      }
      if (!std::exchange(warned, true)) {
        posterior.warnings.push_back(text(fact,
                                          ", so the draws are conditional on its starting value: "
                                          "add a kernel for it, or fix it"));
      }
    }
  }

  const McmcOptions& options_;
  Mentions mentions_;
  Coverage coverage_;
  std::deque<Chain> chains_;
  std::size_t threads_ = 1;
  std::thread::id caller_ = std::this_thread::get_id();
  std::atomic<bool> stopped_ = false;
};

const char* in_words(Reach reach) {
  switch (reach) {
    case Reach::Blanket:
      return "incremental: only the terms that depend on it";
    case Reach::Key:
      return "incremental: only its key of the independent region";
    case Reach::Suffix:
      return "the model runs from it to the end";
    case Reach::Whole:
      break;
  }
  return "the whole model runs again";
}

}  // namespace

void find_start(Walker& walker, const SiteValues& given, Key key) {
  std::optional<std::string> fault;
  for (std::size_t attempt = 0; attempt < kMostStarts; ++attempt) {
    fault = walker.start(key.split(attempt), given);
    if (!fault) return;
  }
  fail(Cause::ZeroWeight, "none of ", kMostStarts,
       " runs from the prior was possible, so no chain can start; ",
       given.empty() ? "give" : "check", " the starting values, `init`. The last one failed at ",
       *fault);
}

Posterior mcmc(const Model& model, const Kernel& kernel, const McmcOptions& options) {
  check_chain_counts(options);
  if (options.thin == 0 || options.draws > (~std::size_t{0} / 2) / options.thin) {
    fail(Cause::Option, "thin must be at least 1, and draws times thin below 2**63");
  }
  const McmcOptions resumed = as_resumed(options);
  Sampler sampler(model, kernel, resumed);
  sampler.run();
  Posterior posterior = sampler.assemble();
  posterior.engine = model.engine();
  return posterior;
}

Posterior mh(const Model& model, const McmcOptions& options) {
  Posterior posterior = mcmc(model, kernels::automatic(), options);
  posterior.method = "mh";
  return posterior;
}

std::string explain_moves(const Model& model, const Limits& limits) {
  constexpr std::size_t kFamiliesShown = 12;
  constexpr std::size_t kStarts = 20;
  std::unique_ptr<Walker> walker;
  std::optional<std::string> fault;
  try {
    walker = model.walker({.limits = limits});
    for (std::size_t attempt = 0; attempt < kStarts && (fault = walker->start(Key{attempt}, {}));
         ++attempt) {
    }
  } catch (const Error& error) {
    fault = error.what();
  }
  if (fault) return "Markov moves: unknown, since a run from the prior failed at " + *fault;

  std::string report = "Markov moves, in one run from the prior:";
  std::vector<Address> families;
  const std::span<const LatentId> listed = walker->latents();
  for (const LatentId id : std::vector(listed.begin(), listed.end())) {
    Address family = walker->latent(id).address.family();
    if (std::ranges::find(families, family) != families.end()) continue;
    if (families.size() == kFamiliesShown) return report + "\n  and more";
    report += text("\n  ", family.label(), ": ", in_words(walker->reach(id)));
    families.push_back(std::move(family));
  }
  return families.empty() ? report + " it has no latent." : report;
}

}  // namespace worldfork
