#include "worldfork/infer/draws.hpp"

#include <algorithm>
#include <numeric>
#include <optional>

#include "worldfork/core/error.hpp"
#include "worldfork/infer/statistics.hpp"

namespace worldfork {
namespace {

using Index = std::vector<std::int64_t>;

/// The integers of `address` that `name` leaves out.
Index free_integers(const Address& address, std::span<const Part> name) {
  Index index;
  for (const Part& part : address.parts()) {
    if (!name.empty() && name.front() == part) {
      name = name.subspan(1);
    } else {
      index.push_back(part.number());
    }
  }
  return index;
}

/// Gives each index its cell in a stack, and returns the stack's shape.
Shape arrange(const std::vector<Index>& indices, std::vector<std::size_t>& cells) {
  constexpr std::size_t kMostGridAxes = 3;
  constexpr double kMostCellsPerSite = 16;
  const std::size_t rank = indices[0].size();
  cells.assign(indices.size(), 0);
  if (rank <= kMostGridAxes &&
      std::ranges::all_of(indices, [&](const Index& index) { return index.size() == rank; })) {
    Index extents;
    double size = 1;
    for (std::size_t axis = 0; axis < rank; ++axis) {
      Index taken(indices.size());
      std::ranges::transform(indices, taken.begin(),
                             [&](const Index& index) { return index[axis]; });
      std::ranges::sort(taken);
      taken.erase(std::unique(taken.begin(), taken.end()), taken.end());
      for (std::size_t i = 0; i < indices.size(); ++i) {
        const auto place = std::ranges::lower_bound(taken, indices[i][axis]) - taken.begin();
        cells[i] = cells[i] * taken.size() + place;
      }
      size *= static_cast<double>(extents.emplace_back(std::ssize(taken)));
    }
    if (size <= kMostCellsPerSite * static_cast<double>(indices.size())) {
      Shape grid;
      for (const std::int64_t extent : extents) grid.push_back(extent);
      return grid;
    }
  }
  std::vector<std::size_t> order(indices.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) -> const Index& { return indices[i]; });
  for (std::size_t cell = 0; cell < order.size(); ++cell) cells[order[cell]] = cell;
  return {std::ssize(indices)};
}

}  // namespace

std::optional<std::size_t> element_at(const Shape& other, const Shape& shape, std::size_t entry) {
  std::size_t element = 0, stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    const auto index = static_cast<std::int64_t>(entry % other[axis]);
    if (index >= shape[axis]) return std::nullopt;
    element += index * stride;
    entry /= other[axis];
    stride *= shape[axis];
  }
  return element;
}

/// How the sites of a name lie in one array.
struct Draws::Stack {
  std::vector<const Record*> records;
  std::vector<std::size_t> cells;  // of each record
  Shape grid;
  Shape site;  // wide enough for every value
  DType dtype = DType::Bool;

  Shape shape() const { return grid + site; }
};

Draws::Draws(Ancestry ancestry, std::vector<double> weights) : ancestry_(std::move(ancestry)) {
  ancestry_.finish();
  const auto& generations = ancestry_.generations();
  if (weights.empty()) weights.assign(size(), 1);
  if (weights.size() != size())
    fail(Cause::Data, size(), " draws cannot take ", weights.size(), " weights");
  const double total = std::reduce(weights.begin(), weights.end());
  for (double& weight : weights) weight /= total;
  weights_.resize(generations.size());
  weights_.back() = std::move(weights);
  for (std::size_t g = generations.size() - 1; g > 0; --g) {
    weights_[g - 1].resize(generations[g - 1].rows);
    for (std::size_t row = 0; row < generations[g].rows; ++row) {
      weights_[g - 1][generations[g].parents[row]] += weights_[g][row];
    }
  }

  std::unordered_map<Address, std::size_t> places;  // of each address in its family
  for (std::size_t g = 0; g < generations.size(); ++g) {
    for (std::size_t c = 0; c < generations[g].columns.size(); ++c) {
      const Column& column = generations[g].columns[c];
      Address family = column.address.family();
      std::vector<Record>& records = families_[family];
      if (records.empty()) names_.push_back(std::move(family));
      // No run has an address twice, so a dense column is the only one of its address.
      const std::size_t place = column.dense
                                    ? records.size()
                                    : places.emplace(column.address, records.size()).first->second;
      if (place == records.size()) records.push_back({column.address, {}});
      records[place].pieces.push_back({g, c});
    }
  }
}

Draws Draws::of(const Address& name, const Array& values, std::vector<double> weights) {
  const Shape& shape = values.shape();
  const auto lanes = static_cast<std::size_t>(shape[0]);
  const Shape each = shape.slice(1, shape.rank());
  Ancestry ancestry(lanes, ~std::size_t{0});
  const auto column = ancestry.column(name, SiteKind::Deterministic, each, values.dtype());
  for (std::size_t i = 0, width = each.size(); i < column.size(); ++i) {
    column[i % width * lanes + i / width] = values[i];
  }
  return Draws(std::move(ancestry), std::move(weights));
}

Draws Draws::select(std::span<const Lane> lanes) const {
  if (lanes.empty() || std::ranges::max(lanes) >= size())
    fail(Cause::Option, "there is no such draw");
  Ancestry selected = ancestry_;
  selected.select(lanes);
  return Draws(std::move(selected));
}

const Column& Draws::column(const Piece& piece) const {
  return ancestry_.generations()[piece.generation].columns[piece.column];
}

std::vector<const Draws::Record*> Draws::records(const Address& name) const {
  std::vector<const Record*> found;
  if (const auto family = families_.find(name.family()); family != families_.end()) {
    for (const Record& record : family->second) {
      if (record.address.belongs_to(name)) found.push_back(&record);
    }
  }
  return found;
}

bool Draws::contains(const Address& name) const { return !records(name).empty(); }

Draws::Stack Draws::stack(const Address& name) const {
  Stack stack{.records = records(name)};
  if (stack.records.empty()) fail(Cause::Option, "the result holds no site named ", name);
  const std::vector<Part> parts = name.parts();
  std::vector<Index> indices;
  stack.site = column(stack.records[0]->pieces[0]).shape;
  for (const Record* record : stack.records) {
    indices.push_back(free_integers(record->address, parts));
    for (const Piece& piece : record->pieces) {
      const Column& values = column(piece);
      stack.dtype = std::max(stack.dtype, values.dtype);
      if (values.shape == stack.site) continue;
      if (values.shape.rank() != stack.site.rank()) {
        fail(Cause::Data, "the values of ", name, " have shapes ", stack.site, " and ",
             values.shape, ", which cannot be stacked");
      }
      Shape wider;
      for (int axis = 0; axis < stack.site.rank(); ++axis) {
        wider.push_back(std::max(stack.site[axis], values.shape[axis]));
      }
      stack.site = wider;
    }
  }
  stack.grid = arrange(indices, stack.cells);
  return stack;
}

std::vector<std::string> Draws::labels(const Address& name) const {
  const Stack layout = stack(name);
  const std::size_t width = layout.site.size();
  std::vector<std::string> result(layout.shape().size());
  for (std::size_t r = 0; r < layout.records.size(); ++r) {
    for (std::size_t element = 0; element < width; ++element) {
      Address entry = layout.records[r]->address;
      std::size_t stride = width;
      for (int axis = 0; axis < layout.site.rank(); ++axis) {
        stride /= layout.site[axis];
        entry.append(Part(element / stride % layout.site[axis]));
      }
      result[layout.cells[r] * width + element] = entry.label();
    }
  }
  return result;
}

std::vector<Address> Draws::addresses(const Address& name) const {
  const Stack layout = stack(name);
  std::vector<Address> result(layout.grid.size());
  for (std::size_t r = 0; r < layout.records.size(); ++r) {
    result[layout.cells[r]] = layout.records[r]->address;
  }
  return result;
}

Shape Draws::shape(const Address& name) const { return stack(name).shape(); }

Shape Draws::site_shape(const Address& name) const { return stack(name).site; }

Draws::Values Draws::values(const Address& name) const {
  const Stack layout = stack(name);
  const auto& generations = ancestry_.generations();
  const Shape shape = Shape{static_cast<std::int64_t>(size())} + layout.shape();
  const std::size_t width = layout.shape().size();

  struct Source {
    Piece piece;
    std::size_t offset;
  };
  std::vector<Source> sources;
  for (std::size_t r = 0; r < layout.records.size(); ++r) {
    for (const Piece& piece : layout.records[r]->pieces) {
      sources.push_back({piece, layout.cells[r] * layout.site.size()});
    }
  }
  std::ranges::stable_sort(sources, std::greater(),
                           [](const Source& s) { return s.piece.generation; });

  Array values = Array::full(shape, kNaN, layout.dtype);
  const std::span<double> out = values.fill_span();
  std::vector<bool> filled(out.size());
  constexpr std::size_t kAbsent = ~std::size_t{0};
  std::vector<Lane> rows(size());  // of each run, in generation g
  std::iota(rows.begin(), rows.end(), 0);
  std::vector<std::size_t> places;
  for (std::size_t g = generations.size() - 1; const Source& source : sources) {
    for (; g > source.piece.generation; --g) {
      for (Lane& row : rows) row = generations[g].parents[row];
    }
    const Column& from = column(source.piece);
    const std::size_t all = generations[g].rows;
    places.assign(all, kAbsent);
    for (std::size_t k = 0; k < from.count(all); ++k) places[from.row(k)] = k;
    for (std::size_t entry = 0; entry < layout.site.size(); ++entry) {
      const auto element = element_at(layout.site, from.shape, entry);
      const std::size_t offset = source.offset + entry;
      for (std::size_t lane = 0; element && lane < rows.size(); ++lane) {
        if (places[rows[lane]] == kAbsent) continue;
        out[lane * width + offset] = from.at(places[rows[lane]], *element, all);
        filled[lane * width + offset] = true;
      }
    }
  }
  if (std::ranges::find(filled, false) == filled.end()) return {values, Array(1, DType::Bool)};
  Array present = Array::uninitialised(shape, DType::Bool);
  std::ranges::copy(filled, present.fill_span().begin());
  return {values, present};
}

Array Draws::summarise(const Address& name, const Shape& each, const Summarise& summarise) const {
  const Stack layout = stack(name);
  const std::size_t width = layout.site.size(), entries = layout.shape().size();
  Array result = Array::full(each + layout.shape(), kNaN);
  std::vector<double> summary(each.size()), values, weights;
  for (std::size_t r = 0; r < layout.records.size(); ++r) {
    for (std::size_t entry = 0; entry < width; ++entry) {
      values.clear();
      weights.clear();
      for (const Piece& piece : layout.records[r]->pieces) {
        const Column& from = column(piece);
        const auto element = element_at(layout.site, from.shape, entry);
        if (!element) continue;
        const std::vector<double>& row_weights = weights_[piece.generation];
        for (std::size_t k = 0; k < from.count(row_weights.size()); ++k) {
          values.push_back(from.at(k, *element, row_weights.size()));
          weights.push_back(row_weights[from.row(k)]);
        }
      }
      summarise(values, weights, summary);
      for (std::size_t k = 0; k < summary.size(); ++k) {
        result.fill_span()[k * entries + layout.cells[r] * width + entry] = summary[k];
      }
    }
  }
  return result;
}

Array Draws::mean(const Address& name) const {
  return summarise(name, {}, [](auto values, auto weights, auto result) {
    result[0] = weighted_moments(values, weights).mean;
  });
}

Array Draws::sd(const Address& name) const {
  return summarise(name, {}, [](auto values, auto weights, auto result) {
    result[0] = weighted_moments(values, weights).sd;
  });
}

Array Draws::quantiles(const Address& name, std::span<const double> levels) const {
  return summarise(name, {std::ssize(levels)}, [&](auto values, auto weights, auto result) {
    weighted_quantiles(values, weights, levels, result);
  });
}

}  // namespace worldfork
