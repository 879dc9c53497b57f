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
  explicit Proposal(Run& run) : run_(run), net_(run.net()), present_(net_.latents(), true) {}

  Outcome make(std::span<const Change> changes, Stranded stranded, Chance& chance);
  void accept();
  void reject();

  /// Whether the run, on trial if one is, has a latent that comes before the end.
  bool has(LatentId id) const { return present_[id]; }
  /// Whether the run on trial has other latents than the last.
  bool reshapes() const { return !flipped_.empty(); }
  /// After a change that was no move: finds which latents the run has. False if they are the same.
  bool take_stock();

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
  bool is_edited(LatentId id) const { return std::ranges::find(ids_, id) != ids_.end(); }
  /// The latent of a branch whose own term this is, if only one of the two runs has it.
  std::optional<LatentId> flipped_at(std::uint32_t term);
  /// All those.
  std::vector<LatentId> flips();
  /// Whether it is one of them that has no value yet.
  bool is_new(LatentId id) const { return !present_[id] && !is_edited(id); }
  /// Lists what the new run drops. False if a change does not fit it.
  bool find_dropped(const std::vector<LatentId>& flipped);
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
  std::vector<bool> present_;  // by latent; of the old run until a move is made
  std::vector<LatentId> flipped_, dropped_;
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
