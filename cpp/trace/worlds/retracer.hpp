#pragma once

#include <optional>
#include <span>
#include <vector>

#include "trace/worlds/engine.hpp"
#include "trace/worlds/path.hpp"

namespace worldfork::worlds {

/// Finds the visit of each latent of a path.
class Index {
 public:
  static constexpr std::size_t kAbsent = ~std::size_t{0};

  std::size_t position(LatentId id) const {
    return id < positions_.size() ? positions_[id] : kAbsent;
  }
  void add(std::span<const Visit> visits, std::size_t first_position);
  void remove(std::span<const Visit> visits);

 private:
  std::vector<std::size_t> positions_;
};

/// Directs one stretch of a run, and notes its visits.
class Retracer final : public Director {
 public:
  /// What becomes of latents. With none of these, the engine's policy decides them.
  struct Plan {
    const std::vector<Visit>* old = nullptr;  ///< Their values are kept.
    const Index* index = nullptr;
    std::span<const Change> changes;
    Stranded stranded = Stranded::Reject;
    Chance* chance = nullptr;
    /// For a first run: the value of a latent, or nothing to draw it.
    std::function<std::optional<Array>(const Site&)> first_value;
    std::optional<std::size_t> barriers;  ///< The run pauses when it has passed this many.
    /// The run pauses between the keys of its region, and goes on with this one.
    std::optional<std::size_t> key;
  };

  explicit Retracer(const Policy& policy) : policy_(policy) {}

  /// The stretch begins at `at`, after `sites` sites.
  void begin(Plan plan, Whereabouts at, std::size_t sites);
  /// After a stretch that replaces `replaced`: counts the latents that it dropped.
  void conclude(std::span<const Visit> replaced);

  std::vector<Visit> visits;
  Whereabouts at;
  Outcome outcome;  ///< All but `log_target`, which is -inf or zero.

  std::optional<Decision> choose(const Site& site, Place& place, const World& world) override;
  void decided(const Site& site, const Decision& decision) override;
  bool takes_scores() const override { return true; }
  void scored(Place& place, double log_likelihood, bool barrier) override;
  bool pauses() const override { return at.barriers == plan_.barriers; }
  bool reach_key(std::size_t next, std::size_t keys, const World& world) override;
  std::size_t key() const override { return at.key; }

 private:
  /// What the current stretch knows of one address.
  struct Note {
    std::uint64_t stretch = 0;
    const Change* change = nullptr;
    bool reached = false;
  };

  Note& note(LatentId id);
  const Visit* old_visit(LatentId id) const;
  Decision move(const Site& site, LatentId id);
  Decision take(const Site& site, const Array& value);
  Decision draw(const Site& site, const Visit* replaced);
  Decision refuse(LatentId id);

  const Policy& policy_;
  Plan plan_;
  std::size_t sites_ = 0;
  std::uint64_t stretch_ = 0;
  std::vector<Note> notes_;
};

/// Whether a value of one is a value of the other, with a density on the same measure.
bool interchangeable(const Site& a, const Site& b);

}  // namespace worldfork::worlds
