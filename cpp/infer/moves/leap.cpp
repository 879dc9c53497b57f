// Leaps: Metropolis-Hastings moves that draw several latents from their priors at once (the
// independence sampler of Tierney 1994). One latent at a time cannot cross a hard condition such as
// a + b = 7, or a gap between the modes that a discrete latent chooses among.
//
// A leap starts at the first discrete latent and changes nothing before it, so the way back starts
// there too. It is for small models, since a large draw from the prior is never accepted.
#include <array>

#include "infer/moves/selection.hpp"

namespace worldfork::markov {
namespace {

constexpr std::size_t kMostNumbers = 128;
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
    if (mover_.warming()) record_.resize(2 * kKinds.size());
    if (record_.empty()) return;
    for (const Kind kind : kKinds) {
      if (tail().size() < (kind == Kind::Pair ? 2 : 1)) return;
      double& tries = record_[2 * static_cast<std::size_t>(kind)];
      double& successes = record_[2 * static_cast<std::size_t>(kind) + 1];
      if (!chance.accepts(2 * std::log((successes + 0.5) / (tries + 1) / kGoodSuccess))) continue;
      const bool succeeded = attempt(kind, chance);
      if (!mover_.warming()) continue;
      ++tries;
      successes += succeeded ? 1 : 0;
    }
  }

 private:
  enum class Kind : std::uint8_t { All, Discrete, Pair };
  static constexpr std::array kKinds{Kind::All, Kind::Discrete, Kind::Pair};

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

  /// Whether it changed at least two numbers, which no single-site move could have done.
  bool attempt(Kind kind, Chance& chance) {
    const std::vector<LatentId> before = tail();
    std::vector<Change> changes;
    for (const LatentId id : members(kind, chance))
      changes.push_back({id, Change::Kind::Redraw, walker_.value(id)});
    Outcome outcome = walker_.propose(changes, Stranded::Redraw, chance);
    outcome.invalid = false;  // a vague prior overflows far from the posterior, which loses nothing
    // The way back must be the same kind of leap, and as likely to be chosen.
    const bool reversible =
        outcome.possible() && (kind == Kind::Pair ? tail() == before : !tail().empty());
    if (!mover_.settle(outcome, reversible ? 0 : -kInfinity, chance)) return false;
    std::size_t changed = 0;
    for (const Change& old : changes) {
      if (!walker_.has(old.latent)) return true;
      const Array value = walker_.value(old.latent);
      if (value.size() != old.value.size()) return true;
      for (std::size_t i = 0; i < value.size(); ++i) changed += value[i] != old.value[i] ? 1 : 0;
    }
    return changed >= 2;
  }

  Mover& mover_;
  Walker& walker_;
  Selection selection_;
  std::vector<double>& record_;  ///< Tries and successes of each kind, in warm-up.
  std::optional<std::uint64_t> listed_;
  std::vector<LatentId> tail_;
};

}  // namespace

Kernel leaps(Selector sites) {
  return {
      [sites = std::move(sites)](Mover& mover) { return std::make_unique<Leap>(mover, sites); }};
}

}  // namespace worldfork::markov
