// Gives each value a place, reusing those of dead values, and writes the instructions.
#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "graph/flat.hpp"
#include "graph/intrinsics.hpp"
#include "graph/routine/compiler.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/expr/lu.hpp"

namespace worldfork::routine {
namespace {

constexpr std::uint32_t kWhole = ~std::uint32_t{0};
constexpr std::size_t kForever = std::numeric_limits<std::size_t>::max();

std::size_t round_up(std::size_t count, std::size_t unit) {
  return (count + unit - 1) / unit * unit;
}

struct Value {
  Place place;
  NodeId owner = kNoNode;  // of its memory
  std::size_t room = 0;
  std::size_t last_use = 0;  // the step after which it is dead
  bool tile_only = false;
};

class Linker {
 public:
  Linker(const Tape& tape, const Views& views, std::span<const Step> steps, std::size_t lanes)
      : tape_(tape), views_(views), steps_(steps), values_(tape.size()), lanes_(lanes) {}

  Code link(std::span<const NodeId> roots) {
    code_.lanes = lanes_;
    find_lifetimes(roots);
    code_.input = {pin(tape_.inputs()[0]), tape_[tape_.inputs()[0]].size};
    std::vector<std::vector<NodeId>> deaths(steps_.size());
    for (std::size_t s = 0; s < steps_.size(); ++s) {
      const Step& step = steps_[s];
      for (const NodeId operand : step.operands) pin_constant(operand);
      if (step.form == Form::Alias) {
        const Element first = views_.source({step.node, 0});
        values_[step.node].place = {offset_of(first), mask_of(step.node)};
      } else {
        for (const NodeId result : {step.node, step.swept == step.node ? kNoNode : step.swept}) {
          if (result == kNoNode) continue;
          allocate(result, step.form);
          if (values_[result].last_use != kForever)
            deaths[values_[result].last_use].push_back(result);
        }
        code_.instructions.push_back(instruction(step));
      }
      for (const NodeId dead : deaths[s]) pool(values_[dead]).push_back(values_[dead].place.offset);
      if (ends_[s] == s &&
          (step.is_tiled(lanes_) || s + 1 == steps_.size() || steps_[s + 1].is_tiled(lanes_))) {
        code_.segments.push_back(
            {code_.instructions.size(), step.is_tiled(lanes_) ? step.rows * lanes_ : 0});
      }
    }
    for (const NodeId root : roots) {
      pin_constant(root);
      code_.outputs.push_back({values_[root].place.offset, tape_[root].size});
    }
    reserve(kChunk);  // Kernels may read a little past the last value.
    return std::move(code_);
  }

 private:
  void find_lifetimes(std::span<const NodeId> roots) {
    ends_.resize(steps_.size());
    for (std::size_t s = steps_.size(); s-- > 0;) {
      const bool shared = s + 1 < steps_.size() && steps_[s].is_tiled(lanes_) &&
                          steps_[s + 1].rows == steps_[s].rows &&
                          steps_[s + 1].stage == steps_[s].stage;
      ends_[s] = shared ? ends_[s + 1] : s;
    }
    for (NodeId id = 0; id < values_.size(); ++id) values_[id].owner = id;
    std::vector<std::size_t> born(values_.size());
    for (std::size_t s = 0; s < steps_.size(); ++s) {
      const Step& step = steps_[s];
      for (const NodeId operand : step.operands) {
        Value& value = values_[values_[operand].owner];
        value.tile_only = value.tile_only && ends_[born[operand]] == ends_[s];
        value.last_use = value.tile_only ? s : ends_[s];
      }
      if (step.form == Form::Alias) values_[step.node].owner = values_[step.operands[0]].owner;
      values_[step.node].last_use = ends_[s];
      born[step.node] = s;
      if (step.swept == kNoNode) continue;
      values_[step.swept].last_use = ends_[s];
      values_[step.swept].tile_only = step.is_tiled(lanes_);
      born[step.swept] = s;
    }
    for (const NodeId root : roots) {
      values_[values_[root].owner].last_use = kForever;
      values_[values_[root].owner].tile_only = false;
    }
  }

  std::uint32_t reserve(std::size_t doubles) {
    const std::size_t offset = code_.memory_size;
    code_.memory_size += round_up(doubles, kBlock);
    if (code_.memory_size >= kWhole) fail(Cause::Limit, "the compiled model needs more than 32 GB");
    return offset;
  }

  std::uint32_t mask_of(NodeId id) const { return tape_[id].size == 1 ? kBlock - 1 : kWhole; }
  std::uint32_t offset_of(Element element) const {
    return values_[element.node].place.offset + element.position * lanes_;
  }
  std::vector<std::uint32_t>& pool(const Value& value) {
    return free_[value.tile_only ? 0 : value.room];
  }

  std::uint32_t pin(NodeId id) {
    values_[id].room = std::max<std::size_t>(tape_[id].size * lanes_, kBlock);
    values_[id].place = {reserve(values_[id].room), mask_of(id)};
    return values_[id].place.offset;
  }
  void pin_constant(NodeId id) {
    if (tape_[id].op != Op::Constant || values_[id].room > 0) return;
    code_.constants.emplace_back(pin(id), tape_.constant_array(id));
  }

  void allocate(NodeId id, Form form) {
    Value& value = values_[id];
    const std::size_t length =
        value.tile_only ? kTile : std::max<std::size_t>(tape_[id].size * lanes_, 1);
    // A spare block keeps long values off each other's cache sets.
    const bool spare = length > kChunk;
    value.room =
        round_up(length, spare || form == Form::Columns ? kChunk : kBlock) + (spare ? kBlock : 0);
    auto& free = pool(value);
    value.place = {free.empty() ? reserve(value.room) : free.back(),
                   value.tile_only ? static_cast<std::uint32_t>(kTile - 1) : mask_of(id)};
    if (!free.empty()) free.pop_back();
  }

  template <class Table>
  Table& keep(Table table) {
    return std::any_cast<Table&>(code_.tables.emplace_back(std::move(table)));
  }

  Instruction instruction(const Step& step) {
    const Node& node = tape_[step.node];
    Instruction result{.out = values_[step.node].place,
                       .length = static_cast<std::uint32_t>(step.rows * lanes_)};
    const std::array places{&result.a, &result.b, &result.c};
    for (std::size_t k = 0; k < std::min(places.size(), step.operands.size()); ++k) {
      *places.at(k) = values_[step.operands[k]].place;
    }
    if (step.swept == step.node && node.size == 1) result.length = kBlock;
    if (step.form == Form::TotalSoftplus) result.c = values_[step.swept].place;
    if (step.form == Form::Plain) return plain(step, result);
    if (step.form >= Form::Collect) result.details = &keep(details(step, result));

    result.kernel = routine_elementwise().find(step.form, node.op, result);
    for (const LaneKernels* kernels : families_) {
      if (!result.kernel) result.kernel = kernels->find(step.form, lanes_);
    }
    return result.kernel ? result : plain(step, result);
  }

  Instruction plain(const Step& step, Instruction result) {
    const Node& node = tape_[step.node];
    PlainCall call{{.size = node.size}, node.op, node.dims, nullptr, {}, lanes_};
    if (node.op == Op::Call) call.function = tape_.function(step.node);
    if (call.function && !call.function->concurrent()) code_.concurrent = false;
    std::size_t scratch = node.size;
    for (const NodeId operand : step.operands) {
      call.operands.push_back({values_[operand].place.offset, tape_[operand].size});
      scratch += tape_[operand].size;
    }
    if (lanes_ > 1) result.c.offset = reserve(scratch);
    result.kernel = run_plain;
    result.details = &keep(std::move(call));
    return result;
  }

  Details details(const Step& step, Instruction& instruction) {
    const Node& node = tape_[step.node];
    Details details{.size = node.size};
    std::ranges::copy(node.dims, details.dims);
    if (step.form >= Form::RowSum && step.form <= Form::RowMax) details.dims[1] = node.size;
    if (step.form == Form::Collect) {
      flat::Indices offsets;
      offsets.reserve(node.size);
      for (const Element& element : views_.sources(step.node))
        offsets.push_back(offset_of(element));
      find_patterns(offsets, details);
    } else if (step.form == Form::Addends) {
      std::vector<Addend>& addends = keep(step.addends);
      for (Addend& addend : addends) {
        addend.a = values_[addend.a].place.offset;
        addend.b = values_[addend.b].place.offset;
      }
      details.count = addends.size();
      details.addends = addends.data();
    } else if (step.form == Form::Scatter) {
      flat::Indices offsets = flat::to_indices(tape_.constant(tape_.operands(step.node)[1]));
      for (std::uint32_t& offset : offsets) offset = offset_of({step.node, offset});
      find_patterns(offsets, details);
    } else if (step.form == Form::LogSumExp || step.form == Form::Shares) {
      details.dims[1] = step.form == Form::Shares ? tape_[step.operands[1]].size : node.size;
      details.dims[0] = tape_[step.operands[0]].size / details.dims[1];
    } else if (step.form == Form::MatMul || step.form == Form::SolveLower) {
      details.left = step.left;
      details.right = step.right;
      instruction.a.offset += step.left.first * lanes_;
      instruction.b.offset += step.right.first * lanes_;
    } else if (step.form >= Form::Factorise && step.form <= Form::SolveTransposed) {
      const std::size_t entries = tape_[step.operands[0]].size;
      const NodeId factors = step.form == Form::Factorise ? step.node : step.operands[1];
      details.dims[0] = Lu::order(entries, tape_[factors].size);
      details.dims[1] = node.size * details.dims[0] / entries;
    } else if (step.matrix != kNoNode) {
      details.count = tape_[step.matrix].size / step.rows;
      details.matrix = chunked(step, details.count);
      if (step.form == Form::ColumnDots) instruction.c.offset = reserve(details.count * kBlock);
    } else if (const Pairs* pairs = pairs_of(tape_, step.node)) {
      static_assert(Pairs::kUnit % kBlock == 0);
      keep(tape_.function(step.node));
      details.dims[0] = pairs->width;
      details.count = pairs->first.size();
      details.paired[0] = pairs->first.data();
      details.paired[1] = pairs->second.data();
    } else if (const auto* recurrence = intrinsic<Recurrence>(tape_, step.node)) {
      std::vector<Place> places;
      for (std::size_t k = 1; k < step.operands.size(); ++k)
        places.push_back(values_[step.operands[k]].place);
      details.count = places.size();
      details.places = keep(std::move(places)).data();
      std::int32_t previous = Recurrence::kNoParent;
      const bool chain = details.count == 1 &&
                         std::ranges::all_of(recurrence->parents(), [&](std::int32_t parent) {
                           return parent == previous++;
                         });
      if (!chain) details.parents = keep(recurrence->parents()).data();
    }
    return details;
  }

  /// A last block that is not full lists its offsets, and repeats the last of them.
  void find_patterns(std::span<const std::uint32_t> offsets, Details& details) {
    const std::size_t count = kBlock / lanes_;
    std::vector<Pattern> patterns;
    flat::Indices listed;
    for (std::size_t first = 0; first < offsets.size(); first += count) {
      const auto block = offsets.subspan(first, std::min(count, offsets.size() - first));
      const auto steps_by = [&](std::size_t step) {
        return block.size() == count &&
               std::ranges::adjacent_find(block, [&](std::size_t a, std::size_t b) {
                 return b != a + step;
               }) == block.end();
      };
      if (steps_by(0) || steps_by(lanes_)) {
        patterns.push_back({block[0], steps_by(0) ? Pattern::kRepeated : Pattern::kConsecutive});
      } else {
        patterns.push_back({block[0], static_cast<std::uint32_t>(listed.size())});
        listed.insert(listed.end(), block.begin(), block.end());
        listed.resize(round_up(listed.size(), count), block.back());
      }
    }
    details.patterns = keep(std::move(patterns)).data();
    details.offsets = keep(std::move(listed)).data();
  }

  /// The step's matrix with the swept axis in chunks, shared by a product and its adjoint.
  const double* chunked(const Step& step, std::size_t columns) {
    struct alignas(64) Chunk {
      double entries[kChunk];
    };
    const bool on_left = tape_.operands(step.node)[0] == step.matrix;
    const bool rows_first = on_left == (step.form == Form::Columns);
    const double*& stored = matrices_[{step.matrix, step.rows, rows_first}];
    if (stored) return stored;

    const auto entries = tape_.constant(step.matrix);
    auto& chunks =
        keep(std::vector<Chunk>(round_up(step.rows * lanes_, kChunk) / kChunk * columns));
    for (std::size_t i = 0; i < step.rows * lanes_; ++i) {
      const std::size_t row = i / lanes_;
      for (std::size_t k = 0; k < columns; ++k) {
        chunks[i / kChunk * columns + k].entries[i % kChunk] =
            entries[rows_first ? row * columns + k : k * step.rows + row];
      }
    }
    return stored = chunks[0].entries;
  }

  const Tape& tape_;
  const Views& views_;
  std::span<const Step> steps_;
  std::vector<Value> values_;
  std::size_t lanes_;
  std::vector<std::size_t> ends_;  // the last step of each step's sweep
  std::unordered_map<std::size_t, std::vector<std::uint32_t>> free_;  // by room; tiles under 0
  std::map<std::tuple<NodeId, std::size_t, bool>, const double*> matrices_;
  std::array<const LaneKernels*, 4> families_{&routine_sweeps(), &routine_rows(),
                                              &routine_products(), &routine_factors()};
  Code code_;
};

}  // namespace

Code link(const Tape& tape, const Views& views, std::span<const Step> steps,
          std::span<const NodeId> roots, std::size_t lanes) {
  return Linker(tape, views, steps, lanes).link(roots);
}

}  // namespace worldfork::routine
