#include "graph/lanes/mover.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "graph/moves/walker.hpp"

namespace worldfork::lanes {
namespace {

/// What a cohort carries where it stands.
class Cargo {
 public:
  Cargo(const Plan& plan, const moves::Net& net, Cohort& cohort) : columns_(cohort.columns) {
    const Schedule& schedule = plan.schedule();
    const Graph& graph = plan.graph();
    finished = cohort.stage == schedule.stages();
    end = finished ? graph.sites.size() : schedule.stage(cohort.stage).first_site;
    constexpr NodeId kEmpty = ~NodeId{0};
    std::vector<NodeId> held(schedule.slots(), kEmpty);
    for (std::size_t index = 0; index < cohort.stage; ++index) {
      const Stage stage = schedule.stage(index);
      for (const Transfer& write : stage.writes) held[write.slot] = write.node;
      for (const Slot slot : stage.releases) held[slot] = kEmpty;
    }
    slot_of_input_.resize(graph.tape->inputs().size());
    for (Slot slot = 0; slot < held.size(); ++slot) {
      if (held[slot] == kEmpty) continue;
      const Node& node = (*graph.tape)[held[slot]];
      if (node.op == Op::Input) slot_of_input_[node.dims[0]] = slot;
      if (node.op != Op::Input) derived.emplace_back(slot, flat::value_of(graph.tape, held[slot]));
    }
    for (const moves::Variable& variable : net.variables()) {
      if (net.index_of(variable.site) >= end) break;
      const Source source = columns_.read(slot_of(variable));
      for (std::size_t e = 0; e < variable.size; ++e) {
        rows_.push_back({source.data + e * std::max<std::size_t>(source.stride, 1),
                         source.stride == 0 ? 0U : 1U});
      }
    }
  }

  Slot slot_of(const moves::Variable& variable) const {
    const Expr& value = variable.site->value;
    return slot_of_input_[(*value.tape())[value.node()].dims[0]];
  }
  void load(std::size_t lane, moves::Run& run) const {
    for (auto to = run.rewrite().begin(); const Source& row : rows_) {
      const double x = row.data[lane * row.stride];
      *to++ = std::isfinite(x) ? x : 0;  // as a latent in an arm that was not taken may be
    }
  }

  std::size_t end;
  bool finished;
  std::vector<std::pair<Slot, Expr>> derived;  ///< All but the samples.

 private:
  Columns& columns_;
  std::vector<Slot> slot_of_input_;
  std::vector<Source> rows_;  // by place of the state; the stride is between lanes
};

/// New values for some columns. Each lane has its old ones until it is given others.
class Amendment {
 public:
  explicit Amendment(Columns& columns) : columns_(columns), stride_(padded(columns.lanes())) {}

  void add(Slot slot, std::size_t size) {
    slots_.emplace_back(slot, size);
    const Source old = columns_.read(slot);
    for (std::size_t e = 0; e < size; ++e) {
      if (old.stride == 0) values_.insert(values_.end(), stride_, old.data[e]);
      if (old.stride != 0)
        values_.insert(values_.end(), old.data + e * old.stride,
                       old.data + (e * old.stride) + stride_);
    }
  }
  /// `element` counts through the columns in the order they were added.
  void set(std::size_t lane, std::size_t element, double value) {
    values_[element * stride_ + lane] = value;
  }

  /// A move may leave the range that drawing could reach, so nothing is known of the new values.
  void commit() {
    for (const double* from = values_.data(); const auto& [slot, size] : slots_) {
      columns_.release({&slot, 1});
      std::copy_n(std::exchange(from, from + size * stride_), size * stride_,
                  columns_.write(slot, size, {}).data);
    }
  }

 private:
  Columns& columns_;
  std::size_t stride_;
  std::vector<std::pair<Slot, std::size_t>> slots_;
  std::vector<double> values_;
};

std::vector<LatentId> movable_latents(const moves::Net& net, const Launch& launch,
                                      const Cargo& cargo) {
  const std::vector<Site>& sites = net.graph().sites;
  std::size_t first = cargo.end;
  for (std::size_t passed = cargo.finished ? 1 : 0; first > 0; --first) {
    passed += sites[first - 1].barrier ? 1 : 0;
    if (launch.lag != 0 && passed > launch.lag) break;
  }
  std::vector<LatentId> ids;
  for (LatentId id = 0; id < net.latents(); ++id) {
    const std::size_t site = net.index_of(net.variable(id).site);
    if (site >= cargo.end) break;
    if (site >= first && launch.movable(sites[site].address, SiteKind::Sample)) ids.push_back(id);
  }
  return ids;
}

}  // namespace

Mover::Mover(std::shared_ptr<Plans> plans, const Launch& launch)
    : plans_(std::move(plans)), launch_(launch) {}
Mover::~Mover() = default;

moves::NetWalker& Mover::walker(const Policy* policy) {
  std::shared_ptr<const moves::Net> net = plans_->nets().under(policy);
  if (!walker_ || &walker_->run().net() != net.get())
    walker_ = std::make_unique<moves::NetWalker>(std::move(net), WalkerOptions{});
  walker_->set_temperature(policy != nullptr ? policy->temperature : 1);
  return *walker_;
}

void Mover::revise(const Plan& plan, std::span<Cohort> cohorts, const Revision& revision,
                   const std::vector<bool>& chosen) {
  const auto is_elsewhere = [&](const Cohort& cohort) { return cohort.stage != cohorts[0].stage; };
  walker(revision.policy).allow_groups(std::ranges::none_of(cohorts, is_elsewhere));
  for (Cohort& cohort : cohorts) {
    if (cohort.stage > 0) move(plan, cohort, revision, chosen);
  }
}

void Mover::move(const Plan& plan, Cohort& cohort, const Revision& revision,
                 const std::vector<bool>& chosen) {
  moves::Run& run = walker_->run();
  const moves::Net& net = run.net();
  const Cargo cargo(plan, net, cohort);
  const std::vector<LatentId> movable = movable_latents(net, launch_, cargo);
  walker_->confine(cargo.end, movable);
  // A move may draw any later latent afresh.
  std::vector<LatentId> ids;
  for (LatentId id = movable.empty() ? net.latents() : movable[0];
       id < net.latents() && net.index_of(net.variable(id).site) < cargo.end; ++id) {
    ids.push_back(id);
  }

  Amendment amendment(cohort.columns);
  for (const LatentId id : ids)
    amendment.add(cargo.slot_of(net.variable(id)), net.variable(id).size);
  std::vector<Expr> values;
  std::size_t computed = 0;
  for (const auto& [slot, value] : cargo.derived) {
    amendment.add(slot, value.size());
    computed += values.emplace_back(value).size();
  }
  std::optional<moves::Extract> derive;
  if (computed > 0) derive = moves::Extract::of(net.formula_of(values));

  for (Lane i = 0; i < cohort.columns.lanes(); ++i) {
    const Lane lane = cohort.members.empty() ? i : cohort.members[i];
    if (!chosen[lane]) continue;
    cargo.load(i, run);
    walker_->relist();
    revision.move(lane, *walker_);
    std::size_t element = 0;
    for (const LatentId id : ids) {
      for (const double value : run.values(net.variable(id))) amendment.set(i, element++, value);
    }
    if (!derive) continue;
    derive->load(run.state());
    derive->evaluate();
    for (std::size_t k = 0; k < computed; ++k) amendment.set(i, element++, derive->output(0)[k]);
  }
  amendment.commit();
}

void Mover::paths(const Plan& plan, Cohort& cohort, Sink& sink) {
  moves::Run& run = (walker_ ? *walker_ : walker(nullptr)).run();
  const Cargo cargo(plan, run.net(), cohort);
  run.set_end(cargo.end);
  moves::DrawLog log(run, launch_.watch);
  for (Lane i = 0; i < cohort.columns.lanes(); ++i) {
    cargo.load(i, run);
    check_memory(log.add(run) / sizeof(double), launch_.limits.memory);
  }
  moves::DrawLog::write_back(std::array{&log}, cohort.columns.lanes(), sink);
}

}  // namespace worldfork::lanes
