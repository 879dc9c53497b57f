#include "worldfork/infer/smc.hpp"

#include "infer/particle/smoothing.hpp"
#include "infer/sweep.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork {
namespace {

Posterior run(std::string method, const Model& model, const SmcOptions& options,
              bool stops_at_barriers) {
  ThreadedMonitor monitor(options);
  Sweep sweep(model, options, Key::from_seed(options.seed), monitor);
  if (!stops_at_barriers) sweep.skip_barriers();
  while (sweep.advance()) sweep.resample_if_degenerate();
  return sweep.finish(std::move(method));
}

}  // namespace

Posterior smc(const Model& model, const SmcOptions& options) {
  if (options.smooth > 0) return particle::smooth(model, options);
  return run("smc", model, options, true);
}

Posterior importance(const Model& model, const SmcOptions& options) {
  const SmcOptions defaults;
  if (options.resample_threshold != defaults.resample_threshold ||
      options.resampling != defaults.resampling) {
    fail(Cause::Option, "importance sampling never resamples: use smc for the resampling options");
  }
  if (options.smooth > 0) fail(Cause::Option, "importance sampling does not smooth: use smc");
  if (has_moves(options)) fail(Cause::Option, "importance sampling moves no particle: use smc");
  SmcOptions never = options;
  never.resample_threshold = 0;
  return run("importance", model, never, false);
}

}  // namespace worldfork
