#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "graph/moves/group.hpp"
#include "graph/moves/log.hpp"
#include "graph/moves/proposal.hpp"

namespace worldfork::moves {

/// The graph engine's walker.
class NetWalker final : public Walker {
 public:
  NetWalker(std::shared_ptr<const Net> net, WalkerOptions options);

  Run& run() { return run_; }
  /// Ends the target before site `end`, and lets only these latents be listed.
  void confine(std::size_t end, std::vector<LatentId> latents);
  /// Groups and conditionals hold for one end and one set of latents, so a walker in which either
  /// will change must give none.
  void allow_groups(bool allowed) { steady_ = allowed && net_.occasional().empty(); }
  /// After a change to the run that was no move: finds which latents it has.
  void relist() {
    if (proposal_.take_stock()) list();
  }

  std::optional<std::string> start(Key key, const SiteValues& given) override;

  std::span<const LatentId> latents() override { return latents_; }
  std::uint64_t structure() const override { return structure_; }
  std::optional<LatentId> id_of(const Address& address) override { return net_.id_of(address); }
  bool has(LatentId id) const override {
    return id < net_.latents() && net_.index_of(net_.variable(id).site) < run_.end() &&
           proposal_.has(id);
  }
  const Latent& latent(LatentId id) const override { return net_.latent(id); }
  Array value(LatentId id) override;
  Law law(LatentId id) override { return run_.law(id); }

  Outcome propose(std::span<const Change> changes, Stranded stranded, Chance& chance) override {
    const Outcome outcome = proposal_.make(changes, stranded, chance);
    if (proposal_.reshapes()) list();
    return outcome;
  }
  void accept() override { proposal_.accept(); }
  void reject() override {
    const bool reshaped = proposal_.reshapes();
    proposal_.reject();
    if (reshaped) list();
  }

  std::vector<std::unique_ptr<Group>> groups(std::span<const LatentId> ids) override {
    return steady_ ? groups_of(run_, ids) : Walker::groups(ids);
  }
  std::unique_ptr<Conditional> conditional(std::span<const LatentId> ids) override {
    return steady_ ? conditional_of(run_, ids) : nullptr;
  }
  Reach reach(LatentId /*id*/) override { return Reach::Blanket; }

  double log_prior() override { return run_.total().prior; }
  double log_likelihood() override { return run_.total().likelihood; }
  double temperature() const override { return run_.temperature; }
  void set_temperature(double temperature) override { run_.temperature = temperature; }

  std::size_t remember() override { return log().add(run_); }
  Returns write_back(std::span<Walker* const> chains, std::size_t draws, Sink& sink) override;

  bool concurrent() const override { return net_.concurrent(); }
  PopulationStats stats() const override;

 private:
  void list();
  DrawLog& log();
  /// The first site at which the run's γ is zero or invalid, with its values.
  std::optional<std::string> fault();
  std::string describe_fault(const Site& site) const;

  Run run_;
  const Net& net_;
  WalkerOptions options_;
  Proposal proposal_;
  std::vector<LatentId> listable_, latents_;
  std::uint64_t structure_ = 0;
  bool steady_;
  std::optional<DrawLog> log_;
};

/// The position just after the site at which `barriers` have been passed, or else the last.
std::size_t end_after(const Graph& graph, std::optional<std::size_t> barriers);

}  // namespace worldfork::moves
