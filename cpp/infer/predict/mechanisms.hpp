// A site as a function of its noise. Every built-in mechanism takes standard normal noise z, so a
// replaced law can use that of the old one: the value is the quantile of Φ(z), or for a
// multivariate normal loc + L z.
#pragma once

#include "worldfork/infer/counterfactual.hpp"

namespace worldfork::prediction {

/// Keeps an observation's datum, and draws its missing events.
std::shared_ptr<const Decider> completer();
/// Takes the given value, and reports noise for it. With no `own` mechanism, that is a stack of z
/// (NaN for a law with no quantile), each entry's event's log density, and the value.
std::shared_ptr<const Decider> abductor(const Mechanism* own);
/// Given that report, takes the value that the site now has. Without noise it keeps the old value
/// where its density is unchanged, and otherwise draws. With `unchanged`, the model is the factual
/// one, and a built-in law is trusted to give back a value whose density is as it was.
std::shared_ptr<const Decider> transporter(const Mechanism* own, const Intervention* change,
                                           bool unchanged);

}  // namespace worldfork::prediction
