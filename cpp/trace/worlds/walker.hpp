#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "trace/worlds/logbook.hpp"
#include "trace/worlds/retracer.hpp"

namespace worldfork::worlds {

/// A walker on the worlds engine. A move goes back to the first latent that it changes and runs the
/// model from there; or, in an independent region, runs one key.
class PathWalker final : public Walker {
 public:
  PathWalker(std::shared_ptr<Engine> engine, const WalkerOptions& options);
  ~PathWalker() override;
  PathWalker(const PathWalker&) = delete;
  PathWalker& operator=(const PathWalker&) = delete;

  /// From now on `latents` are those of `movable` within the last `lag` barriers, unless that is 0.
  void restrict(Selector movable, std::size_t lag);
  /// Walks on `path`, which is in `lane` of a population, as far as `barriers`; returns the one it
  /// had.
  Path exchange(Path path, Lane lane, std::optional<std::size_t> barriers);

  std::optional<std::string> start(Key key, const SiteValues& given) override;
  std::span<const LatentId> latents() override;
  std::uint64_t structure() const override { return structure_; }
  std::optional<LatentId> id_of(const Address& address) override {
    return engine_->place(address).number;
  }
  bool has(LatentId id) const override { return index_.position(id) != Index::kAbsent; }
  const Latent& latent(LatentId id) const override;
  Array value(LatentId id) override { return visit_of(id).value; }
  Law law(LatentId id) override { return visit_of(id).site().law; }

  Outcome propose(std::span<const Change> changes, Stranded stranded, Chance& chance) override;
  void accept() override;
  void reject() override;
  bool has_leading_noise() const override;
  bool has_noise() const override { return path_.end.noise > 0; }
  Reach reach(LatentId id) override;

  double log_prior() override { return total(&Visit::log_prior); }
  double log_likelihood() override { return total(&Visit::log_likelihood); }
  double temperature() const override { return policy_.temperature; }
  void set_temperature(double temperature) override { policy_.temperature = temperature; }

  std::size_t remember() override;
  Returns write_back(std::span<Walker* const> chains, std::size_t draws, Sink& sink) override;
  bool concurrent() const override { return false; }
  PopulationStats stats() const override;

 private:
  /// The region whose keys can run alone: nothing after it is scored, and it has no side effects.
  struct Keys {
    std::shared_ptr<const Region> region;
    std::size_t first;             ///< The position of its first latent.
    std::shared_ptr<World> point;  ///< At that latent.
    std::unique_ptr<Run> server;   ///< Paused between two keys, ready to run any.
    bool stale = false;            ///< Whether a key has changed since the whole region last ran.
  };
  /// A proposal in place: the visits from `first` are new, and the retracer holds the old ones.
  struct Trial {
    std::size_t first;
    std::size_t count;
    std::optional<Ending> end;  ///< The old one, unless one key ran.
  };

  const Visit& visit_of(LatentId id) const { return path_.visits.at(index_.position(id)); }
  double total(double Visit::* term) const;
  double log_target(std::span<const Visit> visits) const;

  /// Runs the stretch that the retracer has begun. False if it became impossible.
  bool retrace(Run& run);
  std::unique_ptr<Run> rewind(std::size_t position, Key key);
  /// From a latent's position, or from the top, to the end.
  Outcome run_rest(std::optional<std::size_t> position, Retracer::Plan plan);
  Outcome put_on_trial(std::size_t first, std::size_t last);
  /// Swaps `count` visits from `first` with the retracer's.
  void swap_visits(std::size_t first, std::size_t count);
  /// Runs again with no change, and fails with `cause` if any score differs.
  void repeat(std::optional<std::size_t> position, const char* cause);

  // Independent regions: keys.cpp.
  void find_keys();
  bool in_one_key(std::span<const Change> changes, std::size_t first) const;
  /// Nothing if the key turns out to have side effects.
  std::optional<Outcome> run_key(std::size_t position, Retracer::Plan plan);
  void refresh();

  std::shared_ptr<Engine> engine_;  // first, so that it outlives the runs
  Policy policy_;
  std::optional<std::size_t> barriers_;
  Selector movable_ = Selector::all();
  std::size_t lag_ = 0;
  Lane lane_ = 0;
  bool in_population_ = false;  // then a move must reach the lane's barrier

  Path path_;
  Index index_;
  Retracer retracer_;
  std::optional<Keys> keys_;
  std::optional<Trial> trial_;
  Logbook logbook_;
  std::string fault_;  // of the last invalid run
  std::size_t starts_without_given_ = 0;

  std::uint64_t structure_ = 1;
  std::uint64_t listed_ = 0;  // the structure of `latents_`
  std::vector<LatentId> latents_;
  mutable std::deque<std::pair<std::uint64_t, Latent>>
      descriptions_;  // by id, with their structure
};

/// A population whose lanes `revise` can move.
std::unique_ptr<Population> movable_runs(std::shared_ptr<Engine> engine, const Launch& launch);

}  // namespace worldfork::worlds
