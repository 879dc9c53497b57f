// Scalar sites that no rule covers, decided without a `Site`. Each ends as it would in
// `decide_site`, with the same value, weight and line of the record. Whatever is unusual is left to
// that: a first visit, a gap, a zero weight or an error.
#include "trace/worlds/engine.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/dist/family.hpp"

namespace worldfork::worlds {
namespace {

struct Scored {
  double value;
  DType dtype;
  double figure;
};

bool is_scalar(const Law& law) {
  const Family& family = *law.family();
  return family.concurrent() && law.parts().empty() && law.is_concrete() &&
         family.batch_shape(law).rank() == 0 && family.event_shape(law).rank() == 0;
}

std::optional<Scored> score(const PlainSite& site, Key key) try {
  if (site.law == nullptr) return Scored{site.value, site.dtype, site.value};
  const Law& law = *site.law;
  const Family& family = *law.family();
  if (!is_scalar(law) || family.valid(law).item() == 0) return {};
  double value = site.value;
  const DType dtype = family.dtype(law);
  if (site.kind == SiteKind::Sample) {
    if (!family.is_proper(law) || family.guide(law)) return {};
    Rng rng(key);
    value = family.draw(law, Noise(rng)).item();
  } else if (std::isnan(value) || (dtype != DType::Real && value != floor(value))) {
    return {};
  }
  return Scored{value, dtype, family.log_prob(law, value).item()};
} catch (const Error&) {
  return {};
}

}  // namespace

bool Engine::offer(const PlainSite& site) {
  if (cursor_->tally.events >= stop_) return false;
  auto* place = static_cast<Place*>(cursor_->last->next);
  if (place->ticket != ticket(site.fingerprint, site.kind)) place = places_.find(site.fingerprint);
  if (place == nullptr || place->kind != site.kind) return false;
  if (directs_scores_ ? place->gaps > 0 || is_ruled(*place) : !has_ticket(*place, site.fingerprint))
    return false;
  const bool weighs = is_scored(site.kind);
  if ((weighs && place->watched) || run_->world.reached.contains(*cursor_, place->number))
    return false;
  const std::optional<Scored> scored = score(site, next_site_key());
  if (!scored || !std::isfinite(scored->figure)) return false;

  guarded([&] {
    monitor_.poll(kInterpretedWork);
    const Tally before = cursor_->tally;
    place->position = static_cast<std::uint32_t>(before.events);
    pass(*place);
    run_->world.mark(before, Mark::Decided{place, scored->figure, scored->value, nullptr});
    if (weighs) {
      log_weight_ += (mode_.policy != nullptr ? mode_.policy->temperature : 1) * scored->figure;
      terms_.log_likelihood += scored->figure;
    }
    if (directs_scores_) {
      mode_.director->scored(*place, scored->figure, site.barrier);
      if (site.barrier && mode_.director->pauses()) must_suspend_ = true;
    }
    if (place->watched) {
      check_collector(*place);
      note(scored->value, scored->dtype);
    }
    answer_ = Array(scored->value, scored->dtype);
    leave(site.barrier);
  });
  return true;
}

}  // namespace worldfork::worlds
