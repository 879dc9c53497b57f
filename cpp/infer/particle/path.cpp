#include "infer/particle/path.hpp"

#include <algorithm>
#include <utility>

#include "worldfork/core/error.hpp"

namespace worldfork::particle {
namespace {

using Fields = std::vector<Path::Field>;

template <class Described>
bool describes(const Path::Field& field, const Described& site) {
  return field.address == site.address && field.shape == site.shape && field.dtype == site.dtype &&
         field.kind == site.kind;
}

void write_alike(std::span<const Path* const> paths, const Selector& keep, Sink& sink) {
  for (std::size_t first = 0; const Path::Field& field : *paths[0]->fields) {
    const std::size_t size = field.shape.size();
    if (keep(field.address, field.kind)) {
      double* to = sink.column(field.address, field.kind, field.shape, field.dtype).data();
      for (std::size_t e = first; e < first + size; ++e) {
        for (const Path* path : paths) *to++ = path->values[e];
      }
    }
    first += size;
  }
}

void write_each(std::span<const Path* const> paths, const Selector& keep, Sink& sink) {
  for (Lane lane = 0; lane < paths.size(); ++lane) {
    std::span<const double> rest = paths[lane]->values;
    for (const Path::Field& field : *paths[lane]->fields) {
      const std::size_t size = field.shape.size();
      if (keep(field.address, field.kind)) {
        sink.put(lane, field.address, field.kind,
                 Array(rest.first(size), field.shape, field.dtype));
      }
      rest = rest.subspan(size);
    }
  }
}

bool all_alike(std::span<const Path* const> paths) {
  const Fields* known = paths[0]->fields.get();
  return std::ranges::all_of(paths, [&](const Path* path) {
    const Fields* last = std::exchange(known, path->fields.get());
    return last == known || std::ranges::equal(*last, *known, describes<Path::Field>);
  });
}

}  // namespace

std::optional<std::size_t> place_of(const Column& column, Lane row) {
  if (column.dense) return row;
  const auto found = std::ranges::find(column.rows, row);
  if (found == column.rows.end()) return std::nullopt;
  return found - column.rows.begin();
}

std::optional<Array> Path::find(const Address& address) const {
  for (std::size_t first = 0; const Field& field : *fields) {
    const std::size_t size = field.shape.size();
    if (field.address == address) {
      return Array(std::span(values).subspan(first, size), field.shape, field.dtype);
    }
    first += size;
  }
  return std::nullopt;
}

Path trace_path(const Ancestry& ancestry, const Returns& returns, Lane lane, const Path* like) {
  const auto& generations = ancestry.generations();
  std::vector<Lane> rows(generations.size(), lane);
  for (std::size_t g = rows.size() - 1; g > 0; --g) rows[g - 1] = generations[g].parents[rows[g]];

  Path path;
  if (like != nullptr) path.values.reserve(like->values.size());
  std::vector<const Column*> reached;
  for (auto row = rows.begin(); const Generation& generation : generations) {
    for (const Column& column : generation.columns) {
      const std::optional<std::size_t> place = place_of(column, *row);
      if (!place) continue;
      reached.push_back(&column);
      for (std::size_t e = 0; e < column.shape.size(); ++e) {
        path.values.push_back(column.at(*place, e, generation.rows));
      }
    }
    ++row;
  }

  const auto same = [](const Path::Field& field, const Column* c) { return describes(field, *c); };
  if (like != nullptr && std::ranges::equal(*like->fields, reached, same)) {
    path.fields = like->fields;
  } else {
    Fields fields;
    fields.reserve(reached.size());
    for (const Column* c : reached) fields.push_back({c->address, c->kind, c->shape, c->dtype});
    path.fields = std::make_shared<const Fields>(std::move(fields));
  }

  for (const Array& leaf : returns.leaves) {
    const Array row = leaf.row(lane);
    path.returned.leaves.emplace_back(row.elements(), Shape{1} + row.shape(), leaf.dtype());
  }
  if (!returns.objects.empty()) path.returned.objects.push_back(returns.objects[lane]);
  return path;
}

Path draw_path(Sweep& sweep, Chance& chance, const Path* like) {
  const auto lane = static_cast<Lane>(chance.pick(sweep.weights()));
  sweep.settle_paths();
  return trace_path(sweep.paths(), sweep.population().returns(), lane, like);
}

Returns join_returns(std::span<const Returns* const> parts) {
  Returns all;
  for (std::size_t k = 0; const Array& first : parts[0]->leaves) {
    std::int64_t runs = 0;
    for (const Returns* part : parts) runs += part->leaves[k].shape()[0];
    const Shape each = first.shape().slice(1, first.shape().rank());
    Array& leaf = all.leaves.emplace_back(Array::uninitialised(Shape{runs} + each, first.dtype()));
    double* to = leaf.fill_span().data();
    for (const Returns* part : parts) to = std::ranges::copy(part->leaves[k].elements(), to).out;
    ++k;
  }
  for (const Returns* part : parts)
    all.objects.insert(all.objects.end(), part->objects.begin(), part->objects.end());
  return all;
}

std::size_t bytes_of(const Path& path) {
  std::size_t doubles = path.values.size();
  for (const Array& leaf : path.returned.leaves) doubles += leaf.size();
  return sizeof(Path) + doubles * sizeof(double);
}

void check_room(std::size_t held, std::size_t limit) {
  if (held <= limit) return;
  fail(Cause::Limit, "the kept draws need more than ", limit,
       " bytes: ask for fewer, name fewer sites in keep, or raise the limit memory");
}

Posterior gather(std::string method, const Model& model, const SmcOptions& options,
                 std::span<const Path* const> paths, std::vector<double> weights) {
  std::vector<const Path*> distinct;
  std::vector<Lane> rows;
  std::vector<const Returns*> returns;
  for (const Path* path : paths) {
    returns.push_back(&path->returned);
    if (distinct.empty() || distinct.back() != path) distinct.push_back(path);
    rows.push_back(static_cast<Lane>(distinct.size() - 1));
  }
  Ancestry sites(distinct.size(), options.limits.memory);
  (all_alike(distinct) ? write_alike : write_each)(distinct, options.keep, sites);
  if (distinct.size() < rows.size()) sites.select(rows);
  return {.method = std::move(method),
          .engine = std::string(model.engine()),
          .draws = Draws(std::move(sites), std::move(weights)),
          .returns = join_returns(returns)};
}

}  // namespace worldfork::particle
