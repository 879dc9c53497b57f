// The interpreter. It runs each instruction over a tile of lanes whose registers fit in the cache.
// Where there are few lanes and large arrays it takes one lane at a time, and vectors run along the
// arrays instead.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "graph/lanes/buffer.hpp"
#include "graph/lanes/code.hpp"
#include "worldfork/core/monitor.hpp"
#include "worldfork/random/key.hpp"

namespace worldfork::lanes {

/// Element `e` of lane `i` is `data[e * stride + i]`; with no stride, `data[e]` in every lane.
struct Source {
  const double* data = nullptr;
  std::size_t stride = 0;  ///< It is `padded`.
  /// If given, of an array: lane `i` is found at `lanes[i]`.
  const std::uint32_t* lanes = nullptr;

  double at(std::size_t element, std::size_t lane) const {
    return data[stride == 0 ? element : element * stride + (lanes != nullptr ? lanes[lane] : lane)];
  }
};
/// Likewise. It may be null, to drop an output.
struct Target {
  double* data = nullptr;
  std::size_t stride = 0;
};

/// Which noise a job draws: that of lanes `first` onwards among `lanes`.
struct NoiseWindow {
  Key key;
  std::size_t first = 0;
  std::size_t lanes = 0;
};

struct Job {
  const Code& code;
  const Pool& pool;
  std::span<const Source> inputs;
  std::span<const Target> outputs;
  std::span<double> log_weight;  ///< One for each lane.
  NoiseWindow noise;
  bool pardoning = false;  ///< Whether a lane that fails only loses its weight.
};

struct Outcome {
  /// A lane whose log weight would be NaN or +inf. The job stops at its tile.
  std::optional<std::size_t> failed;
  std::optional<std::size_t> zeroed;  ///< A lane whose log weight became -inf.
  std::size_t pardoned = 0;           ///< If any lane is, the job goes on to its end.

  /// Takes in that of other lanes.
  void merge(const Outcome& other);
};

/// It holds scratch memory, and serves one thread. It shares a large job's tiles with the threads
/// of its monitor's executor, each of which has a machine of its own.
class alignas(64) Machine {
 public:
  Machine(std::size_t memory_limit, Monitor* monitor, Isa isa = active_isa());
  Outcome run(const Job& job);

 private:
  std::size_t tile_lanes() const;
  std::size_t lane_cost() const;
  void begin(const Job& job, std::size_t tile);
  void run_tiles(std::size_t first, std::size_t end, std::size_t tile);
  void share(std::size_t workers, std::size_t tile);
  void locate(std::size_t tile);
  void run_tile(Outcome& outcome);
  void judge(const double* before, const double* after, Outcome& outcome) const;
  void load(const Instruction& instruction);
  void store(const Instruction& instruction);
  Kernel kernel(const Instruction& instruction) const;
  void run_chain(const Instruction& first);
  void scalar_across_lanes(const Instruction& instruction);
  void across_lanes(const Instruction& instruction);
  void within_lane(const Instruction& instruction);
  void along_elements(const Instruction& instruction, std::span<double> result);
  void call(const Instruction& instruction, std::size_t width);
  void solve(const TileSolver& solver, const Instruction& instruction);
  void seed(Sweep& sweep, const Instruction& instruction) const;
  double* result_of(const Instruction& instruction) const {
    return const_cast<double*>(at_[instruction.result]);
  }

  const ElementwiseKernels& elementwise_;
  const ChainKernels& chains_;
  const ArrayKernels& arrays_;
  const NoiseKernels& noise_;
  std::size_t memory_limit_;
  Monitor* monitor_;
  Isa isa_;
  std::vector<Machine> helpers_;
  std::unique_ptr<Machine> inner_;  // for the steps of a `TileSolver`

  const Job* job_ = nullptr;
  Outcome outcome_;
  std::size_t first_ = 0, count_ = 0;  // the tile's lanes
  std::size_t width_ = 0;              // `count_` with its padding, or one
  std::vector<const double*> at_;      // by place
  Buffer registers_, scratch_, weights_, lane_;
  std::vector<std::span<const double>> spans_;
  std::vector<std::uint32_t> calling_;  // the lanes in which a call has yet to be made
};

}  // namespace worldfork::lanes
