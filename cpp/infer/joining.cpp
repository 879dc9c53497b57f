// The parts' trees lie side by side, generation by generation. A shallow one waits at its roots, so
// that the large last generations lie together.
#include "infer/joining.hpp"

#include <algorithm>
#include <limits>
#include <unordered_set>

#include "infer/chains.hpp"

namespace worldfork {
namespace {

bool alike(const Column& a, const Column& b) {
  return a.dense && b.dense && a.address == b.address && a.shape == b.shape && a.dtype == b.dtype;
}

/// Adds the columns that all parts have alike in one place, and says which places those are.
std::vector<bool> add_dense(std::span<const Generation* const> parts, Ancestry& joined) {
  std::vector<bool> added;
  for (const Column& model : parts[0]->columns) {
    const std::size_t c = added.size();
    added.push_back(std::ranges::all_of(parts, [&](const Generation* part) {
      return c < part->columns.size() && alike(part->columns[c], model);
    }));
    if (!added.back()) continue;
    double* to = joined.column(model.address, model.kind, model.shape, model.dtype).data();
    for (std::size_t e = 0; e < model.shape.size(); ++e) {
      for (const Generation* part : parts)
        to = std::copy_n(part->columns[c].values.data() + e * part->rows, part->rows, to);
    }
  }
  return added;
}

void add_sparse(const Column& column, std::size_t rows, Lane first, Ancestry& joined) {
  Array value = Array::uninitialised(column.shape, column.dtype);
  const std::span<double> elements = value.fill_span();
  for (std::size_t k = 0; k < column.count(rows); ++k) {
    for (std::size_t e = 0; double& x : elements) x = column.at(k, e++, rows);
    joined.put(first + column.row(k), column.address, column.kind, value);
  }
}

void add_columns(std::span<const Generation* const> parts, Ancestry& joined) {
  const std::vector<bool> added = add_dense(parts, joined);
  for (Lane first = 0; const Generation* part : parts) {
    for (std::size_t c = 0; c < part->columns.size(); ++c) {
      if (c >= added.size() || !added[c]) add_sparse(part->columns[c], part->rows, first, joined);
    }
    first += static_cast<Lane>(part->rows);
  }
}

}  // namespace

Ancestry join_trees(std::span<const Ancestry* const> parts) {
  std::size_t roots = 0, depth = 0;
  for (const Ancestry* part : parts) {
    roots += part->generations().front().rows;
    depth = std::max(depth, part->generations().size());
  }
  Ancestry joined(roots, std::numeric_limits<std::size_t>::max());
  for (std::size_t g = 0; g < depth; ++g) {
    std::deque<Generation> waiting;
    std::vector<const Generation*> now;
    std::vector<Lane> parents;
    for (std::size_t first = 0; const Ancestry* part : parts) {
      const std::deque<Generation>& own = part->generations();
      const std::size_t wait = depth - own.size();
      now.push_back(g < wait ? &waiting.emplace_back(Generation{own[0].rows}) : &own[g - wait]);
      for (std::size_t row = 0; row < now.back()->rows; ++row)
        parents.push_back(static_cast<Lane>(first + (g > wait ? now.back()->parents[row] : row)));
      first += own[g > wait ? g - wait - 1 : 0].rows;
    }
    if (g > 0) joined.select(parents);
    add_columns(now, joined);
  }
  return joined;
}

Draws join(std::span<const Draws* const> parts, std::span<const double> shares) {
  std::vector<double> weights;
  for (std::size_t k = 0; k < shares.size(); ++k) {
    for (const double weight : parts[k]->weights()) weights.push_back(weight * shares[k]);
  }
  std::vector<const Ancestry*> trees(parts.size());
  std::ranges::transform(parts, trees.begin(), [](const Draws* part) { return &part->ancestry(); });
  return Draws(join_trees(trees), std::move(weights));
}

std::vector<std::string> disagreement_of(const Draws& draws, std::size_t chains) {
  std::unordered_set<Address> latents;
  for (const Generation& generation : draws.ancestry().generations()) {
    for (const Column& column : generation.columns) {
      if (column.kind == SiteKind::Sample) latents.insert(column.address.family());
    }
  }
  Posterior posterior{.draws = Draws(Ancestry(draws.size())), .chains = chains};
  for (const Address& name : draws.names()) {
    if (!latents.contains(name.family()) || !posterior.warnings.empty()) continue;
    const Array values = draws.values(name).values;
    warn_if_chains_disagree(posterior, values.elements());
  }
  return posterior.warnings;
}

}  // namespace worldfork
