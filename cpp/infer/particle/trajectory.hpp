// A run as the latents that each of its stages drew, which other runs can then be made to take.
#pragma once

#include <span>
#include <vector>

#include "infer/particle/path.hpp"
#include "infer/sinks.hpp"
#include "worldfork/trace/density.hpp"

namespace worldfork::particle {

/// The keys of moves lack these bits, so that a double holds one exactly.
constexpr unsigned kSpareKeyBits = 11;

/// What one move did.
struct Landing {
  SiteValues values;  ///< Those that it changed or created.
  std::vector<Address> removed;
  std::vector<Address> equal;  ///< The discrete latents that it left as they were.

  bool empty() const { return values.empty() && removed.empty(); }
};

/// The stretch of a run from one barrier to the next.
struct Stage {
  SiteValues latents;  ///< As they were first drawn, whatever moves did later.
  Key noise;           ///< Of the move that came before them.
  Landing landing;     ///< Of that move, in a record that was unwound.
};

/// A record from which a run can be repeated. After its stages come empty ones without end.
struct Trajectory {
  std::vector<Stage> stages;
  Key padding{};  ///< The noise of those.

  std::span<const std::pair<Address, Array>> latents(std::size_t index) const {
    if (index >= stages.size()) return {};
    return stages[index].latents;
  }
  Key noise(std::size_t index) const {
    return index < stages.size() ? stages[index].noise : Key{padding.bits(index) >> kSpareKeyBits};
  }
};

/// Gives `state` a run for each, with the number of latents and the noise of every stage.
void save_trajectories(std::span<const Trajectory> trajectories, ChainState& state);
std::vector<Trajectory> saved_trajectories(const ChainState& state, std::size_t count);

/// Rejuvenates a sweep, and keeps each lane's noise with its next stage. `kept` gives a lane's.
void move_and_record(Sweep& sweep, Chance& chance, std::optional<std::pair<std::size_t, Key>> kept);
/// Fills `stage` from one row of a generation.
void read_stage(const Generation& generation, Lane row, Stage& stage);
/// Fills `trajectory` from an ancestry that has a generation for each stage.
void read_trajectory(const Ancestry& ancestry, Lane lane, Trajectory& trajectory);

/// Runs a model along given stages.
class Follower {
 public:
  /// The arguments must outlive it. `method` names the caller in errors.
  Follower(std::string method, const Model& model, const SmcOptions& options, Monitor& monitor);

  /// Draws a lane in proportion to its weight times the density of the stages from `first` after
  /// it. A lane that does not reach exactly those latents, stage by stage, has none; some lane
  /// must.
  Lane draw_ancestor(Population& present, std::span<const double> log_weights,
                     const Trajectory& future, std::size_t first, Chance& chance);
  /// The whole run, with the sites that the options keep and its return value. `like` is as for
  /// `trace_path`.
  Path replay(const Trajectory& trajectory, Key key, const Path* like);
  /// For a run that lost its weight when it took its own values again.
  [[noreturn]] void fail_to_repeat() const;

  /// How many stages `draw_ancestor` has run.
  std::size_t stages_scored() const { return stages_scored_; }

 private:
  /// Holds lanes to the latents of one stage.
  class Roll final : public Sink {
   public:
    void begin(const Pins& pins, std::size_t lanes);
    std::span<double> column(const Address& address, SiteKind kind, const Shape& shape,
                             DType dtype) override;
    void put(Lane lane, const Address& address, SiteKind kind, const Array& value) override;
    /// Takes the weight of each lane that reached other latents.
    void settle(std::span<double> log_weights) const;

   private:
    std::size_t worth(const Address& address, SiteKind kind, const Shape& shape, DType dtype) const;

    const Pins* pins_ = nullptr;
    std::size_t lanes_ = 0;
    std::size_t common_ = 0;        // the count that every lane has
    std::vector<std::size_t> own_;  // by lane; empty if there is nothing to add
    Wastebasket waste_;
  };

  bool advance(Population& lanes, const Trajectory& trajectory, std::size_t index,
               std::span<double> log_weights, Sink* sink);

  /// Refuses a latent that is an atom after one past and has a density after another.
  void check_measure(const Site& site);

  std::string method_;
  const Model& model_;
  const SmcOptions& options_;
  Monitor& monitor_;
  Pins pins_;
  Policy policy_;
  Rejuvenator mover_;
  Roll roll_;
  Pins heard_;                              // the same values, with a place of its own
  std::vector<std::optional<bool>> atoms_;  // by value
  std::vector<double> scores_, weights_;
  std::size_t stages_scored_ = 0;
};

/// `options` for a sweep whose stages will be read: it keeps every sample. It refuses what a given
/// stage cannot be weighted under.
SmcOptions for_stages(const std::string& method, SmcOptions options);

}  // namespace worldfork::particle
