#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <vector>

#include "graph/moves/run.hpp"

namespace worldfork::moves {

/// The general move on a run, as `Walker::propose` describes it.
class Proposal {
 public:
  explicit Proposal(Run& run) : run_(run), net_(run.net()), had_(net_.latents()) {}

  Outcome make(std::span<const Change> changes, Stranded stranded, Chance& chance);
  void accept();
  void reject();

 private:
  struct Edit {
    LatentId latent;
    std::size_t other;  // where `others_` has the value that the run does not
    bool drawn;
    bool stranded;
  };

  bool apply(const Change& change);
  bool edit(LatentId id, const Array& value, bool drawn, bool stranded);
  bool draw(LatentId id, bool stranded);
  /// Whether the sites before `end` have positive density, once stranded latents are drawn again.
  bool settle(std::size_t end);
  Expr atoms_at(LatentId id, const Expr& value);
  /// Whether the site's kept value has passed between an atom and a density, which strands it.
  bool shifted(std::uint32_t site);
  /// Whether the old run has this latent.
  bool had(LatentId id) const { return !net_.variable(id).reached || had_[id]; }
  bool is_edited(LatentId id) const { return std::ranges::find(ids_, id) != ids_.end(); }
  /// Whether the run has come to a latent that has no value yet.
  bool is_new(LatentId id);
  /// Lists what the new run drops. False if a change does not fit it.
  bool find_dropped();
  void exchange();
  /// Adds the way back, while the run has its old values.
  bool count_reverse();

  Run& run_;
  const Net& net_;
  Stranded stranded_ = Stranded::Reject;
  Chance* chance_ = nullptr;
  Outcome outcome_;
  std::vector<const Change*> order_;
  std::vector<Edit> edits_;
  std::vector<LatentId> ids_;  // of the edits
  std::vector<bool> had_;      // by latent, of the occasional ones
  std::vector<LatentId> dropped_;
  std::vector<double> others_, spare_;
  Indices terms_;
  /// By site, of `Net::with_moving_atoms`: whether its latest value was at an atom when it got it.
  std::map<std::uint32_t, std::pair<LatentId, Expr>> atoms_;

  // The last move's blanket is often the next one's.
  std::vector<LatentId> last_ids_;
  std::uint64_t last_version_ = 0;
  std::size_t last_end_ = 0;
  Total before_, after_;
};

}  // namespace worldfork::moves
