#include "graph/moves/run.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <new>
#include <utility>

#include "worldfork/expr/arrays.hpp"

namespace worldfork::moves {
namespace {

/// In elements computed: a blanket that takes `kLarge` of them at a time is compiled once it has
/// taken `kWorthCompiling` in all.
constexpr std::size_t kLarge = 40;
constexpr std::size_t kWorthCompiling = 8000;
/// And as much as it takes to compile, in evaluations by the interpreter.
constexpr std::size_t kCompilingWork = 8;
/// Roughly the elements in a term, and the nanoseconds in which one is computed.
constexpr std::size_t kTermWork = 8;
constexpr double kElementCost = 40;
/// Less work than this is not worth compiling the scorer for.
constexpr std::size_t kWide = 200;
constexpr std::size_t kMostHabits = 1024;
/// After this many writes with no read, it is quicker to forget everything.
constexpr std::size_t kMostWritten = 64;

Extract compile_totals(const Net& net, Indices terms) {
  std::ranges::sort(terms);
  const Cone cone(net.wiring(), elements_of(net, terms));
  return {joint::optimised(totals(net, Slice(cone), terms)), cone.places()};
}

}  // namespace

Elements elements_of(const Net& net, const Indices& terms) {
  Elements elements;
  elements.reserve(terms.size());
  for (const std::uint32_t term : terms) elements.push_back(net.terms()[term].element);
  return elements;
}

joint::Formula totals(const Net& net, const Slice& slice, const Indices& terms) {
  std::array<Indices, 2> kinds;
  for (const std::uint32_t term : terms) kinds[net.is_likelihood(term) ? 1 : 0].push_back(term);
  joint::Formula formula{slice.row(), {}};
  for (const Indices& kind : kinds)
    formula.outputs.push_back(kind.empty() ? 0.0 : sum(slice(elements_of(net, kind))));
  return formula;
}

Run::Run(std::shared_ptr<const Net> net)
    : net_(std::move(net)),
      wiring_(net_->wiring()),
      end_(net_->graph().sites.size()),
      state_(net_->state_size()),
      // Pages of cells that are never read then take no memory.
      cells_(static_cast<Cell*>(std::calloc(wiring_.slots() + 1, sizeof(Cell))), &std::free),
      changed_(net_->dependence().sets()) {
  if (!cells_) throw std::bad_alloc();
}

void Run::set_end(std::size_t end) {
  if (std::exchange(end_, end) == end) return;
  habits_.clear();
  covered_.clear();
  blanket_.clear();
  whole_.reset();
  totalled_ = 0;
}

void Run::write(LatentId id, std::span<const double> values) {
  std::ranges::copy(values, state_.begin() + net_->variable(id).first);
  ++version_;
  if (std::ranges::find(written_, id) == written_.end()) written_.push_back(id);
  if (written_.size() > kMostWritten) rewrite();
}

void Run::note_invalid(std::span<const std::uint32_t> places, std::span<const double> values) {
  if (!std::has_single_bit(++invalid_notes_)) return;
  invalid_state_ = state_;
  for (std::size_t i = 0; i < places.size(); ++i) invalid_state_[places[i]] = values[i];
}

std::span<double> Run::rewrite() {
  rewritten_ = ++version_;
  written_.clear();
  return state_;
}

std::span<const Dependence::Set> Run::sets_with(std::span<const LatentId> ids) {
  if (std::ranges::equal(ids, searched_)) return sets_;
  searched_.assign(ids.begin(), ids.end());
  labels_.clear();
  for (const LatentId id : ids) labels_.push_back(id + 1);
  return sets_ = search_(changed_.size(), labels_,
                         [this](Dependence::Set set) { return net_->unions_of(set); });
}

void Run::expire() {
  for (const Dependence::Set set : sets_with(written_)) changed_[set] = version_;
  written_.clear();
}

bool Run::is_known(Element element) const {
  if (wiring_.node(element.node).operand_count == 0 && wiring_.node(element.node).op != Op::Call)
    return true;
  const Cell& cell = cells_[wiring_.slot(element)];
  return cell.computed >= rewritten_ && cell.computed >= changed_[cell.set];
}

double Run::known(Element element) const {
  const Op op = wiring_.node(element.node).op;
  if (op == Op::Constant) return wiring_.constant(element);
  return op == Op::Input ? state_[element.position] : cells_[wiring_.slot(element)].value;
}

double Run::read(Element element) {
  if (!written_.empty()) expire();
  for (pending_.assign(1, element); !pending_.empty();) {
    if (is_known(pending_.back()) || compute(pending_.back())) pending_.pop_back();
  }
  return known(element);
}

/// False if it had to put some of the element's sources first.
bool Run::compute(Element element) {
  const std::size_t depth = pending_.size();
  const auto fetch = [this](Element source) {
    if (is_known(source)) return numbers_.push_back(known(source));
    pending_.push_back(source);
  };
  numbers_.clear();
  wiring_.for_each_source(element, fetch);
  if (pending_.size() > depth) return false;

  const auto [id, position] = element;
  const Node& node = wiring_.node(id);
  const auto size_of = [&, id = id](std::size_t k) {
    return wiring_.node(wiring_.tape()->operands(id)[k]).size;
  };
  Cell* const cell = &cells_[wiring_.slot(element)];
  double& result = cell->value;
  if (node.op == Op::Gather) {
    const bool inside = flat::are_positions(numbers_, size_of(0));
    if (inside) fetch(wiring_.operand(id, 0, static_cast<std::size_t>(numbers_[0])));
    if (pending_.size() > depth) return false;
    result = inside ? numbers_[1] : kNaN;
  } else if (node.op == Op::MatMul) {
    result = 0;
    for (std::size_t k = 0; k < numbers_.size(); k += 2) result += numbers_[k] * numbers_[k + 1];
  } else {
    const std::size_t problems = is_elementwise(node.op) ? 0 : wiring_.problems(id);
    const std::size_t width = problems == 0 ? 1 : node.size / problems;
    spans_.clear();
    for (std::size_t k = 0, first = 0; position % width == 0 && k < node.operand_count; ++k) {
      first +=
          spans_.emplace_back(numbers_.data() + first, problems == 0 ? 1 : size_of(k) / problems)
              .size();
    }
    results_.resize(position % width == 0 ? width : 0);
    if (position % width == 0 && node.op == Op::Call) {
      wiring_.tape()->function(id)->evaluate(spans_, results_);
    } else if (position % width == 0) {
      worldfork::evaluate(node.op, node.dims, spans_, results_);
    }
    for (std::size_t i = 0; i < results_.size(); ++i) cell[i].value = results_[i];
  }
  work_ += 1 + numbers_.size() / 4;
  if (std::exchange(cell->computed, version_) == 0) cell->set = net_->dependence().of(element);
  return true;
}

Array Run::operands(std::size_t first, const Expr& like) {
  if (like.is_concrete()) return like.array();
  Array array = Array::uninitialised(like.shape(), like.dtype());
  for (double& element : array.fill_span()) element = read(net_->operand(first++));
  return array;
}

Law Run::law(const Block& block, std::span<const std::uint32_t> members) {
  std::vector<std::size_t> sizes;  // of one site's parameters
  block.sites[0]->law.map([&](const Expr& x) { return sizes.emplace_back(x.size()); });
  std::size_t k = 0;
  return block.law.map([&](const Expr& all) -> Expr {
    const std::size_t first = block.parameters[k];
    const std::size_t size = sizes[k++];
    if (all.size() == size) return operands(first, all);
    const Shape shape = Shape{std::ssize(members)} + all.shape().slice(1, all.shape().rank());
    Array rows = Array::uninitialised(shape, all.dtype());
    for (std::size_t i = 0; double& element : rows.fill_span()) {
      element = read(net_->operand(first + members[i / size] * size + i % size));
      ++i;
    }
    return rows;
  });
}

Law Run::law(LatentId id) {
  const Variable& variable = net_->variable(id);
  const Block& block = net_->blocks()[variable.block];
  std::vector<std::size_t> sizes;  // of the block's parameters
  block.law.map([&](const Expr& x) { return sizes.emplace_back(x.size()); });
  std::size_t k = 0;
  return variable.site->law.map([&](const Expr& own) -> Expr {
    const std::size_t row = sizes[k] == own.size() ? 0 : variable.member;
    return operands(block.parameters[k++] + row * own.size(), own);
  });
}

Law Run::guide(LatentId id) {
  const Variable& variable = net_->variable(id);
  if (!variable.site->proposal) return law(id);
  std::size_t first = variable.guide;
  return variable.site->proposal.map([&](const Expr& own) -> Expr {
    return operands(std::exchange(first, first + own.size()), own);
  });
}

const Indices& Run::blanket(std::span<const LatentId> ids) {
  if (std::ranges::equal(ids, covered_)) return blanket_;
  covered_.assign(ids.begin(), ids.end());
  blanket_.clear();
  for (const Dependence::Set set : sets_with(ids)) {
    for (const std::uint32_t term : net_->terms_of(set)) {
      if (net_->terms()[term].site < end_) blanket_.push_back(term);
    }
  }
  return blanket_;
}

bool Run::score_all(std::size_t instead_of) {
  // Past the end the state means nothing, and the model's own functions are spared it.
  if (instead_of < kWide || !(net_->concurrent() || end_ == net_->graph().sites.size()))
    return false;
  const double work = net_->scorer().cost() / kElementCost;
  if (work >= static_cast<double>(instead_of)) return false;
  if (!scorer_) scorer_ = net_->scorer();
  if (std::exchange(scored_, version_) != version_) scorer_->evaluate(state_.data(), 1);
  work_ += static_cast<std::size_t>(work);
  return true;
}

void Run::expect(std::size_t terms) { score_all(kTermWork * terms); }

Total Run::add_up(const Indices& terms) {
  Total total;
  for (const std::uint32_t number : terms)
    (net_->is_likelihood(number) ? total.likelihood : total.prior) += term(number);
  return total;
}

Total Run::evaluate(Extract& compiled) const {
  compiled.load(state_);
  compiled.evaluate();
  return {*compiled.output(0), *compiled.output(1)};
}

Total Run::total(std::span<const LatentId> ids) {
  key_.assign(ids.begin(), ids.end());
  const auto found = habits_.find(key_);
  if (found != habits_.end() && found->second.compiled) return evaluate(*found->second.compiled);
  work_ = 0;
  const std::size_t terms = blanket(ids).size();
  std::size_t size = found != habits_.end() ? found->second.size : kTermWork * terms;
  const bool scored = score_all(size);
  const Total total = add_up(blanket_);
  if (scored) work_ += terms / kTermWork;
  if (!scored) size = work_;
  if (size < kLarge) return total;
  if (found == habits_.end() && habits_.size() == kMostHabits) {
    std::erase_if(habits_, [](const auto& entry) { return !entry.second.compiled; });
    if (2 * habits_.size() > kMostHabits) habits_.clear();
  }
  Habit& habit = habits_[key_];
  habit.size = std::max(habit.size, size);
  if ((habit.work += work_) >= std::max(kWorthCompiling, kCompilingWork * habit.size))
    habit.compiled = compile_totals(*net_, blanket_);
  return total;
}

Total Run::total() {
  if (!whole_) {
    Indices terms = flat::positions(0, net_->terms().size());
    std::erase_if(terms, [this](std::uint32_t term) { return net_->terms()[term].site >= end_; });
    whole_ = compile_totals(*net_, std::move(terms));
  }
  if (std::exchange(totalled_, version_) != version_) total_ = evaluate(*whole_);
  return total_;
}

}  // namespace worldfork::moves
