// Choosing among the builds of a *.simd.cpp file.
//
// Such a file defines `const Table& worldfork::WORLDFORK_ISA::name()`, a table of function
// pointers, and gives everything else internal linkage. It must not use Eigen, containers or other
// inline code that might be left out of line, since the linker would merge that across builds.
#pragma once

#include <string_view>

namespace worldfork {

enum class Isa { Baseline, Avx2, Avx512 };

/// The widest instruction set that this processor has, capped by the variable WORLDFORK_ISA.
Isa active_isa();
std::string_view isa_name(Isa isa);

}  // namespace worldfork

// In namespace worldfork, declares each build's `name()` and defines `name(isa = active_isa())`.
#define WORLDFORK_DECLARE_BUILD(isa, Table, name) \
  namespace isa {                                 \
  const Table& name();                            \
  }
#ifdef __x86_64__
#define WORLDFORK_DISPATCH(Table, name)                        \
  WORLDFORK_DECLARE_BUILD(baseline, Table, name)               \
  WORLDFORK_DECLARE_BUILD(avx2, Table, name)                   \
  WORLDFORK_DECLARE_BUILD(avx512, Table, name)                 \
  inline const Table& name(Isa isa = active_isa()) {           \
    if (isa == Isa::Avx512) return avx512::name();             \
    return isa == Isa::Avx2 ? avx2::name() : baseline::name(); \
  }
#else
#define WORLDFORK_DISPATCH(Table, name)          \
  WORLDFORK_DECLARE_BUILD(baseline, Table, name) \
  inline const Table& name(Isa = active_isa()) { return baseline::name(); }
#endif
