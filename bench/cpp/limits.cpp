// What the library's vector primitives cost, and what the processor allows, under the instruction
// set that WORLDFORK_ISA leaves. Prints one JSON line, of nanoseconds for each double.
//
// A primitive's bound comes from the instructions that it executes, counted by single-stepping it:
// the longest of the times that its multiplications, its divisions and all its arithmetic would
// take at the rates measured for independent instructions.
#include <ucontext.h>
#include <x86intrin.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <ctime>
#include <functional>
#include <iostream>
#include <memory>
#include <vector>

#include "graph/lanes/kernels.hpp"

namespace wf = worldfork;

namespace {

/// Elements in a call of a primitive: enough to hide the call, and inside the first cache.
constexpr std::size_t kTile = 1024;

/// Doubles on a cache line's boundary.
class Doubles {
 public:
  explicit Doubles(std::size_t count) : storage_(count + 8) {
    for (std::size_t i = 0; i < storage_.size(); ++i) {
      storage_[i] = 0.5 + static_cast<double>(i % kTile) / 256;
    }
  }
  double* data() {
    void* first = storage_.data();
    std::size_t space = 128;
    return static_cast<double*>(std::align(64, 64, first, space));
  }

 private:
  std::vector<double> storage_;
};

double cpu_nanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return 1e9 * static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec);
}

/// For each element, in the best of nine rounds of about four million.
double nanoseconds(std::size_t elements, const std::function<void()>& run) {
  const std::size_t calls = 4'000'000 / elements + 1;
  double times[9];
  for (double& time : times) {
    const double start = cpu_nanoseconds();
    for (std::size_t call = 0; call < calls; ++call) run();
    time = cpu_nanoseconds() - start;
  }
  return std::ranges::min(times) / static_cast<double>(calls * elements);
}

// The processor's peak rates.

enum class Work : std::uint8_t { MultiplyAdd, Simple, Divide, Read };
constexpr std::size_t kChains = 14;

/// One operation for each of `count` doubles, in independent chains; `Simple` is two on integers,
/// which every vector unit takes. Only `Read` reads all the doubles.
template <Work kWork, class Vector>
[[gnu::always_inline]] inline void work(double* data, std::size_t count) {
  constexpr std::size_t kWidth = sizeof(Vector) / sizeof(double);
  using Words = decltype(Vector{} < Vector{});
  auto* vectors = reinterpret_cast<Vector*>(data);
  const Vector a = Vector{} + data[0] * 1e-30, one = a + 1.0000001;
  Vector x[kChains];
  std::copy_n(vectors, kChains, x);
  for (std::size_t i = 0; i + kChains <= count / kWidth; i += kChains) {
#pragma GCC unroll 14
    for (std::size_t k = 0; k < kChains; ++k) {
      if constexpr (kWork == Work::Read) {
        x[k] += vectors[i + k];
      } else if constexpr (kWork == Work::Divide) {
        x[k] /= one;
      } else if constexpr (kWork == Work::Simple) {
        x[k] = Vector((Words(x[k]) + Words(a)) ^ Words(a));
      } else {
        x[k] = x[k] * one + a;
      }
    }
  }
  Vector sum{};
#pragma GCC unroll 14
  for (const Vector& chain : x) sum += chain;
  for (std::size_t i = 0; i < kWidth; ++i) data[i] = sum[i] > 0 ? 0.5 : 0.75;
}

template <Work kWork>
[[gnu::target("avx512f")]] void work512(double* data, std::size_t count) {
  work<kWork, __v8df>(data, count);
}
template <Work kWork>
[[gnu::target("avx2,fma")]] void work256(double* data, std::size_t count) {
  work<kWork, __v4df>(data, count);
}

std::size_t width() { return wf::active_isa() == wf::Isa::Avx512 ? 8 : 4; }

template <Work kWork>
double peak(std::size_t count = 100'000) {
  Doubles values(count);
  double* data = values.data();
  const auto run = width() == 8 ? work512<kWork> : work256<kWork>;
  return nanoseconds(count - count % (kChains * width()), [&] { run(data, count); });
}

// Counting instructions.

struct Counts {
  double arithmetic, multiplications, divisions;
} counts;

/// Counts the next instruction if it has a VEX or EVEX prefix and is not a move or a broadcast.
void count_next(int /*signal*/, siginfo_t* /*info*/, void* context) {
  const greg_t address = static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_RIP];
  const auto* code = __builtin_bit_cast(const unsigned char*, address);
  const int prefix = code[0] == 0xc5 ? 2 : code[0] == 0xc4 ? 3 : code[0] == 0x62 ? 4 : 0;
  if (prefix == 0) return;
  const int opcode = 0x100 * (prefix == 2 ? 1 : code[1] % 8) + code[prefix];
  const auto among = [opcode](std::initializer_list<int> opcodes) {
    return std::ranges::find(opcodes, opcode) != opcodes.end();
  };
  if (among({0x110, 0x111, 0x128, 0x129, 0x16f, 0x17f, 0x219, 0x259})) return;
  counts.arithmetic += 1;
  if (among({0x159, 0x1f4, 0x240}) || (opcode >= 0x296 && opcode <= 0x2bf)) {
    counts.multiplications += 1;
  }
  if (among({0x15e, 0x151})) counts.divisions += 1;
}

[[gnu::noinline]] Counts instructions(const std::function<void()>& run) {
  constexpr unsigned long long kTrapFlag = 0x100;
  struct sigaction action = {};
  action.sa_sigaction = count_next;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGTRAP, &action, nullptr);
  counts = {};
  __writeeflags(__readeflags() | kTrapFlag);
  run();
  __writeeflags(__readeflags() & ~kTrapFlag);
  return counts;
}

// The library's primitives, as a filter calls them.

std::function<void()> call(wf::lanes::Kernel kernel, double* to, const double* from,
                           std::size_t count) {
  wf::lanes::Sweep sweep{};
  sweep.result = to;
  sweep.rows = sweep.lane_count = 1;
  sweep.lanes = count;
  sweep.operands[0].data = from;
  return [kernel, sweep]() mutable {
    ++sweep.key;
    kernel(sweep);
  };
}

wf::lanes::Kernel kernel_of(wf::Op op) {
  const auto index = static_cast<std::size_t>(op),
             noise = static_cast<std::size_t>(wf::Op::Uniform);
  return index >= noise ? wf::lane_noise_kernels().draw[index - noise]
                        : wf::lane_elementwise_kernels().plain[index];
}

}  // namespace

int main(int count, char** sizes) try {
  if (wf::active_isa() == wf::Isa::Baseline) throw std::runtime_error("this needs AVX2");
  const double multiply_add = peak<Work::MultiplyAdd>(), simple = peak<Work::Simple>() / 2;
  const double divide = peak<Work::Divide>();
  std::cout << R"({"multiply_add": )" << multiply_add << R"(, "simple": )" << simple
            << R"(, "divide": )" << divide;

  for (const auto& [name, op] : {std::pair{"uniform", wf::Op::Uniform},
                                 {"normal", wf::Op::Normal},
                                 {"exp", wf::Op::Exp},
                                 {"log", wf::Op::Log}}) {
    Doubles from(kTile), to(kTile);
    const auto run = call(kernel_of(op), to.data(), from.data(), kTile);
    const double time = nanoseconds(kTile, run),
                 vectors = 1.0 * kTile / static_cast<double>(width());
    const auto [all, products, quotients] = instructions(run);
    const double bound = std::max({all * simple, products * multiply_add, quotients * divide});
    std::cout << R"(, ")" << name << R"(": {"time": )" << time << R"(, "instructions": )"
              << all / vectors << R"(, "bound": )" << bound / vectors << "}";
  }

  const auto copy = wf::lane_elementwise_kernels().fused[static_cast<int>(wf::lanes::Fused::Copy)];
  for (int i = 1; i < count; ++i) {
    const std::size_t size = wf::lanes::padded(std::stoul(sizes[i]));
    Doubles source(size), target(size);
    double *from = source.data(), *to = target.data();
    std::cout << R"(, ")" << sizes[i] << R"(": {"copy": )"
              << nanoseconds(size, call(copy, to, from, size)) << R"(, "memcpy": )"
              << nanoseconds(size, [&] { std::memcpy(to, from, size * sizeof(double)); })
              << R"(, "read": )" << peak<Work::Read>(size) << "}";
  }
  std::cout << "}\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 2;
}
