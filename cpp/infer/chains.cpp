#include "infer/chains.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "infer/hamiltonian/estimator.hpp"

namespace worldfork {
namespace {

using hamiltonian::Moments;

constexpr double kClearDisagreement = 1.05;
constexpr std::size_t kFewestDrawsToCompare = 100;
constexpr double kExhaustedShare = 0.01;

// The largest split R-hat (Gelman and Rubin 1992). It only decides whether to warn at once: a
// summary gives the rank-normalised one of every site.
double disagreement(std::span<const double> positions, std::size_t chains, std::size_t draws) {
  const std::size_t d = positions.size() / chains / draws;
  const std::size_t length = draws / 2;
  Moments means(d);
  Moments variances(d);
  std::vector<double> row(d);
  for (std::size_t half = 0; half < 2 * chains; ++half) {
    Moments moments(d);
    const std::size_t first = half / 2 * draws + half % 2 * length;
    for (std::size_t k = first; k < first + length; ++k) moments.add(&positions[k * d]);
    for (std::size_t i = 0; i < d; ++i) row[i] = moments.mean(i);
    means.add(row.data());
    for (std::size_t i = 0; i < d; ++i) row[i] = moments.variance(i);
    variances.add(row.data());
  }
  double largest = 0;
  for (std::size_t i = 0; i < d; ++i)
    largest = std::max(largest, means.variance(i) / variances.mean(i));
  return std::sqrt(1 - 1 / static_cast<double>(length) + largest);
}

double total(const Array& values) {
  return std::accumulate(values.elements().begin(), values.elements().end(), 0.0);
}

}  // namespace

void check_starts(const std::vector<SiteValues>& init, std::size_t chains, bool resumes) {
  if (resumes && !init.empty())
    fail(Cause::Option, "init would be ignored, since the chains resume");
  if (init.size() > 1 && init.size() != chains) {
    fail(Cause::Option, "init has ", init.size(), " starts for ", chains, " chains");
  }
}

SiteValues start_of(const std::vector<SiteValues>& init, std::size_t chain) {
  return init.empty() ? SiteValues{} : init[chain % init.size()];
}

std::span<const double> saved_numbers(const Tuning& tuning, const Address& name,
                                      std::size_t count) {
  const auto found = tuning.find(name);
  if (found == tuning.end() || found->second.size() != count ||
      !std::ranges::all_of(found->second, [](double x) { return std::isfinite(x); })) {
    fail(Cause::Data, "the chain to resume is of another model or method: its ", name, " is not ",
         count, " finite numbers");
  }
  return found->second;
}

std::span<const SiteValues> saved_runs(const ChainState& state, std::size_t count) {
  if (state.runs.size() != count) {
    fail(Cause::Data, "the chain to resume is of another method or options: it holds ",
         state.runs.size(), " runs, not ", count);
  }
  return state.runs;
}

void run_on_threads(std::size_t threads, const std::function<void(std::size_t)>& work,
                    const std::function<void()>& stop, const std::function<void()>& report) {
  std::exception_ptr failure;
  std::atomic<bool> failed = false;
  const auto guarded = [&](const auto& action) {
    try {
      if (!failed) action();
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
      stop();
    }
  };
  ThreadPool(threads).run(
      threads, [&](std::size_t thread) { guarded([&] { work(thread); }); },
      [&] { guarded(report); });
  if (failure) std::rethrow_exception(failure);
}

void warn_if_interrupted(Posterior& posterior, std::size_t chains, std::size_t draws) {
  if (posterior.size() == chains * draws) return;
  posterior.warnings.push_back(text("sampling was interrupted: the result holds ",
                                    posterior.size() / posterior.chains, " of ", draws,
                                    " draws from ", posterior.chains, " of ", chains, " chains"));
}

void warn_if_chains_disagree(Posterior& posterior, std::span<const double> positions) {
  const std::size_t draws = posterior.size() / posterior.chains;
  if (draws < kFewestDrawsToCompare) return;
  if (const double r_hat = disagreement(positions, posterior.chains, draws);
      r_hat > kClearDisagreement) {
    posterior.warnings.push_back(
        text(kNotConverged, " (split R-hat reaches ", std::round(100 * r_hat) / 100,
             "), so the draws are not to be trusted: the summary names the sites"));
  }
}

void warn_of_trajectories(Posterior& posterior, const std::function<std::string(double)>& cure) {
  const auto count = [&](const char* name) {
    const auto found = posterior.draw_stats.find(name);
    return found == posterior.draw_stats.end() ? 0 : total(found->second);
  };
  const std::size_t size = posterior.size();
  const double divergences = count("diverging");
  posterior.stats["divergences"] = {divergences, DType::Int};
  if (divergences > 0) {
    posterior.warnings.push_back(text(
        divergences, " of ", size, " draws ended in a divergence, so part of the posterior may be ",
        "missed: ", cure(divergences)));
  }
  if (const double exhausted = count("reached_max_treedepth");
      exhausted > kExhaustedShare * static_cast<double>(size)) {
    posterior.warnings.push_back(
        text(exhausted, " of ", size, " draws stopped at max_depth=",
             std::ranges::max(posterior.draw_stats["tree_depth"].elements()),
             ", so the chains move slowly: raise it, lengthen the warmup or reparameterise"));
  }
}

}  // namespace worldfork
