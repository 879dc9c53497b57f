// The units of a colour, scored as one vector. Each formula is compiled when first needed.
#include "graph/moves/group.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>
#include <utility>

#include "graph/moves/conjugacy.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork::moves {
namespace {

/// A latent that is a group by itself is interpreted for its first calls, and for ever if it has
/// few terms: a random scan makes such a group for each of very many latents.
constexpr std::size_t kColdCalls = 100;
constexpr std::size_t kFewTerms = 4;

class ColourGroup final : public Group {
 public:
  ColourGroup(Run& run, Colour colour)
      : run_(run),
        net_(run.net()),
        colour_(std::move(colour)),
        width_(colour_.places.size() / colour_.units.size()),
        lone_(colour_.units.size() == 1 && variable(0).size == width_),
        whole_(variable(0).is_whole()),
        admitted_(colour_.units.size()) {
    for (std::size_t unit = 0; whole_ && unit < count(); ++unit) {
      lows_.push_back(variable(unit).low);
      highs_.push_back(variable(unit).high);
    }
  }

  std::span<const Unit> units() const override { return colour_.units; }

  void get(std::span<double> values) override {
    const std::span<const double> state = run_.state();
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = state[colour_.places[i]];
  }

  void set(std::span<const double> values) override {
    const bool loaded = scores_ && scores_->version == run_.version();
    if (lone_) {
      run_.write(colour_.units[0].latent, values);
    } else {
      const std::span<double> state = run_.rewrite();
      for (std::size_t i = 0; i < values.size(); ++i) state[colour_.places[i]] = values[i];
    }
    if (loaded) scores_->version = run_.version();
  }

  void bounds(std::span<double> low, std::span<double> high) override {
    if (bounds_[0].empty() || !fixed_bounds_) find_bounds();
    std::ranges::copy(bounds_[0], low.begin());
    std::ranges::copy(bounds_[1], high.begin());
  }

  void score(std::span<const double> values, Chance& /*chance*/,
             std::span<double> scores) override {
    if (!scores_ && lone_ && (colour_.terms.size() <= kFewTerms || ++calls_ < kColdCalls)) {
      scores[0] = on_trial(
          values, [this](LatentId id) { return run_.total({&id, 1}).tempered(run_.temperature); });
    } else {
      if (!scores_) compile_scores();
      const bool admitted = evaluate(*scores_, values);
      const double* prior = scores_->extract.output(0);
      const double* likelihood = scores_->extract.output(1);
      const double temperature = run_.temperature;
      for (std::size_t i = 0; i < scores.size(); ++i)
        scores[i] = Total{prior[i], likelihood[i]}.tempered(temperature);
      if (!admitted) exclude(scores);
    }
    if (std::ranges::none_of(scores, [](double x) { return std::isnan(x); })) return;
    // A value outside its own support often makes a child's parameter invalid as well.
    own_.resize(count());
    log_prior(values, own_);
    for (std::size_t i = 0; i < scores.size(); ++i) {
      scores[i] = own_[i] == -kInfinity ? own_[i] : scores[i];
      if (!std::isnan(scores[i])) continue;
      run_.note_invalid(std::span(colour_.places).subspan(i * width_, width_),
                        values.subspan(i * width_, width_));
    }
  }

  void log_prior(std::span<const double> values, std::span<double> log_densities) override {
    if (lone_) {
      log_densities[0] = on_trial(values, [this](LatentId id) {
        return run_.read(net_.terms()[net_.own_term(id)].element);
      });
      return;
    }
    if (!priors_) {
      Indices terms;
      for (const auto [latent, event] : colour_.units)
        terms.push_back(net_.own_term(latent) + event);
      priors_ = compile(terms, [&](const Slice& slice) {
        return joint::Formula{slice.row(), {slice(elements_of(net_, terms))}};
      });
    }
    const bool admitted = evaluate(*priors_, values);
    std::copy_n(priors_->extract.output(0), count(), log_densities.begin());
    if (!admitted) exclude(log_densities);
  }

  void draw_prior(Key key, std::span<double> values) override {
    Rng rng(key);
    for_each_law([&](const Law& law, const Shape& batch, const auto& store) {
      store(law.draw(Noise(rng, batch)), values);
    });
  }

  bool conjugate() const override {
    if (!std::exchange(searched_, true)) conjugacy_ = Conjugacy::find(net_, colour_);
    return conjugacy_.has_value();
  }

  void draw_conditional(Key key, std::span<double> values) override {
    if (!conjugate()) return Group::draw_conditional(key, values);
    conjugacy_->draw(run_, key, values);
  }

 private:
  /// A formula in which the units' values can be replaced.
  struct Compiled {
    Extract extract;
    Indices ranks;              // of the units' places in its row
    std::uint64_t version = 0;  // of the state in its row
  };

  std::size_t count() const { return colour_.units.size(); }
  const Variable& variable(std::size_t unit) const {
    return net_.variable(colour_.units[unit].latent);
  }

  Compiled compile(const Indices& terms, const auto& record) const {
    Elements wanted = elements_of(net_, terms);
    for (const std::uint32_t place : colour_.places) wanted.push_back(net_.input(place));
    const Cone cone(net_.wiring(), wanted);
    return {Extract(record(Slice(cone)), cone.places()), ranks_of(cone.places(), colour_.places)};
  }

  void compile_scores() {
    scores_ = compile(colour_.terms, [this](const Slice& slice) {
      if (count() == 1) return joint::optimised(totals(net_, slice, colour_.terms));
      std::map<std::uint32_t, Indices> blocks;  // positions among the colour's terms
      const bool few =
          net_.terms()[colour_.terms.back()].block - net_.terms()[colour_.terms[0]].block <
          kFewTerms;
      for (std::uint32_t i = 0; const std::uint32_t term : colour_.terms) {
        blocks[few ? net_.terms()[term].block : net_.is_likelihood(term) ? 1 : 0].push_back(i++);
      }
      joint::Formula formula{slice.row(), {0.0, 0.0}};
      for (const auto& [block, which] : blocks) {
        Indices terms;
        for (const std::uint32_t i : which) terms.push_back(colour_.terms[i]);
        Expr& total = formula.outputs[net_.is_likelihood(terms[0]) ? 1 : 0];
        total = flat::plus(total, colour_.by_unit(slice, which, slice(elements_of(net_, terms))));
      }
      for (Expr& output : formula.outputs) output = flat::spread(output, count());
      return formula;
    });
  }

  /// Returns whether every unit's value was admitted. The others are evaluated at the run's.
  bool evaluate(Compiled& compiled, std::span<const double> values) {
    if (std::exchange(compiled.version, run_.version()) != run_.version())
      compiled.extract.load(run_.state());
    const std::span<double> row = compiled.extract.row();
    bool all = true;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const double x = row[compiled.ranks[i]] = values[i];
      all &= std::abs(x) < 0x1p62;
    }
    for (std::size_t i = 0; all && whole_ && i < values.size(); ++i) {
      const double x = values[i];
      const std::size_t unit = width_ == 1 ? i : 0;
      all = x >= lows_[unit] && x <= highs_[unit] &&
            x == static_cast<double>(static_cast<std::int64_t>(x));
    }
    for (std::size_t unit = 0; !all && unit < count(); ++unit) {
      admitted_[unit] = variable(unit).admits(values.subspan(unit * width_, width_));
      for (std::size_t i = unit * width_; !admitted_[unit] && i < (unit + 1) * width_; ++i) {
        row[compiled.ranks[i]] = run_.state()[colour_.places[i]];
      }
    }
    compiled.extract.evaluate();
    return all;
  }

  void exclude(std::span<double> scores) const {
    for (std::size_t unit = 0; unit < count(); ++unit)
      scores[unit] = admitted_[unit] ? scores[unit] : -kInfinity;
  }

  /// `measure` of the only latent, while it has this value.
  double on_trial(std::span<const double> value, const auto& measure) {
    if (!variable(0).admits(value)) return -kInfinity;
    const LatentId id = colour_.units[0].latent;
    current_.resize(width_);
    get(current_);
    run_.write(id, value);
    const double result = measure(id);
    run_.write(id, current_);
    return result;
  }

  /// Calls `visit(law, batch, store)` for each run of units in one block. `store(x, to)` copies
  /// their events from a value of that batch.
  void for_each_law(const auto& visit) {
    for (std::size_t first = 0, last = 0; first < count(); first = last) {
      const Block& block = net_.blocks()[variable(first).block];
      Indices members;
      for (; last < count() && variable(last).block == variable(first).block; ++last)
        members.push_back(variable(last).member);
      const bool stacked = block.sites.size() > 1;
      const Shape batch = stacked ? Shape{std::ssize(members)} : block.batch;
      visit(run_.law(block, members), batch, [&](const Expr& x, std::span<double> to) {
        const Array all =
            broadcast_to(x, batch + net_.latent(colour_.units[first].latent).event).array();
        for (std::size_t unit = first; unit < last; ++unit) {
          const std::size_t event = stacked ? unit - first : colour_.units[unit].event;
          std::copy_n(all.data() + event * width_, width_, &to[unit * width_]);
        }
      });
    }
  }

  void find_bounds() {
    for (std::vector<double>& side : bounds_) side.resize(colour_.places.size());
    for_each_law([&](const Law& law, const Shape&, const auto& store) {
      const Support support = law.support();
      store(support.low, bounds_[0]);
      store(support.kind == Support::Kind::Counts ? unsqueeze(support.high) : support.high,
            bounds_[1]);
    });
    fixed_bounds_ = std::ranges::all_of(
        colour_.units, [&](Unit unit) { return net_.variable(unit.latent).fixed_bounds; });
  }

  Run& run_;
  const Net& net_;
  Colour colour_;
  std::size_t width_;
  bool lone_;  // whether its one unit is a whole latent
  bool whole_;
  std::vector<double> lows_, highs_;  // by unit, of whole numbers
  std::vector<bool> admitted_;
  std::size_t calls_ = 0;
  std::optional<Compiled> scores_, priors_;
  mutable bool searched_ = false;
  mutable std::optional<Conjugacy> conjugacy_;
  std::array<std::vector<double>, 2> bounds_;
  bool fixed_bounds_ = false;
  std::vector<double> current_, own_;
};

}  // namespace

std::vector<std::unique_ptr<Group>> groups_of(Run& run, std::span<const LatentId> ids) {
  const Net& net = run.net();
  // Latents from one line of the model have one role, so that one update suits them all.
  using Origin = std::tuple<std::string_view, int, const Family*, Support::Kind, DType, bool,
                            std::size_t, int>;
  std::map<Origin, std::size_t> numbers;
  std::vector<std::vector<LatentId>> families;
  for (const LatentId id : ids) {
    const Latent& latent = net.latent(id);
    if (net.bounds_another(id) || net.variable(id).size == 0) continue;
    const Origin origin(latent.location.file == nullptr ? "" : latent.location.file,
                        latent.location.line, net.variable(id).site->law.family().get(),
                        latent.support, latent.dtype, latent.proper, latent.event.size(),
                        latent.event.rank());
    const auto [number, is_new] = numbers.try_emplace(origin, families.size());
    (is_new ? families.emplace_back() : families[number->second]).push_back(id);
  }
  std::vector<std::unique_ptr<Group>> groups;
  for (const std::vector<LatentId>& family : families) {
    for (Colour& each : colour(run, family))
      groups.push_back(std::make_unique<ColourGroup>(run, std::move(each)));
  }
  return groups;
}

}  // namespace worldfork::moves
