// Chromatic Gibbs sampling (Gonzalez, Low, Gretton and Guestrin 2011), without listing the edges
// between latents. One pass over the formula carries each unit towards the terms, and where two
// meet the later one is put off to another colour.
#include "graph/moves/colouring.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "graph/intrinsics.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork::moves {
namespace {

using namespace flat;

/// Beyond a few colours, all together may read this many numbers.
constexpr std::size_t kFewColours = 32;
constexpr std::size_t kMostWork = 100'000'000;

/// A unit from 0 up, a lookup from `kFirstLookup` down, or none.
using Mark = std::int64_t;
constexpr Mark kNone = -1;
constexpr Mark kFirstLookup = -2;

class Pass {
 public:
  /// `unit_at` gives the unit of each of the cone's places. Those that are not `alive` are fixed.
  Pass(const Cone& cone, const std::vector<Mark>& unit_at, std::vector<bool> alive,
       std::set<NodeId>& opaque)
      : cone_(cone),
        wiring_(cone.wiring()),
        alive_(std::move(alive)),
        opaque_(opaque),
        marks_(cone.slots(), kNone) {
    for (const Cone::Part& part : cone.parts()) {
      const Op op = wiring_.node(part.node).op;
      for (std::size_t i = 0; i < part.positions.size(); ++i) {
        marks_[part.first_slot + i] =
            op == Op::Input ? unit_at[i] : visit({part.node, part.positions[i]}, op);
      }
    }
  }

  bool is_alive(std::size_t unit) const { return alive_[unit]; }
  Mark of(Element element) const {
    return wiring_.is_constant(element) ? kNone : live(marks_[cone_.slot(element)]);
  }
  Element lookup(Mark mark) const { return lookups_[kFirstLookup - mark]; }

 private:
  Mark live(Mark mark) const { return mark >= 0 && !alive_[mark] ? kNone : mark; }

  Mark meet(Mark a, Mark b) {
    a = live(a);
    b = live(b);
    if (a == kNone || a == b) return b;
    if (b == kNone) return a;
    if (std::min(a, b) >= 0) {
      alive_[std::max(a, b)] = false;
    } else {
      opaque_.insert(lookup(std::min(a, b)).node);
    }
    return std::min(a, b);
  }

  Mark visit(Element element, Op op) {
    Mark mark = kNone;
    const auto join = [&](Element source) { mark = meet(mark, of(source)); };
    wiring_.for_each_source(element, join);
    if (op != Op::Gather) return mark;
    if (mark == kNone && !opaque_.contains(element.node) &&
        choices_(wiring_, element, [&] { return is_choice(element); })) {
      lookups_.push_back(element);
      return kFirstLookup + 1 - std::ssize(lookups_);
    }
    const Mark index = std::exchange(mark, kNone);
    return meet(index, tables_(wiring_, element, [&] {
                  wiring_.for_each_entry(element, join);
                  return mark;
                }));
  }

  /// Whether a lookup chooses among several units.
  bool is_choice(Element element) const {
    Mark first = kNone;
    bool several = false, nested = false;
    wiring_.for_each_entry(element, [&](Element entry) {
      const Mark mark = of(entry);
      nested = nested || mark < kNone;
      if (first == kNone) first = mark;
      several = several || (mark != kNone && mark != first);
    });
    return several && !nested;
  }

  const Cone& cone_;
  const Wiring& wiring_;
  std::vector<bool> alive_;
  /// Lookups that count as reading their whole window. A pass that adds one must be made again.
  std::set<NodeId>& opaque_;
  std::vector<Mark> marks_;
  Elements lookups_;
  WindowMemo<bool> choices_;
  WindowMemo<Mark> tables_;
};

void add_unit(const Net& net, Group::Unit unit, Colour& colour) {
  const auto width = static_cast<std::uint32_t>(net.latent(unit.latent).event.size());
  colour.units.push_back(unit);
  for (std::uint32_t i = 0; i < width; ++i)
    colour.places.push_back(net.variable(unit.latent).first + unit.event * width + i);
}

/// The units of `all` that a pass left alive.
Colour survivors(const Net& net, const Colour& all, const Pass& pass) {
  Colour colour;
  Indices numbers(all.units.size());
  for (std::size_t unit = 0; unit < numbers.size(); ++unit) {
    numbers[unit] = colour.units.size();
    if (pass.is_alive(unit)) add_unit(net, all.units[unit], colour);
  }
  const Wiring& wiring = net.wiring();
  std::pair<NodeId, Wiring::Window> filled;
  for (const std::uint32_t term : all.terms) {
    const Mark mark = pass.of(net.terms()[term].element);
    if (mark == kNone) continue;
    colour.terms.push_back(term);
    colour.owners.push_back(mark >= 0 ? Colour::Owner{numbers[mark]}
                                      : Colour::Owner{Colour::Owner::kLookup, pass.lookup(mark)});
    if (mark >= 0) continue;
    const Element lookup = pass.lookup(mark);
    const std::pair window(lookup.node, wiring.window(lookup));
    if (std::exchange(filled, window) == window) continue;
    std::vector<double>& table = colour.tables[lookup.node];
    table.resize(wiring.node(wiring.tape()->operands(lookup.node)[0]).size, -1);
    std::size_t position = window.second.first;
    wiring.for_each_entry(lookup, [&](Element entry) {
      const Mark owner = pass.of(entry);
      table[position++] = owner == kNone ? -1.0 : numbers[owner];
    });
  }
  return colour;
}

}  // namespace

Indices ranks_of(std::span<const std::uint32_t> row, const Indices& places) {
  Indices ranks;
  ranks.reserve(places.size());
  for (const std::uint32_t place : places)
    ranks.push_back(std::ranges::lower_bound(row, place) - row.begin());
  return ranks;
}

void Colour::add_indices(const Wiring& wiring, Elements& wanted) const {
  for (const auto& [unit, lookup] : owners) {
    if (unit == Owner::kLookup) wanted.push_back(wiring.operand(lookup.node, 1, lookup.position));
  }
}

Expr Colour::by_unit(const Slice& slice, const Indices& which, const Expr& values) const {
  struct Share {
    Indices rows;
    Indices units;
    Elements index;
  };
  constexpr NodeId kFixed = ~NodeId{0};
  std::map<NodeId, Share> shares;  // by lookup
  for (std::uint32_t row = 0; row < which.size(); ++row) {
    const auto& [unit, lookup] = owners[which[row]];
    Share& share = shares[unit == Owner::kLookup ? lookup.node : kFixed];
    share.rows.push_back(row);
    if (unit == Owner::kLookup) {
      share.index.push_back(slice.cone().wiring().operand(lookup.node, 1, lookup.position));
    } else {
      share.units.push_back(unit);
    }
  }
  const std::size_t count = units.size();
  Expr total = 0.0;
  for (const auto& [node, share] : shares) {
    const Expr own = spread(take(values, share.rows), share.rows.size());
    if (node != kFixed) {
      const std::vector<double>& table = tables.at(node);
      const bool in_order = std::ranges::equal(table, positions(0, count));
      total = plus(
          total,
          scatter(own, in_order ? slice(share.index) : gather(constant(table), slice(share.index)),
                  count));
    } else if (count == 1) {
      total = plus(total, sum(own));
    } else {
      total = plus(total, share.units == positions(0, count)
                              ? own
                              : scatter(own, from_indices(share.units), count));
    }
  }
  return spread(total, count);
}

std::vector<Colour> colour(Run& run, std::span<const LatentId> ids) {
  const Net& net = run.net();
  Colour all;
  for (const LatentId id : ids) {
    for (std::uint32_t event = 0; event < net.latent(id).batch.size(); ++event)
      add_unit(net, {id, event}, all);
  }
  all.terms = run.blanket(ids);
  std::ranges::sort(all.terms);
  if (all.units.size() == 1) {
    all.owners.resize(all.terms.size());
    return {std::move(all)};
  }

  Elements wanted = elements_of(net, all.terms);
  for (const std::uint32_t place : all.places) wanted.push_back(net.input(place));
  const Cone cone(net.wiring(), wanted);
  std::vector<Mark> unit_at(cone.places().size(), kNone);
  for (std::size_t i = 0; const std::uint32_t rank : ranks_of(cone.places(), all.places)) {
    unit_at[rank] = static_cast<Mark>(i++ / (all.places.size() / all.units.size()));
  }

  std::vector<Colour> colours;
  std::vector<bool> waiting(all.units.size(), true);
  std::set<NodeId> opaque;
  for (std::size_t left = all.units.size(); left > 0;) {
    const std::size_t known = opaque.size();
    const Pass pass(cone, unit_at, waiting, opaque);
    if (opaque.size() > known) continue;
    const std::size_t taken = colours.emplace_back(survivors(net, all, pass)).units.size();
    for (std::size_t unit = 0; unit < waiting.size(); ++unit)
      waiting[unit] = waiting[unit] && !pass.is_alive(unit);
    left -= taken;
    const std::size_t expected = colours.size() + left / taken;
    if (expected > kFewColours && expected * cone.work() > kMostWork) return {};
  }
  return colours;
}

}  // namespace worldfork::moves
