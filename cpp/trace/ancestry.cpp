#include "worldfork/trace/ancestry.hpp"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <numeric>
#include <utility>

#include "core/huge_pages.hpp"
#include "core/ranges.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork {
namespace {

/// Pruning waits for this many new bytes, and for a multiple of those that it left last time.
constexpr std::size_t kLeastBytesToPrune = std::size_t{1} << 20;
constexpr std::size_t kGrowthToPrune = 3;

std::size_t bytes_of(const Generation& generation) {
  std::size_t bytes = generation.parents.size() * sizeof(Lane);
  for (const Column& column : generation.columns) {
    bytes +=
        sizeof(Column) + column.values.size() * sizeof(double) + column.rows.size() * sizeof(Lane);
  }
  return bytes;
}

template <class T>
std::vector<T> recycled(std::vector<std::vector<T>>& spares, std::size_t size) {
  const auto fits = [size](const std::vector<T>& spare) { return spare.size() == size; };
  const auto found = std::find_if(spares.rbegin(), spares.rend(), fits);
  if (found == spares.rend()) return large_vector<T>(size);
  std::swap(*found, spares.back());
  std::vector<T> result = std::move(spares.back());
  spares.pop_back();
  return result;
}

/// Keeps `rows` of each of the `width` stretches that make up `values`; returns the old buffer.
template <class T>
std::vector<T> keep_of_each(std::vector<T>& values, std::size_t width, std::span<const Lane> rows,
                            Executor* executor) {
  std::vector<T> kept = large_vector<T>(rows.size() * width);
  const auto gather = [&](std::size_t first, std::size_t count) {
    for (std::size_t element = 0; element < width; ++element) {
      const T* from = &values[element * (values.size() / width)];
      std::ranges::transform(rows.subspan(first, count), &kept[element * rows.size() + first],
                             [from](Lane row) { return from[row]; });
    }
  };
  for_each_range(executor, rows.size(), gather);
  return std::exchange(values, std::move(kept));
}

constexpr Lane kDropped = ~Lane{0};

void keep_sparse(Column& column, std::span<const Lane> new_rows) {
  const std::size_t width = column.shape.size();
  std::size_t kept = 0;
  for (std::size_t k = 0; k < column.rows.size(); ++k) {
    const Lane row = new_rows[column.rows[k]];
    for (std::size_t e = 0; e < width; ++e)
      column.values[kept * width + e] = column.values[k * width + e];
    column.rows[kept] = row;
    kept += row != kDropped ? 1 : 0;
  }
  column.rows.resize(kept);
  column.values.resize(kept * width);
  column.rows.shrink_to_fit();
  column.values.shrink_to_fit();
}

/// Where a stretch of parents begins: the parent before it, and how many distinct ones came before.
struct Border {
  Lane previous = kDropped;
  Lane distinct = 0;
};

/// The borders of the blocks of `parents`, and of their end. There are none unless they are sorted.
std::vector<Border> borders_of(std::span<const Lane> parents, Executor* executor) {
  std::vector<Border> borders(blocks_of(parents.size()) + 1);
  std::atomic<bool> sorted = true;
  for_each_block(executor, parents.size(),
                 [&](std::size_t block, std::size_t first, std::size_t count) {
                   Lane rises = first == 0 ? 1 : 0, falls = 0;
                   for (std::size_t k = std::max<std::size_t>(first, 1); k < first + count; ++k) {
                     rises += parents[k] > parents[k - 1] ? 1 : 0;
                     falls += parents[k] < parents[k - 1] ? 1 : 0;
                   }
                   if (falls > 0) sorted = false;
                   borders[block + 1] = {parents[first + count - 1], rises};
                 });
  for (Lane sum = 0; Border& border : borders) border.distinct = sum += border.distinct;
  if (!sorted) borders.clear();
  return borders;
}

/// Sets `distinct` to the sorted values of `parents`, and each parent to its place among them.
void renumber(std::vector<Lane>& parents, std::vector<Lane>& distinct, Executor* executor) {
  const std::vector<Border> borders = borders_of(parents, executor);
  if (borders.empty()) {
    distinct = parents;
    std::ranges::sort(distinct);
    distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
    for (Lane& parent : parents)
      parent = std::ranges::lower_bound(distinct, parent) - distinct.begin();
    return;
  }
  distinct.resize(borders.back().distinct);
  for_each_block(executor, parents.size(),
                 [&](std::size_t block, std::size_t first, std::size_t count) {
                   Lane place = borders[block].distinct - 1, previous = borders[block].previous;
                   Lane* parent = &parents[first];
                   Lane* const end = parent + count;
                   while (parent != end && *parent == previous)
                     *parent++ = place;  // an earlier block lists it
                   for (Lane* const listed = distinct.data(); parent != end; *parent++ = place) {
                     place += *parent != previous ? 1 : 0;
                     listed[place] = previous = *parent;
                   }
                 });
}

}  // namespace

Ancestry::Ancestry(std::size_t lanes, std::size_t memory_limit)
    : generations_{Generation{.rows = lanes}}, memory_limit_(memory_limit) {}

void Ancestry::grow(std::size_t bytes) {
  bytes_ += bytes;
  if (bytes_ > memory_limit_) {
    fail(Cause::Limit, "the kept draws need more than ", memory_limit_,
         " bytes: name fewer sites in keep, or raise the limit memory");
  }
}

std::span<double> Ancestry::column(const Address& address, SiteKind kind, const Shape& shape,
                                   DType dtype) {
  const std::size_t size = lanes() * shape.size();
  grow(sizeof(Column) + size * sizeof(double));
  auto& columns = generations_.back().columns;
  columns.push_back({address, kind, shape, dtype, true, {}, recycled(spare_values_, size)});
  return columns.back().values;
}

Column& Ancestry::sparse_column(const Address& address, SiteKind kind, const Array& value) {
  auto& columns = generations_.back().columns;
  const auto holds = [&](std::size_t index) {
    return index < columns.size() && !columns[index].dense && columns[index].address == address &&
           columns[index].shape == value.shape();
  };
  // Runs mostly reach the same sites in the same order.
  if (!holds(recent_column_)) ++recent_column_;
  if (holds(recent_column_)) return columns[recent_column_];
  for (auto [known, end] = sparse_columns_.equal_range(address); known != end; ++known) {
    if (holds(known->second)) return columns[recent_column_ = known->second];
  }
  grow(sizeof(Column));
  sparse_columns_.emplace(address, recent_column_ = columns.size());
  return columns.emplace_back(Column{address, kind, value.shape(), value.dtype(), false, {}, {}});
}

void Ancestry::put(Lane lane, const Address& address, SiteKind kind, const Array& value) {
  Column& column = sparse_column(address, kind, value);
  const auto elements = value.elements();
  grow(sizeof(Lane) + elements.size_bytes());
  column.dtype = std::max(column.dtype, value.dtype());
  column.rows.push_back(lane);
  for (const double element : elements) column.values.push_back(element);
}

void Ancestry::select(std::span<const Lane> ancestors, Executor* executor) {
  sparse_columns_.clear();
  Generation& last = generations_.back();
  const bool merged = merges_ && last.columns.empty();
  if (merged && generations_.size() == 1) {
    last.rows = ancestors.size();
    return;
  }
  std::vector<Lane> parents = recycled(spare_parents_, ancestors.size());
  for_each_range(executor, ancestors.size(), [&](std::size_t first, std::size_t count) {
    const std::span<const Lane> some = ancestors.subspan(first, count);
    if (merged) {  // nothing was kept since the last selection, so the two are one
      std::ranges::transform(some, parents.data() + first,
                             [&](Lane lane) { return last.parents[lane]; });
    } else {
      std::ranges::copy(some, parents.data() + first);
    }
  });
  if (merged) {
    bytes_ -= bytes_of(last);
    spare_parents_.push_back(std::move(last.parents));
    generations_.pop_back();
    pruned_generations_ = std::min(pruned_generations_, generations_.size() - 1);
  }
  generations_.push_back({ancestors.size(), std::move(parents), {}});
  bytes_ += bytes_of(generations_.back());
  const std::size_t due = std::max(kLeastBytesToPrune, kGrowthToPrune * bytes_after_pruning_);
  if (bytes_ > std::min(due, std::midpoint(bytes_after_pruning_, memory_limit_))) prune(executor);
}

void Ancestry::keep_rows(Generation& generation, std::span<const Lane> rows, Executor* executor) {
  bytes_ -= bytes_of(generation);
  const bool full = generation.rows == lanes();
  std::vector<Lane> new_rows;
  for (Column& column : generation.columns) {
    if (column.dense) {
      std::vector<double> old = keep_of_each(column.values, column.shape.size(), rows, executor);
      if (full) spare_values_.push_back(std::move(old));
      continue;
    }
    if (new_rows.empty()) {
      new_rows.assign(generation.rows, kDropped);
      for (Lane place = 0; const Lane row : rows) new_rows[row] = place++;
    }
    keep_sparse(column, new_rows);
  }
  std::erase_if(generation.columns, [](const Column& c) { return !c.dense && c.rows.empty(); });
  if (!generation.parents.empty()) {
    std::vector<Lane> old = keep_of_each(generation.parents, 1, rows, executor);
    if (full) spare_parents_.push_back(std::move(old));
  }
  generation.rows = rows.size();
  bytes_ += bytes_of(generation);
}

void Ancestry::prune(Executor* executor) {
  std::vector<Lane> alive;
  for (std::size_t child = generations_.size() - 1; child > 0; --child) {
    Generation& generation = generations_[child - 1];
    renumber(generations_[child].parents, alive, executor);
    if (alive.size() < generation.rows) {
      keep_rows(generation, alive, executor);
    } else if (child <= pruned_generations_) {
      break;
    }
  }
  pruned_generations_ = generations_.size() - 1;
  bytes_after_pruning_ = bytes_;
}

void Ancestry::finish(Executor* executor) {
  if (pruned_generations_ + 1 < generations_.size()) prune(executor);
  spare_values_.clear();
  spare_parents_.clear();
}

}  // namespace worldfork
