#include "worldfork/trace/guard.hpp"

#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork {
namespace {

const Address& guard_prefix() {
  static const Address prefix("<index into an axis of size>");
  return prefix;
}

}  // namespace

Site guard_site(const Expr& index, std::int64_t extent, Location location) {
  return factor_site(Address(guard_prefix()).append(Part(extent)), location,
                     where(all(index >= -extent && index < extent), 0.0, kNaN));
}

Site loop_guard_site(const Expr& fault, Location location) {
  return factor_site(guard_prefix(), location, fault);
}

bool is_guard(const Site& site) {
  return site.kind == SiteKind::Factor && site.address.starts_with(guard_prefix());
}

bool is_loop_guard(const Site& site) { return site.address == guard_prefix(); }

void fail_guard(const Site& site) {
  const Location& at = site.location;
  const std::string place = at.file != nullptr ? text(" at ", at.file, ':', at.line) : "";
  if (is_loop_guard(site)) {
    fail(Cause::Numerical, "the loop", place,
         " has an index out of bounds, an invalid operation or an integer above 2**53, or has not "
         "ended ",
         "after ", kMostTurns, " turns");
  }
  const std::int64_t extent = site.address.parts()[1].number();
  if (extent == 0) {  // no index is in range, so this stands for any line that must not be reached
    fail(Cause::Model, "the model raises an error", place,
         " in some runs; the worlds engine shows it");
  }
  if (static_cast<double>(extent) == 0x1p53) {
    fail(Cause::Numerical, "an integer", place,
         " has passed 2**53, so the graph has lost the last ",
         "digits that a remainder or `==` needs; use engine=\"worlds\"");
  }
  fail(Cause::Numerical, "a latent index", place, " is out of bounds for an axis with size ",
       extent);
}

}  // namespace worldfork
