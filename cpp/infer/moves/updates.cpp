// Metropolis-Hastings (Hastings 1970), Gibbs (Geman and Geman 1984) and slice updates (Neal 2003:
// stepping out, then shrinking). The target of each unit is its full conditional.
#include "infer/moves/updates.hpp"

namespace worldfork::markov {
namespace {

constexpr int kMostStepsOut = 64;
constexpr int kMostShrinks = 2000;

double wanted_acceptance(const Patch& patch, Chance& chance) {
  constexpr double kBestInOneDimension = 0.44;
  return kBestInOneDimension * (patch.lone != nullptr ? patch.lone->best_acceptance(chance) : 1);
}

}  // namespace

void Updates::metropolis(Patch& patch, Chance& chance) {
  patch.group->score(patch.proposed, chance, patch.scores);
  std::size_t accepted = 0;
  for (std::size_t unit = 0; unit < patch.size; ++unit) {
    const double score = patch.scores[unit];
    double& log_ratio = corrections_[unit];
    mover_.counts.invalid += !(score < kInfinity) && log_ratio > -kInfinity ? 1 : 0;
    log_ratio = score < kInfinity ? log_ratio + score - patch.current_scores[unit] : -kInfinity;
    const bool accept = chance.accepts(log_ratio);
    const double* from = (accept ? patch.proposed : patch.current).data();
    double* to = (accept ? patch.current : patch.proposed).data();
    for (std::size_t i = unit * patch.width; i < (unit + 1) * patch.width; ++i) to[i] = from[i];
    if (accept) patch.current_scores[unit] = score;
    accepted += accept ? 1 : 0;
  }
  mover_.counts.proposed += patch.size;
  mover_.counts.accepted += accepted;
  if (accepted > 0) patch.group->set(patch.current);
}

void Updates::from_prior(Patch& patch, Chance& chance) {
  if (!patch.proper) {
    std::size_t unit = 0;
    while (mover_.walker().latent(patch.group->units()[unit].latent).proper) ++unit;
    fail(Cause::Unsupported, patch.describe(mover_.walker(), unit),
         ": its prior cannot be drawn from, so it cannot be a proposal; use random_walk or slice");
  }
  Group& group = *patch.group;
  chance.scripted() ? draw_scripted(patch, chance) : group.draw_prior(chance.key(), patch.proposed);
  corrections_.resize(patch.size);
  group.log_prior(patch.current, corrections_);
  group.log_prior(patch.proposed, patch.scores);
  for (std::size_t unit = 0; unit < patch.size; ++unit) corrections_[unit] -= patch.scores[unit];
  group.score_current(patch.current, chance, patch.current_scores);
  metropolis(patch, chance);
}

void Updates::draw_scripted(Patch& patch, Chance& chance) {
  const double size = support_size(patch);
  if (size == kInfinity)
    fail(Cause::Unsupported, "a script cannot draw ", patch.describe(mover_.walker()));
  patch.proposed = patch.current;
  weights_.resize(static_cast<std::size_t>(size));
  for (std::size_t unit = 0; unit < patch.size; ++unit) {
    for (std::size_t k = 0; k < weights_.size(); ++k) {
      patch.proposed[unit] = patch.low[unit] + static_cast<double>(k);
      patch.group->log_prior(patch.proposed, patch.scores);
      weights_[k] = std::exp(patch.scores[unit]);
    }
    patch.proposed[unit] = patch.low[unit] + static_cast<double>(chance.pick(weights_));
  }
}

// A site that is first seen late starts with the latest size of its family.
void Updates::find_steps(Patch& patch, std::size_t each) {
  if (!patch.steps.empty()) return;
  for (const Group::Unit unit : patch.group->units()) {
    const Latent& latent = mover_.walker().latent(unit.latent);
    if (unit.latent >= steps_.size()) steps_.resize(unit.latent + 1);
    auto& [own, family, size] = steps_[unit.latent];
    if (own == nullptr) {
      own = &mover_.tuned(Address(name_).append(Part("step")).append(latent.address));
      family = &mover_.tuned(Address(name_).append(Part("family")).append(latent.address.family()));
    }
    if (family->empty()) family->push_back(1);
    size = latent.batch.size() * each * StepSize::kNumbers;
    while (own->size() < size) StepSize::append(*own, family->front());
    if (mover_.warming() && (*own)[1] > 0) family->front() = own->front();
    patch.steps.push_back(own->data() + unit.event * each * StepSize::kNumbers);
  }
}

void Updates::walk(Patch& patch, Chance& chance, std::optional<double> scale) {
  chart_.open(patch, scale.has_value());
  if (!scale) find_steps(patch, chart_.dimension());
  corrections_.resize(patch.size);
  for (std::size_t j = 0; j < chart_.dimension(); ++j) {
    // A lone event's scores are relative to its value. A group's hold while only its units move.
    if (j == 0 || patch.lone != nullptr)
      patch.group->score_current(patch.current, chance, patch.current_scores);
    for (std::size_t unit = 0; unit < patch.size; ++unit) {
      const Chart::Point from = chart_.locate(unit, j);
      const double step = (scale ? *scale : step_of(patch, unit, j).size()) * chance.rng().normal();
      corrections_[unit] = chart_.place(unit, j, from.theta + step) - from.log_jacobian;
      if (corrections_[unit] > -kInfinity) continue;  // else it was rounded onto a bound
      std::ranges::copy(patch.of(patch.current, unit), patch.of(patch.proposed, unit).begin());
    }
    metropolis(patch, chance);
    if (scale || !mover_.warming()) continue;
    for (std::size_t unit = 0; unit < patch.size; ++unit) {
      step_of(patch, unit, j)
          .tune(acceptance(corrections_[unit]) - wanted_acceptance(patch, chance));
    }
  }
}

void Updates::hop(Patch& patch, Chance& chance) {
  find_steps(patch, 1);
  patch.proposed = patch.current;
  for (std::size_t unit = 0; unit < patch.size; ++unit) {
    const auto reach =
        static_cast<std::size_t>(std::clamp(std::round(step_of(patch, unit, 0).size()), 1.0, 1e15));
    const auto choice = static_cast<std::int64_t>(chance.index(2 * reach));
    const auto step = static_cast<double>(choice % 2 == 0 ? choice / 2 + 1 : -(choice / 2) - 1);
    const std::span<double> value = patch.of(patch.proposed, unit);
    value[patch.width == 1 ? 0 : chance.index(patch.width)] += step;
    if (patch.kind == Support::Kind::Counts) value[chance.index(patch.width)] -= step;
  }
  corrections_.assign(patch.size, 0);
  patch.group->score_current(patch.current, chance, patch.current_scores);
  metropolis(patch, chance);
  for (std::size_t unit = 0; unit < patch.size && mover_.warming(); ++unit) {
    const StepSize step = step_of(patch, unit, 0);
    const double error = acceptance(corrections_[unit]) - wanted_acceptance(patch, chance);
    if (error > 0 || step.size() > 1) step.tune(error);
  }
}

double Updates::support_size(Patch& patch) {
  if (patch.kind != Support::Kind::Integer || patch.width != 1) return kInfinity;
  patch.group->bounds(patch.low, patch.high);
  double widest = 0;
  for (std::size_t unit = 0; unit < patch.size; ++unit)
    widest = std::max(widest, patch.high[unit] - patch.low[unit]);
  return widest + 1;
}

void Updates::enumerate(Patch& patch, Chance& chance, std::size_t values) {
  const std::size_t size = patch.size;
  table_.resize(values * size);
  for (std::size_t k = 0; k < values; ++k) {
    for (std::size_t unit = 0; unit < size; ++unit)
      patch.proposed[unit] = patch.low[unit] + static_cast<double>(k);
    patch.group->score(patch.proposed, chance, std::span(table_).subspan(k * size, size));
    mover_.poll(20 * size);
  }
  weights_.resize(values);
  for (std::size_t unit = 0; unit < size; ++unit) {
    double best = -kInfinity;
    for (std::size_t k = 0; k < values; ++k) {
      double score = table_[k * size + unit];
      if (!(score < kInfinity)) [[unlikely]] {
        mover_.counts.invalid +=
            patch.low[unit] + static_cast<double>(k) <= patch.high[unit] ? 1 : 0;
        score = -kInfinity;
      }
      weights_[k] = score;
      best = std::max(best, score);
    }
    for (double& weight : weights_) weight = std::exp(weight - best);
    patch.proposed[unit] = patch.low[unit] + static_cast<double>(chance.pick(weights_));
  }
  patch.group->set(patch.proposed);
  mover_.counts.proposed += size;
  mover_.counts.accepted += size;
}

void Updates::from_conditional(Patch& patch, Chance& chance) {
  patch.group->draw_conditional(chance.key(), patch.proposed);
  patch.group->set(patch.proposed);
  mover_.counts.proposed += patch.size;
  mover_.counts.accepted += patch.size;
}

void Updates::slice(Patch& patch, Chance& chance, std::optional<double> width) {
  chart_.open(patch, false);
  if (!width) find_steps(patch, chart_.dimension());
  for (std::size_t j = 0; j < chart_.dimension(); ++j) slice_along(patch, chance, j, width);
}

// Each unit goes through its phases at its own pace, and one score serves them all.
void Updates::slice_along(Patch& patch, Chance& chance, std::size_t coordinate,
                          std::optional<double> width) {
  Rng& rng = chance.rng();
  const auto width_of = [&](std::size_t unit) {
    return width ? *width : step_of(patch, unit, coordinate).size();
  };
  patch.group->score_current(patch.current, chance, patch.current_scores);
  intervals_.resize(patch.size);
  for (std::size_t unit = 0; unit < patch.size; ++unit) {
    const Chart::Point from = chart_.locate(unit, coordinate);
    const double left = from.theta - width_of(unit) * rng.uniform();
    const auto left_steps = static_cast<int>(chance.index(kMostStepsOut));
    intervals_[unit] = {
        .theta = from.theta,
        .level = patch.current_scores[unit] + from.log_jacobian + std::log(rng.uniform()),
        .left = left,
        .right = left + width_of(unit),
        .left_steps = left_steps,
        .right_steps = kMostStepsOut - 1 - left_steps};
  }

  for (std::size_t open = patch.size; open > 0;) {
    for (std::size_t unit = 0; unit < patch.size; ++unit) {
      Interval& at = intervals_[unit];
      if (at.phase == Interval::Left && at.left_steps == 0) at.phase = Interval::Right;
      if (at.phase == Interval::Right && at.right_steps == 0) at.phase = Interval::Shrink;
      if (at.phase == Interval::Done) continue;
      at.trial = at.phase == Interval::Left    ? at.left
                 : at.phase == Interval::Right ? at.right
                                               : std::lerp(at.left, at.right, rng.uniform());
      at.log_jacobian = chart_.place(unit, coordinate, at.trial);
    }
    patch.group->score(patch.proposed, chance, patch.scores);
    mover_.poll(100 * patch.size);
    for (std::size_t unit = 0; unit < patch.size; ++unit) {
      Interval& at = intervals_[unit];
      if (at.phase == Interval::Done) continue;
      const double score = patch.scores[unit];
      const bool inside = score < kInfinity && score + at.log_jacobian > at.level;
      mover_.counts.invalid += !(score < kInfinity) && at.log_jacobian > -kInfinity ? 1 : 0;
      if (at.phase != Interval::Shrink) {
        const bool left = at.phase == Interval::Left;
        int& steps = left ? at.left_steps : at.right_steps;
        steps = inside ? steps - 1 : 0;
        if (inside) (left ? at.left : at.right) += left ? -width_of(unit) : width_of(unit);
        at.balance += inside ? 1 : 0;
      } else if (inside || --at.balance < -kMostShrinks) {
        if (!inside)
          std::ranges::copy(patch.of(patch.current, unit), patch.of(patch.proposed, unit).begin());
        at.phase = Interval::Done;
        --open;
      } else {
        (at.trial < at.theta ? at.left : at.right) = at.trial;
      }
    }
  }

  patch.current = patch.proposed;
  patch.group->set(patch.current);
  mover_.counts.proposed += patch.size;
  mover_.counts.accepted += patch.size;
  // A good width steps out about as often as it shrinks.
  for (std::size_t unit = 0; unit < patch.size && !width && mover_.warming(); ++unit) {
    step_of(patch, unit, coordinate).tune(std::clamp(intervals_[unit].balance, -3, 3) / 3.0);
  }
}

}  // namespace worldfork::markov
