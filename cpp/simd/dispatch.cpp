#include "simd/dispatch.hpp"

#include <algorithm>
#include <cstdlib>

#include "worldfork/core/error.hpp"

namespace worldfork {
namespace {

Isa widest_isa() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2")) {
    return Isa::Baseline;
  }
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512vl");
  return avx512 ? Isa::Avx512 : Isa::Avx2;
#else
  return Isa::Baseline;
#endif
}

Isa choose_isa() {
  const char* cap = std::getenv("WORLDFORK_ISA");
  if (cap == nullptr) return widest_isa();
  for (const Isa isa : {Isa::Baseline, Isa::Avx2, Isa::Avx512}) {
    if (isa_name(isa) == cap) return std::min(isa, widest_isa());
  }
  fail(Cause::Option, "WORLDFORK_ISA must be baseline, avx2 or avx512, not '", cap, "'");
}

}  // namespace

Isa active_isa() {
  static const Isa isa = choose_isa();
  return isa;
}

std::string_view isa_name(Isa isa) {
  if (isa == Isa::Avx512) return "avx512";
  return isa == Isa::Avx2 ? "avx2" : "baseline";
}

}  // namespace worldfork
