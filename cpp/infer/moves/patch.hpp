// Single-site updates work on patches: the engine's groups, or else one event at a time through the
// walker's general move. So each update is written once, as a loop over independent units.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "infer/moves/selection.hpp"

namespace worldfork::markov {

/// One event of a latent, as a group of one. Its scores are log acceptance ratios, with the terms
/// of whatever the move creates and drops. A scored value stays on trial until the next call.
class LoneEvent final : public Group {
 public:
  /// `exact` is null, or names an update that needs the scores to be a full conditional.
  LoneEvent(Walker& walker, Stranded stranded, const char* exact)
      : walker_(walker), stranded_(stranded), exact_(exact) {}

  /// `choice` is null, or the selection from which the latent was chosen uniformly.
  void open(Unit unit, Selection* choice);
  void close();
  /// After a Metropolis step: what its acceptance could have been at best.
  double best_acceptance(Chance& chance);

  std::span<const Unit> units() const override { return {&unit_, 1}; }
  void get(std::span<double> values) override;
  void set(std::span<const double> values) override;
  void bounds(std::span<double> low, std::span<double> high) override;
  void score(std::span<const double> values, Chance& chance, std::span<double> scores) override;
  void log_prior(std::span<const double> values, std::span<double> log_densities) override;
  void draw_prior(Key key, std::span<double> values) override;

 private:
  std::span<const double> share(const Array& whole) const {
    return whole.elements().subspan(unit_.event * width_, width_);
  }
  Array with(std::span<const double> values) const;

  Walker& walker_;
  Stranded stranded_;
  const char* exact_;
  Unit unit_{};
  Selection* choice_ = nullptr;
  std::size_t choices_ = 0;
  Latent latent_;
  std::size_t width_ = 1;
  Law law_;
  Array whole_;
  std::optional<Array> on_trial_;
  Key next_key_;
  bool restructured_ = false;
};

/// A group, with the room that an update works in. Values lie unit after unit.
struct Patch {
  /// Takes its sizes from the group.
  void open(Group& units, const Walker& walker);
  std::span<double> of(std::vector<double>& values, std::size_t unit) const {
    return std::span(values).subspan(unit * width, width);
  }
  std::string describe(const Walker& walker, std::size_t unit = 0) const {
    return markov::describe(walker.latent(group->units()[unit].latent));
  }

  Group* group = nullptr;
  LoneEvent* lone = nullptr;  ///< The group, if each score runs the general move.
  std::size_t size = 0;
  std::size_t width = 0;
  Shape event;
  Support::Kind kind = Support::Kind::Real;
  bool proper = true;

  std::vector<double> current, proposed, low, high;  // by element
  std::vector<double> current_scores, scores;        // by unit
  std::vector<double*> steps;                        ///< Each unit's `StepSize`s, once asked for.
};

/// Changes the units of a patch, whose `current` is filled in, and leaves each one's full
/// conditional invariant.
class Update {
 public:
  virtual ~Update() = default;
  virtual void apply(Patch& patch, Chance& chance) = 0;
};

struct ScanOptions {
  const char* name;
  Selector sites;
  kernels::Scan scan = kernels::Scan::Sweep;
  Selection::Filter filter = nullptr;
  Stranded stranded = Stranded::Redraw;
  bool exact = false;  ///< Whether the update refuses a change of structure.
};

/// Applies an update to the selected latents.
std::unique_ptr<Move> scan(Mover& mover, const ScanOptions& options,
                           std::unique_ptr<Update> update);

}  // namespace worldfork::markov
