// Threaded code (Bell 1973) over a block of batches. Each link is a function that takes the running
// value in its vector arguments and ends by jumping to the next, so the value stays in registers.
#include <utility>

#include "graph/lanes/fused.hpp"
#include "graph/lanes/kernels.hpp"

namespace worldfork::WORLDFORK_ISA {
namespace {

using lanes::Link;
using Register = Batch::register_type;
template <std::size_t>
using RegisterFor = Register;

#define WORLDFORK_FUNCTOR(Name, function, arity)     \
  struct Name {                                      \
    static constexpr std::size_t kArity = arity;     \
    template <class... Batches>                      \
    WORLDFORK_INLINE static Batch of(Batches... x) { \
      return function(x...);                         \
    }                                                \
  };
WORLDFORK_LIGHT_OPS(WORLDFORK_FUNCTOR)
WORLDFORK_FUSED_OPS(WORLDFORK_FUNCTOR)

/// The links for blocks of one batch for each `B`.
template <std::size_t... B>
struct Block {
  using Step = void (*)(const Link*, const double* const* at, std::size_t width, std::size_t row,
                        std::size_t lane, RegisterFor<B>...);
  struct Steps {
    Step steps[Link::kCodes];
  };
  static const Steps kSteps;

  template <bool kShared>
  WORLDFORK_INLINE static const double* find(const lanes::Term& term, const double* const* at,
                                             std::size_t width, std::size_t row, std::size_t lane) {
    const std::size_t own = term.first_row + (row & term.row_mask);
    return at[term.place] + (kShared ? own : own * width + lane);
  }

  template <class Function, std::size_t kHeld, bool kFirstShared, bool kSecondShared>
  WORLDFORK_KERNEL static void apply(const Link* link, const double* const* at, std::size_t width,
                                     std::size_t row, std::size_t lane, RegisterFor<B>... held) {
    const double* first = find<kFirstShared>(link->terms[0], at, width, row, lane);
    const double* second = find<kSecondShared>(link->terms[1], at, width, row, lane);
    const auto result = [&](Batch x, std::size_t batch) -> Register {
      if constexpr (Function::kArity == 1) {
        return Function::of(x);
      } else {
        const Batch a = kFirstShared ? Batch(*first) : load(first + batch * kWidth);
        if constexpr (Function::kArity == 2) {
          return kHeld == 0 ? Function::of(x, a) : Function::of(a, x);
        } else {
          const Batch b = kSecondShared ? Batch(*second) : load(second + batch * kWidth);
          return kHeld == 0   ? Function::of(x, a, b)
                 : kHeld == 1 ? Function::of(a, x, b)
                              : Function::of(a, b, x);
        }
      }
    };
    ((held = result(held, B)), ...);
    kSteps.steps[link[1].code](link + 1, at, width, row, lane, held...);
  }

  template <bool kShared>
  WORLDFORK_KERNEL static void take(const Link* link, const double* const* at, std::size_t width,
                                    std::size_t row, std::size_t lane, RegisterFor<B>... held) {
    const double* from = find<kShared>(link->terms[0], at, width, row, lane);
    ((held = kShared ? Batch(*from) : load(from + B * kWidth)), ...);
    kSteps.steps[link[1].code](link + 1, at, width, row, lane, held...);
  }

  template <bool kLast>
  WORLDFORK_KERNEL static void put(const Link* link, const double* const* at, std::size_t width,
                                   std::size_t row, std::size_t lane, RegisterFor<B>... held) {
    auto* to = const_cast<double*>(find<false>(link->terms[0], at, width, row, lane));
    (store(to + B * kWidth, held), ...);
    if (!kLast) kSteps.steps[link[1].code](link + 1, at, width, row, lane, held...);
  }

  template <class Function, std::size_t kHeld = 0>
  static constexpr void list(Steps& table, lanes::Light light) {
    Step* steps = table.steps + Link::code_of(light, kHeld);
    steps[0] = apply<Function, kHeld, false, false>;
    if constexpr (Function::kArity > 1) steps[1] = apply<Function, kHeld, true, false>;
    if constexpr (Function::kArity > 2) {
      steps[2] = apply<Function, kHeld, false, true>;
      steps[3] = apply<Function, kHeld, true, true>;
    }
    if constexpr (kHeld + 1 < Function::kArity) list<Function, kHeld + 1>(table, light);
  }

  static constexpr Steps list_all() {
    Steps table{{take<false>, take<true>, put<false>, put<true>}};
#define WORLDFORK_LIST(Name, function, arity) list<Name>(table, lanes::Light::Name);
    WORLDFORK_LIGHT_OPS(WORLDFORK_LIST)
    WORLDFORK_FUSED_OPS(WORLDFORK_LIST)
    return table;
  }

  /// Runs as many blocks as there is room for from `lane` on, and moves it past them. A chain
  /// begins by taking a value.
  WORLDFORK_INLINE static void run(const Link* links, const double* const* at, std::size_t width,
                                   std::size_t row, std::size_t& lane, std::size_t end) {
    for (; lane + sizeof...(B) * kWidth <= end; lane += sizeof...(B) * kWidth) {
      if (links->code == Link::kTake) {
        take<false>(links, at, width, row, lane, RegisterFor<B>{}...);
      } else {
        take<true>(links, at, width, row, lane, RegisterFor<B>{}...);
      }
    }
  }
};

template <std::size_t... B>
constinit const typename Block<B...>::Steps Block<B...>::kSteps = list_all();

template <std::size_t... B>
Block<B...> block_of(std::index_sequence<B...>);
template <std::size_t kBatches>
using BlockOf = decltype(block_of(std::make_index_sequence<kBatches>()));

WORLDFORK_KERNEL void run(const Link* links, const double* const* at, std::size_t width,
                          std::size_t rows, std::size_t lanes) {
  for (std::size_t row = 0; row < rows; ++row) {
    std::size_t lane = 0;
    BlockOf<8>::run(links, at, width, row, lane, lanes);
    BlockOf<4>::run(links, at, width, row, lane, lanes);
    BlockOf<lanes::kGroup / kWidth>::run(links, at, width, row, lane, lanes);
  }
}

}  // namespace

const lanes::ChainKernels& lane_chain_kernels() {
  static constexpr lanes::ChainKernels kKernels{run};
  return kKernels;
}

}  // namespace worldfork::WORLDFORK_ISA
