// The values of one run of a net, and what follows from them.
#pragma once

#include <cstdlib>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "graph/moves/net.hpp"

namespace worldfork::moves {

/// Some terms of log γ, summed by their kind.
struct Total {
  double prior = 0;
  double likelihood = 0;

  double tempered(double temperature) const {
    return temperature == 0 && likelihood == -kInfinity ? prior : prior + temperature * likelihood;
  }
};

/// Elements are computed when asked for, and kept until a latent that they depend on changes. That
/// needs no compiling, so a local move costs the same on its first visit in a model of any size.
/// A blanket that is much of the model is read from the net's `scorer`, and one that is large and
/// often asked for is compiled.
class Run {
 public:
  explicit Run(std::shared_ptr<const Net> net);

  const Net& net() const { return *net_; }
  const std::shared_ptr<const Net>& shared_net() const { return net_; }
  double temperature = 1;
  /// The target has the sites before this one.
  std::size_t end() const { return end_; }
  void set_end(std::size_t end);

  std::span<const double> state() const { return state_; }
  std::span<const double> values(const Variable& variable) const {
    return state().subspan(variable.first, variable.size);
  }
  /// Grows whenever the state changes.
  std::uint64_t version() const { return version_; }
  void write(LatentId id, std::span<const double> values);
  /// For a change to any part of the state, made before the next call.
  std::span<double> rewrite();

  /// Notes that the state would be invalid with `values` at `places`. Ever fewer notes are kept.
  void note_invalid(std::span<const std::uint32_t> places = {},
                    std::span<const double> values = {});
  /// One such state, from the later half of them; empty if there was none.
  const std::vector<double>& invalid_state() const { return invalid_state_; }

  double read(Element element);
  double term(std::uint32_t number) {
    return scored_ == version_ ? scorer_->output(0)[number] : read(net_->terms()[number].element);
  }
  /// Computes every term at once, if that is quicker than reading about so many.
  void expect(std::size_t terms);
  /// Whether the run comes to a latent, wherever the target ends.
  bool reaches(LatentId id) {
    const std::optional<std::uint32_t> mask = net_->variable(id).reached;
    return !mask || read(net_->operand(*mask)) != 0;
  }
  /// The law of some members of a block, along a new first axis unless it has only one.
  Law law(const Block& block, std::span<const std::uint32_t> members);
  Law law(LatentId id);
  /// A latent's proposal, or else its law.
  Law guide(LatentId id);

  /// The terms of the target that depend on some of these latents. They last until the next call.
  const Indices& blanket(std::span<const LatentId> ids);
  Total total(std::span<const LatentId> ids);
  Total total();

 private:
  /// All that is kept of an element lies together: in a large model a move waits on memory.
  struct Cell {
    double value = 0;
    std::uint64_t computed = 0;
    Dependence::Set set = 0;
  };
  struct Habit {
    std::size_t size = 0;  // the work of interpreting it
    std::size_t work = 0;  // spent on it so far
    std::optional<Extract> compiled;
  };

  std::span<const Dependence::Set> sets_with(std::span<const LatentId> ids);
  void expire();
  bool is_known(Element element) const;
  double known(Element element) const;
  bool compute(Element element);
  Array operands(std::size_t first, const Expr& like);
  bool score_all(std::size_t instead_of);
  Total add_up(const Indices& terms);
  Total evaluate(Extract& compiled) const;

  std::shared_ptr<const Net> net_;
  const Wiring& wiring_;
  std::size_t end_;
  std::vector<double> state_;
  std::uint64_t version_ = 1;
  std::vector<double> invalid_state_;
  std::size_t invalid_notes_ = 0;

  // An element is known if it was computed since its set last changed, and since `rewritten_`.
  std::unique_ptr<Cell[], decltype(&std::free)> cells_;
  std::vector<std::uint64_t> changed_;
  std::uint64_t rewritten_ = 1;
  std::vector<LatentId> written_;  // since their sets were last marked
  std::size_t work_ = 0;

  std::map<std::vector<LatentId>, Habit> habits_;
  std::optional<Routine> scorer_;
  std::uint64_t scored_ = 0;  // the version of its output
  std::optional<Extract> whole_;
  Total total_;
  std::uint64_t totalled_ = 0;  // the version of that
  SetSearch search_;
  std::vector<Dependence::Set> labels_;
  // A move asks about the same latents several times, so the last answers are kept.
  std::vector<LatentId> searched_, covered_;
  std::span<const Dependence::Set> sets_;  // with one of `searched_`
  Indices blanket_;                        // of `covered_`
  std::vector<LatentId> key_;
  Elements pending_;
  std::vector<double> numbers_, results_;
  std::vector<std::span<const double>> spans_;
};

/// Two outputs over a slice's row: the sums of the prior terms among these, and of the others.
joint::Formula totals(const Net& net, const Slice& slice, const Indices& terms);
Elements elements_of(const Net& net, const Indices& terms);

}  // namespace worldfork::moves
