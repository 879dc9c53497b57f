#include "infer/particle/chains.hpp"

#include <algorithm>
#include <atomic>
#include <deque>
#include <thread>

#include "infer/chains.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork::particle {
namespace {

constexpr std::size_t kStepWork = 1000;
constexpr std::size_t kMuchWork = 1'000'000;  // enough for a monitor to read its clock
constexpr std::size_t kBytesPerChain = 4096;

struct Record {
  explicit Record(OnProgress callback) : monitor(std::move(callback)) {}

  std::optional<ThreadPool> pool;
  Monitor monitor;
  std::unique_ptr<Chain> chain;
  Key key;
  std::size_t steps = 0;  // that were begun, in this run and before
  std::vector<std::shared_ptr<const Path>> draws;
  std::vector<double> figures, positions;  // draw after draw
};

class Driver {
 public:
  Driver(const SmcOptions& filter, const ParticleChains& options)
      : filter_(filter), options_(options) {}

  /// Each chain has `threads` for its filters; with none, it cannot leave the calling thread.
  void start(const StartChain& start_chain, std::size_t threads) {
    const Key key = Key::from_seed(filter_.seed);
    for (std::size_t index = 0; index < options_.chains; ++index) {
      Record& record = records_.emplace_back([this](const Progress&) { pause(); });
      if (threads > 0) record.monitor.executor = filter_.executor;
      if (threads > 1) record.monitor.executor = &record.pool.emplace(threads);
      const Key own = key.split(options_.first_chain + index);
      const ChainState* saved = options_.resume.empty() ? nullptr : &options_.resume[index];
      record.key = saved != nullptr ? saved->key : own.split(1);
      record.steps = saved != nullptr ? saved->steps : 0;
      record.chain = start_chain({index, own.split(0), record.monitor, saved});
      pacer_.poll(kMuchWork);
    }
  }

  void run(std::size_t threads) {
    run_on_threads(
        threads, [&](std::size_t first) { work(first, threads); }, [this] { stopped_ = true; },
        [this] { report(); });
  }

  /// How many draws every chain has.
  std::size_t draws() const {
    std::size_t least = options_.draws;
    for (const Record& record : records_) least = std::min(least, record.draws.size());
    return least;
  }

  Posterior result(std::string method, const Model& model) const {
    const std::size_t each = draws();
    std::vector<const Path*> paths;
    for (const Record& record : records_) {
      for (std::size_t k = 0; k < each; ++k) paths.push_back(record.draws[k].get());
    }
    Posterior posterior = gather(std::move(method), model, filter_, paths);
    posterior.chains = records_.size();
    const std::vector<Figure> figures = records_[0].chain->figures();
    for (std::size_t i = 0; i < figures.size(); ++i) {
      Array values =
          Array::uninitialised({static_cast<std::int64_t>(paths.size())}, figures[i].dtype);
      double* to = values.fill_span().data();
      for (const Record& record : records_) {
        for (std::size_t k = 0; k < each; ++k) *to++ = record.figures[k * figures.size() + i];
      }
      posterior.draw_stats[figures[i].name] = values;
    }
    add_count(posterior, "particles", filter_.particles);
    warn_if_interrupted(posterior, options_.chains, options_.draws);
    if (each == options_.draws && !records_[0].positions.empty()) {
      std::vector<double> positions;
      for (const Record& record : records_) {
        positions.insert(positions.end(), record.positions.begin(), record.positions.end());
      }
      warn_if_chains_disagree(posterior, positions);
    }
    for (const Record& record : records_) {
      record.chain->report(posterior);
      record.chain->save(posterior.chain_states.emplace_back(ChainState{record.key, record.steps}));
    }
    return posterior;
  }

 private:
  void report() const {
    if (filter_.progress) filter_.progress({done_, options_.chains * steps()});
  }
  /// Inside a long filter, on any thread.
  void pause() {
    if (stopped_) throw Stopped{};
    if (std::this_thread::get_id() == caller_) pacer_.poll(kMuchWork);
  }
  std::size_t steps() const { return options_.warmup + options_.draws; }

  /// Chains take turns, so that after an interruption each has about as many draws.
  void work(std::size_t first, std::size_t stride) {
    try {
      for (std::size_t step = 0; step < steps() && !stopped_; ++step) {
        for (std::size_t index = first; index < records_.size(); index += stride) {
          Record& record = records_[index];
          record.chain->step(record.key.split(record.steps++), step < options_.warmup);
          if (step >= options_.warmup) keep(record);
          ++done_;
          record.monitor.poll(kStepWork);
        }
      }
    } catch (const Stopped&) {
      return;
    }
  }

  void keep(Record& record) {
    std::shared_ptr<const Path> path = record.chain->path();
    const bool moved = record.draws.empty() || record.draws.back() != path;
    const std::vector<Figure> figures = record.chain->figures();
    const std::vector<double> position = record.chain->position();
    const std::size_t bytes = sizeof path + (figures.size() + position.size()) * sizeof(double);
    check_room(bytes_ += bytes + (moved ? bytes_of(*path) : 0), filter_.limits.memory);
    for (const Figure& figure : figures) record.figures.push_back(figure.value);
    record.positions.insert(record.positions.end(), position.begin(), position.end());
    record.draws.push_back(std::move(path));
  }

  const SmcOptions& filter_;
  const ParticleChains& options_;
  std::thread::id caller_ = std::this_thread::get_id();
  Monitor pacer_{[this](const Progress&) { report(); }};
  std::deque<Record> records_;
  std::atomic<std::size_t> done_ = 0, bytes_ = 0;
  std::atomic<bool> stopped_ = false;
};

Selector without_names(const Selector& selector) {
  return selector.mentioned().empty() ? selector : Selector::where(selector);
}

}  // namespace

Posterior run_chains(std::string method, const Model& model, const SmcOptions& filter,
                     const ParticleChains& given, const StartChain& start) {
  ParticleChains options = as_resumed(given);
  if (!options.resume.empty()) options.warmup = 0;
  check_chain_counts(options);
  if (filter.threads == 0) fail(Cause::Option, "threads must be at least 1");
  if (!filter.filtered.is_none())
    fail(Cause::Option, method, " gives no filtering summaries: use smc");
  if (filter.smooth > 0) fail(Cause::Option, method, " does not take smooth: use smc");
  if (options.chains > filter.limits.memory / kBytesPerChain) {
    fail(Cause::Limit, options.chains, " chains do not fit in ", filter.limits.memory,
         " bytes: use fewer, or raise the limit memory");
  }
  const bool concurrent =
      model.concurrent() && filter.rejuvenate.concurrent && filter.smcp3.concurrent;
  const std::optional<std::size_t> most = options.threads ? options.threads : filter.threads;
  const std::size_t threads =
      concurrent && filter.executor == nullptr ? most.value_or(available_processors()) : 1;
  Driver driver(filter, options);
  driver.start(start, concurrent ? std::max<std::size_t>(threads / options.chains, 1) : 0);
  try {
    driver.run(std::min(threads, options.chains));
  } catch (...) {
    const auto& asks_to_stop = options.is_interruption;
    if (driver.draws() == 0 || !asks_to_stop || !asks_to_stop(std::current_exception())) throw;
  }
  return driver.result(std::move(method), model);
}

SmcOptions with_names_checked(SmcOptions options) {
  options.keep = without_names(options.keep);
  for (Rule& rule : options.policy.rules) rule.where = without_names(rule.where);
  return options;
}

void check_plain(const char* method, const SmcOptions& filter) {
  if (filter.filtered.is_none() && filter.smooth == 0 && !has_moves(filter)) return;
  fail(Cause::Option, method,
       " takes no options for filtering summaries, smoothing or moves: use smc");
}

void refuse_start(std::size_t particles, const std::string& last_zero, const char* advice) {
  fail(Cause::ZeroWeight, "no start was found in ", kMostStarts, " filters of ", particles,
       " particles; the last lost its weight at ", last_zero, ". Use more particles", advice);
}

void add_count(Posterior& posterior, const char* name, std::size_t count) {
  Array& total = posterior.stats[name];
  total = {total.item() + static_cast<double>(count), DType::Int};
}

void report_runs(Posterior& posterior, const PopulationStats& runs) {
  Array& missing = posterior.stats["missing"];
  missing = {std::max(missing.item(), static_cast<double>(runs.missing)), DType::Int};
  std::vector<std::string>& known = posterior.warnings;
  for (const std::string& warning : runs.warnings) {
    if (std::ranges::find(known, warning) == known.end()) known.push_back(warning);
  }
}

}  // namespace worldfork::particle
