// Metropolis-Hastings moves of many vectors at once, each at a place of its own on a path.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "infer/tempering/outline.hpp"
#include "infer/tempering/path.hpp"
#include "worldfork/infer/tempering.hpp"

namespace worldfork::tempering {

/// A target, and how to move under it.
struct Station {
  double beta = 0;  ///< Positive.
  const Outline* outline = nullptr;
  double step = 1;  ///< Of local moves, as a multiple of the best one for a Gaussian.
};

/// Each move changes the last rows of a cloud, one for each station, and says which it accepted.
class Moves {
 public:
  using Stations = std::span<const Station* const>;
  using Accepted = std::span<const std::uint8_t>;

  /// It spreads large batches over the monitor's executor.
  Moves(std::unique_ptr<Path> path, Key key, Monitor& monitor);
  Path& path() { return *paths_[0]; }

  /// Fills in the terms of every row.
  void evaluate(Cloud& cloud);
  /// Settles what `local` does; `theta` is any point with positive density. `Hamiltonian` is
  /// refused without a gradient.
  void choose_local(TemperedMoves moves, std::span<const double> theta);
  /// The acceptance to which `Station::step` should be tuned.
  double best_acceptance() const;
  /// How many local moves make a round.
  std::size_t local_moves() const;

  /// Proposes from the station's outline.
  Accepted independent(Cloud& cloud, Stations stations);
  /// Such proposals, untested. They last until the next move.
  const Cloud& proposals(Stations stations);
  /// A random-walk step or a Hamiltonian trajectory.
  Accepted local(Cloud& cloud, Stations stations);

 private:
  /// Calls `work(path, first, count)` on parts of `rows` rows.
  template <class Work>
  void in_parts(std::size_t rows, const Work& work);
  void draw(Op noise, std::size_t count, std::vector<double>& values, double parameter = 0);
  /// Makes room for the proposals, with a normal vector and a part of its outline for each.
  void begin(Stations stations);
  void walk(Stations stations);
  void leap(Stations stations);
  /// Tests `trial_`, with `corrections_` as the proposals' share of the log ratios.
  Accepted settle(Cloud& cloud, Stations stations);

  std::vector<std::unique_ptr<Path>> paths_;  // by worker
  Rng rng_;
  Monitor& monitor_;
  std::size_t d_;
  bool hamiltonian_ = false;
  Cloud trial_;
  std::vector<const Ellipsoid*> shapes_;
  std::vector<double> normals_, noise_, corrections_, forces_, slopes_, scratch_;
  std::vector<std::uint8_t> accepted_;
};

}  // namespace worldfork::tempering
