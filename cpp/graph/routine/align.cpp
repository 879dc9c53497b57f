// A matrix that multiplies many vectors, as in the steps of a loop, is copied once into the form
// that its kernel reads fastest: rows of whole blocks, to be weighted and added up.
#include <map>
#include <tuple>

#include "graph/flat.hpp"
#include "graph/routine/compiler.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork::routine {
namespace {

constexpr std::size_t kManyProducts = 8;
/// Shorter rows would be mostly padding.
constexpr std::size_t kShortestRow = 2 * kBlock;

/// The matrix with `inner` rows of `size` entries, each padded with copies of its last.
Expr padded(const Expr& matrix, bool transpose, std::size_t inner, std::size_t size) {
  const std::size_t width = (size + kBlock - 1) / kBlock * kBlock;
  flat::Indices index(inner * width);
  for (std::size_t i = 0; i < index.size(); ++i) {
    const std::size_t row = i / width, column = std::min(i % width, size - 1);
    index[i] = transpose ? column * inner + row : row * size + column;
  }
  return flat::take(matrix, index)
      .reshaped({static_cast<std::int64_t>(inner), static_cast<std::int64_t>(width)});
}

}  // namespace

void align_matrices(std::shared_ptr<Tape>& tape, std::span<NodeId> roots) {
  // By the matrix, its side, and the length of the vectors.
  std::map<std::tuple<NodeId, std::size_t, std::size_t>, std::vector<NodeId>> products;
  for (NodeId id = 0; id < tape->size(); ++id) {
    const Node& node = (*tape)[id];
    if (node.op != Op::MatMul || node.size < kShortestRow || node.dims[1] < 2) continue;
    const std::size_t side = node.dims[0] == 1 ? 1 : 0, inner = node.dims[1];
    const NodeId matrix = tape->operands(id)[side], vector = tape->operands(id)[1 - side];
    if ((*tape)[vector].size == inner && (*tape)[matrix].op != Op::Constant)
      products[{matrix, side, inner}].push_back(id);
  }
  std::erase_if(products, [](const auto& entry) { return entry.second.size() < kManyProducts; });
  if (products.empty()) return;

  flat::Copier copy(tape);
  copy.input(flat::value_of(tape, tape->inputs()[0]));
  for (const auto& [kind, nodes] : products) {
    const auto [matrix, side, inner] = kind;
    const std::size_t size = (*tape)[nodes[0]].size;
    const Expr rows = padded(flat::value_of(tape, matrix), side == 0, inner, size);
    const Expr wanted = flat::from_indices(flat::positions(0, size));
    for (const NodeId id : nodes)
      copy.replace(id, gather(matmul(flat::operands_of(tape, id)[1 - side], rows), wanted));
  }
  for (NodeId& root : roots) root = copy(flat::value_of(tape, root)).node_on(*copy.tape());
  tape = copy.tape();
}

}  // namespace worldfork::routine
