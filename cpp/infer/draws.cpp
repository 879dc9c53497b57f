#include "worldfork/infer/draws.hpp"

#include <algorithm>
#include <memory>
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

/// Writes columns into a table that has a row for each run. It holds entries back until it has a
/// cache line's worth for each run.
class Spelling {
 public:
  Spelling(std::span<double> table, std::span<std::uint8_t> filled, std::size_t runs)
      : table_(table), filled_(filled), runs_(runs) {}

  /// `rows` has each run's row, out of the `all` of the column's generation.
  void add(const Column& from, std::size_t all, const std::vector<Lane>& rows, const Shape& site,
           std::size_t offset) {
    const auto places = std::make_shared<std::vector<Lane>>(rows);
    if (!from.dense) {
      std::vector<Lane> of_row(all, kAbsent);
      for (Lane k = 0; const Lane row : from.rows) of_row[row] = k++;
      for (Lane& place : *places) place = of_row[place];
    }
    const std::size_t stride = from.dense ? 1 : from.shape.size();
    for (std::size_t entry = 0; entry < site.size(); ++entry) {
      const auto element = from.shape == site ? entry : element_at(site, from.shape, entry);
      if (!element) continue;
      held_.push_back(
          {from.values.data() + *element * (from.dense ? all : 1), stride, places, offset + entry});
      if (held_.size() == kMostHeld) flush();
    }
  }

  void flush() {
    const std::size_t width = table_.size() / runs_;
    for (std::size_t first = 0; first < runs_; first += kRunsAtOnce) {
      const std::size_t end = std::min(runs_, first + kRunsAtOnce);
      for (const Entry& entry : held_)
        entry.write(table_.data(), filled_.data(), width, first, end);
    }
    held_.clear();
  }

 private:
  static constexpr Lane kAbsent = ~Lane{0};
  static constexpr std::size_t kMostHeld = 64, kRunsAtOnce = 16;

  struct Entry {
    const double* values;
    std::size_t stride;
    std::shared_ptr<const std::vector<Lane>> places;  // of each run in `values`
    std::size_t offset;

    void write(double* table, std::uint8_t* filled, std::size_t width, std::size_t first,
               std::size_t end) const {
      const Lane* const place = places->data();
      for (std::size_t run = first, at = first * width + offset; run < end; ++run, at += width) {
        if (place[run] == kAbsent) continue;
        table[at] = values[place[run] * stride];
        filled[at] = 1;
      }
    }
  };

  std::span<double> table_;
  std::span<std::uint8_t> filled_;
  std::size_t runs_;
  std::vector<Entry> held_;
};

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
  std::vector<std::uint8_t> filled(values.size());
  Spelling spelling(values.fill_span(), filled, size());
  std::vector<Lane> rows(size());  // of each run, in generation g
  std::iota(rows.begin(), rows.end(), 0);
  for (std::size_t g = generations.size() - 1; const Source& source : sources) {
    for (; g > source.piece.generation; --g) {
      for (Lane& row : rows) row = generations[g].parents[row];
    }
    spelling.add(column(source.piece), generations[g].rows, rows, layout.site, source.offset);
  }
  spelling.flush();
  if (std::ranges::find(filled, 0) == filled.end()) return {values, Array(1, DType::Bool)};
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
        if (from.dense) {
          const auto first = from.values.begin() + *element * row_weights.size();
          values.insert(values.end(), first, first + row_weights.size());
          weights.insert(weights.end(), row_weights.begin(), row_weights.end());
        }
        for (std::size_t k = 0; !from.dense && k < from.rows.size(); ++k) {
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
