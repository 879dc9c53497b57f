// Leaps: Metropolis-Hastings moves that draw several latents from their priors at once (the
// independence sampler of Tierney 1994). One latent at a time cannot cross a hard condition such as
// a + b = 7, or a gap between the modes that a discrete latent chooses among.
//
// A leap starts at the first discrete latent and changes nothing before it, so the way back starts
// there too. It is for small models, since a large draw from the prior is never accepted.
//
// Warm-up first watches how the other moves do, and then learns how often each kind of leap does
// what they cannot. Leaps become rare in a model that has no need of them.
#include <array>
#include <unordered_map>

#include "infer/moves/selection.hpp"

namespace worldfork::markov {
namespace {

constexpr std::size_t kMostNumbers = 128;
constexpr std::size_t kMostWatchedSteps = 100;
/// A latent is stuck if it changed at most once in this many watched steps.
constexpr std::size_t kStepsPerChange = 20;
/// A leap of this many latents counts as one try, and a larger one as more.
constexpr double kLatentsPerTry = 4;
/// A kind of leap that succeeds this often is tried at every step; a worse one, much less often.
constexpr double kGoodSuccess = 1.0 / 30;

bool is_discrete(const Latent& latent) {
  return !is_continuous(latent.support) && latent.support != Support::Kind::Point;
}

class Leap final : public Move {
 public:
  Leap(Mover& mover, const Selector& sites)
      : mover_(mover),
        walker_(mover.walker()),
        selection_(mover, sites, "automatic"),
        record_(mover.tuned(mover.enrol().append(Part("leaps")))) {}

  void step(Chance& chance) override {
    if (mover_.steps() < watched_steps()) return watch();
    if (mover_.warming()) record_.resize(2 * kKinds.size());
    if (record_.size() != 2 * kKinds.size()) return;
    for (const Kind kind : kKinds) {
      if (tail().size() < (kind == Kind::Pair ? 2 : 1)) return;
      double& tries = record_[2 * static_cast<std::size_t>(kind)];
      double& successes = record_[2 * static_cast<std::size_t>(kind) + 1];
      if (!chance.accepts(2 * std::log((successes + 0.5) / (tries + 1) / kGoodSuccess))) continue;
      const bool succeeded = attempt(kind, chance);
      if (!mover_.warming()) continue;
      tries += std::max(1.0, static_cast<double>(changes_.size()) / kLatentsPerTry);
      successes += succeeded ? 1 : 0;
    }
  }

 private:
  enum class Kind : std::uint8_t { All, Discrete, Pair };
  static constexpr std::array kKinds{Kind::All, Kind::Discrete, Kind::Pair};

  struct Watched {
    Array value;
    std::size_t changes = 0;
  };

  std::size_t watched_steps() const { return std::min(kMostWatchedSteps, mover_.warmup() / 4); }

  void watch() {
    for (const LatentId id : tail()) {
      const Array value = walker_.value(id);
      Watched& watched = watched_.try_emplace(id, Watched{value}).first->second;
      watched.changes += std::ranges::equal(watched.value.elements(), value.elements()) ? 0 : 1;
      watched.value = value;
    }
  }

  /// The latents from the first discrete one on, less the improper; none if they are too many.
  const std::vector<LatentId>& tail() {
    if (std::exchange(listed_, walker_.structure()) == walker_.structure()) return tail_;
    tail_.clear();
    std::size_t numbers = 0;
    for (const LatentId id : selection_.ids()) {
      const Latent& latent = walker_.latent(id);
      if (!latent.proper || (tail_.empty() && !is_discrete(latent))) continue;
      tail_.push_back(id);
      numbers += latent.batch.size() * latent.event.size();
      if (numbers <= kMostNumbers) continue;
      tail_.clear();
      break;
    }
    return tail_;
  }

  std::vector<LatentId> members(Kind kind, Chance& chance) {
    std::vector<LatentId> ids = tail();
    if (kind == Kind::Discrete) {
      std::erase_if(ids, [&](LatentId id) { return !is_discrete(walker_.latent(id)); });
    } else if (kind == Kind::Pair) {
      const std::size_t first = chance.index(ids.size() - 1);
      const std::size_t gap = chance.index(2) == 0 ? 0 : chance.index(ids.size() - 1 - first);
      ids = {ids[first], ids[first + 1 + gap]};
    }
    return ids;
  }

  /// Whether it changed several numbers, and either one was stuck or the model has hard conditions.
  bool attempt(Kind kind, Chance& chance) {
    const std::vector<LatentId> before = tail();
    changes_.clear();
    for (const LatentId id : members(kind, chance))
      changes_.push_back({id, Change::Kind::Redraw, walker_.value(id)});
    Outcome outcome = walker_.propose(changes_, Stranded::Redraw, chance);
    hard_ |= !outcome.possible() && !outcome.invalid;
    outcome.invalid = false;  // a vague prior overflows far from the posterior, which loses nothing
    // The way back must be the same kind of leap, and as likely to be chosen.
    const bool reversible =
        outcome.possible() && (kind == Kind::Pair ? tail() == before : !tail().empty());
    if (!mover_.settle(outcome, reversible ? 0 : -kInfinity, chance)) return false;
    std::size_t changed = 0;
    bool needed = hard_;
    for (const Change& old : changes_) {
      const std::size_t count = differences(old);
      changed += count;
      needed |= count > 0 && watched_[old.latent].changes * kStepsPerChange <= watched_steps();
    }
    return needed && changed >= 2;
  }

  std::size_t differences(const Change& old) {
    if (!walker_.has(old.latent)) return old.value.size();
    const Array value = walker_.value(old.latent);
    if (value.size() != old.value.size()) return std::max(value.size(), old.value.size());
    std::size_t count = 0;
    for (std::size_t i = 0; i < value.size(); ++i) count += value[i] != old.value[i] ? 1 : 0;
    return count;
  }

  Mover& mover_;
  Walker& walker_;
  Selection selection_;
  std::vector<double>& record_;  ///< Tries and successes of each kind, in warm-up.
  std::optional<std::uint64_t> listed_;
  std::vector<LatentId> tail_;
  std::vector<Change> changes_;  ///< Of the last leap, with the values before it.
  std::unordered_map<LatentId, Watched> watched_;
  bool hard_ = false;  ///< Whether a leap has been impossible.
};

}  // namespace

Kernel leaps(Selector sites) {
  return {
      [sites = std::move(sites)](Mover& mover) { return std::make_unique<Leap>(mover, sites); }};
}

}  // namespace worldfork::markov
