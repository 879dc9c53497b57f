#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "worldfork/core/monitor.hpp"
#include "worldfork/graph/recorder.hpp"

namespace worldfork {

/// A scan's last carry, and its outputs.
struct Scanned {
  std::vector<Expr> carry;
  std::vector<Expr> outs;
};

/// One step of a scan, on symbolic values. `step` is to stand in addresses for the step's number.
using ScanBody =
    std::function<Scanned(std::int64_t step, std::span<const Expr> carry, std::span<const Expr> x)>;

/// Records `body` once, and copies its operations and sites for each row of `xs`. It is recorded
/// again after a step that changes the shape or the type of the carry. The outs are stacked.
Scanned record_scan(Recorder& recorder, const ScanBody& body, std::vector<Expr> carry,
                    std::span<const Expr> xs, Monitor& monitor);

}  // namespace worldfork
