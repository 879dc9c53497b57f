// SMC that goes on as data arrive: the loop of `Sweep`, over one `Leg` of the model at each push.
// The target after a push is the model's joint density up to its next wait. Each push draws from a
// key of its own, so a filter that is saved and loaded goes on exactly as it would have.
#pragma once

#include "infer/history.hpp"
#include "infer/sweep.hpp"
#include "trace/leg.hpp"

namespace worldfork {

/// What weighs and selects the lanes of a live model, leg after leg.
class Course {
 public:
  virtual ~Course() = default;
  /// For the populations of its legs. The key is that of the next leg.
  virtual Launch launch() = 0;
  virtual Key next_key() const = 0;
  /// Runs a leg to its end. If the leg fails, nothing has changed.
  virtual void run(Leg& leg) = 0;
  virtual std::span<const double> log_weights() const = 0;
  virtual std::size_t legs() const = 0;
};

class Online final : public Course {
 public:
  /// All but the particles' own values.
  struct Saved {
    std::size_t legs = 0;
    std::size_t missing = 0;
    double log_evidence = 0;
    Sweep::Balance balance;
    History::Saved history;
    bool resampled = false;
  };

  /// `lag` is as for `History`. The seed of the options is not used. With a kernel to rejuvenate
  /// by, the history keeps every sample of its recent pushes, for whoever moves the particles.
  Online(SmcOptions options, std::size_t lag, Key key);

  Launch launch() override;
  Key next_key() const override { return key_.split(legs_).split(0); }
  void run(Leg& leg) override;

  /// The parts of `run`, for filters that share a leg. `pass` takes the leg past a barrier, and
  /// gives false if there was none or if no weight is left. After `begin` comes `abandon`, or else
  /// `check` and `commit`.
  void begin(Leg& leg, Key key);
  bool pass();
  void check() const;
  void commit();
  void abandon();
  /// Of the leg in progress.
  const Sweep& sweep() const { return sweep_; }

  std::span<const double> log_weights() const override { return balance_.log_weights; }
  std::size_t legs() const override { return legs_; }
  Ancestry paths() const { return history_.paths(); }
  std::size_t missing() const { return missing_; }
  /// In the last leg.
  bool resampled() const { return resampled_; }
  double log_evidence() const { return log_evidence_; }
  /// It has no return values.
  Posterior posterior(std::string engine, bool finished);
  Saved save() const {
    return {legs_, missing_, log_evidence_, balance_, history_.save(), resampled_};
  }
  /// Of a new filter.
  void load(Saved saved);

 private:
  /// Where the sweep's population sends its calls. With no leg, it stands still.
  struct Route {
    Leg* leg = nullptr;
    Journal* journal = nullptr;
    bool selected = false;
  };
  class Relay;

  SmcOptions options_, unwatched_;
  Selector watch_;
  Key key_;
  ThreadedMonitor monitor_;
  Route route_;
  Sweep sweep_;
  History history_;
  Journal journal_;                           // of the leg in progress, as are the next two
  std::vector<std::vector<double>> weights_;  // at each barrier, if anything is filtered
  double reached_log_evidence_ = 0;
  Sweep::Balance balance_;  // after the last leg
  std::size_t legs_ = 0;
  std::size_t missing_ = 0;
  double log_evidence_ = 0;
  bool resampled_ = false;
};

}  // namespace worldfork
