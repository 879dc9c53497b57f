// The models of kinds_models.py in C++, with its names for their data and constants.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>

#include "worldfork/dist/dist.hpp"
#include "worldfork/expr/layout.hpp"
#include "worldfork/graph/compile.hpp"
#include "worldfork/graph/odeint.hpp"

namespace kinds {

namespace wf = worldfork;
using wf::Expr, wf::LogNormal, wf::Normal, wf::Shape;

struct Data {
  std::map<std::string, Expr> arrays;
  bool learns = false;  ///< Whether a filter's scale is a latent.

  const Expr& operator[](const char* name) const { return arrays.at(name); }
  double number(const char* name) const { return arrays.at(name).item(); }
  std::int64_t length(const char* name) const { return arrays.at(name).shape()[0]; }
  std::int64_t levels(const char* name) const {
    return static_cast<std::int64_t>(max(arrays.at(name), 0).item()) + 1;
  }
};

template <class Context>
typename Context::Real scale_of(Context& c, const Data& d) {
  return d.learns ? c.sample("scale", LogNormal{0.0, 0.1}) : 1.0;
}

inline constexpr auto tracker = [](auto& c, const Data& d) {
  const Expr sd = scale_of(c, d) * d["RADAR_SD"];
  Expr x = d["x"];
  for (int t = 0; t < d.length("ys"); ++t) {
    x = c.sample({"x", t}, wf::MultivariateNormal{matmul(d["MOTION"], x), d["MOTION_COV"]});
    const Expr ground = hypot(x[0], x[1]);
    const Expr seen = wf::stack({hypot(ground, x[2]), atan2(x[1], x[0]), atan2(x[2], ground)});
    c.observe({"y", t}, Normal{seen, sd}, d["ys"][t]);
  }
};

inline constexpr auto seir = []<class Context>(Context& c, const Data& d) {
  const auto contact = scale_of(c, d) * d.number("CONTACT");
  const wf::Array& start = d["start"].array();
  typename Context::Real s = start[0], e = start[1], i = start[2];
  for (int t = 0; const double y : d["ys"].array().elements()) {
    const auto risk = 1 - wf::exp(-contact * i / (start[0] + start[1] + start[2]));
    const auto exposed = c.sample({"exposed", t}, wf::Binomial{s, risk});
    const auto ill = c.sample({"ill", t}, wf::Binomial{e, d.number("ONSET")});
    const auto recovered = c.sample({"recovered", t}, wf::Binomial{i, d.number("RECOVERY")});
    s -= exposed;
    e += exposed - ill;
    i += ill - recovered;
    const auto mean = d.number("REPORTED") * ill + 0.1;
    c.observe({"y", t++}, wf::NegativeBinomial{mean, d.number("DISPERSION")}, y);
  }
};

inline constexpr auto lorenz = [](auto& c, const Data& d) {
  const auto slope = [&](const Expr& x) {
    return (roll(x, -1) - roll(x, 2)) * roll(x, 1) - x + d["FORCING"];
  };
  const Expr drift = scale_of(c, d) * d["DRIFT_SD"];
  const double dt = d.number("DT");
  Expr x = d["x"];
  for (int t = 0; t < d.length("ys"); ++t) {
    const Expr k1 = slope(x), k2 = slope(x + dt / 2 * k1), k3 = slope(x + dt / 2 * k2);
    x = c.sample({"x", t}, Normal{x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + slope(x + dt * k3)), drift});
    c.observe({"y", t}, Normal{x[wf::arange(0, d.length("x"), 2)], d["SENSOR_SD"]}, d["ys"][t]);
  }
};

inline constexpr auto hmm = [](auto& c, const Data& d) {
  const auto scale = scale_of(c, d);
  Expr z = d["z"];
  for (int t = 0; const double y : d["ys"].array().elements()) {
    z = c.sample({"z", t}, wf::Categorical{d["TRANSITION"][z]});
    c.observe({"y", t++}, Normal{d["LEVELS"][z], 2 * scale}, y);
  }
};

inline constexpr auto tails = []<class Context>(Context& c, const Data& d) {
  const auto scale = scale_of(c, d);
  const double df = d.number("DF");
  typename Context::Real x = d.number("x");
  for (int t = 0; const double y : d["ys"].array().elements()) {
    x = c.sample({"x", t}, wf::StudentT{df, 0.9 * x, 0.2 * scale});
    c.observe({"y", t++}, wf::StudentT{df, 0.0, wf::exp(x / 2)}, y);
  }
};

inline std::int64_t expression(wf::Context& c, std::span<const double> rules, int depth) {
  const int rule = depth < 8 ? c.sample({}, wf::Categorical{rules}) : 2;
  if (rule == 2) return c.sample({}, wf::DiscreteUniform{0, 9});
  const std::int64_t left = expression(c, rules, depth + 1);
  const std::int64_t right = expression(c, rules, depth + 1);
  return rule == 0 ? left + right : std::min<std::int64_t>(left * right, 1000);
}

inline void grammar(wf::Context& c, const Data& d) {
  const double scale = scale_of(c, d);
  const std::int64_t value = expression(c, d["RULES"].array().elements(), 0);
  c.observe("value", Normal{value, 2 * scale}, d.number("target"));
}

inline constexpr auto forward = [](auto& c, const Data& d) {
  const Shape states{d.length("LEVELS")};
  const Expr rows = c.sample("rows", wf::Dirichlet{wf::Array::full(states, 1)}, states);
  const Expr levels = c.sample("levels", Normal{d["LEVELS"], 1.0});
  Expr belief = wf::Array::full(states, 1 / d.number("STATES"));
  for (int t = 0; const double y : d["ys"].array().elements()) {
    belief = matmul(belief, rows) * exp(Normal{levels, 2.0}.log_prob(y));
    c.factor({"y", t++}, log(sum(belief)));
    belief /= sum(belief);
  }
};

inline constexpr auto robust = [](auto& c, const Data& d) {
  const Expr b = c.sample("b", Normal{0.0, 1.0}, Shape{d["x"].shape()[1]});
  const auto df = c.sample("df", LogNormal{0.0, 1.0});
  const auto scale = c.sample("scale", LogNormal{0.0, 1.0});
  c.observe("y", wf::StudentT{df, matmul(d["x"], b), scale}, d["y"]);
};

inline constexpr auto counts = [](auto& c, const Data& d) {
  const auto a = c.sample("a", Normal{0.0, 1.0});
  const Expr b = c.sample("b", Normal{0.0, 1.0}, Shape{d["x"].shape()[1]});
  const auto phi = c.sample("phi", LogNormal{0.0, 1.0});
  c.observe("y", wf::NegativeBinomial{d["exposure"] * exp(a + matmul(d["x"], b)), phi}, d["y"]);
};

inline constexpr auto items = [](auto& c, const Data& d) {
  const Expr ability = c.sample("ability", Normal{0.0, 1.0}, Shape{d.levels("person")});
  const Expr difficulty = c.sample("difficulty", Normal{0.0, 1.0}, Shape{d.levels("item")});
  const Expr slope = c.sample("slope", LogNormal{0.0, 1.0}, Shape{d.levels("item")});
  const Expr logits = slope[d["item"]] * (ability[d["person"]] - difficulty[d["item"]]);
  c.observe("correct", wf::BernoulliLogits{logits}, d["correct"]);
};

inline constexpr auto gp = [](auto& c, const Data& d) {
  const auto height = c.sample("height", LogNormal{0.0, 1.0});
  const auto length = c.sample("length", LogNormal{0.0, 1.0});
  const auto noise = c.sample("noise", LogNormal{0.0, 1.0});
  const Expr& x = d["x"];
  const Expr cov = height * height * exp(-0.5 * pow((unsqueeze(x) - x) / length, 2)) +
                   noise * noise * wf::eye(d.length("x"));
  c.observe("y", wf::MultivariateNormal{wf::Array::full(x.shape(), 0), cov}, d["y"]);
};

inline constexpr auto ode = [](auto& c, const Data& d) {
  const std::int64_t n = d["y"].shape()[1];
  const Expr growth = c.sample("growth", LogNormal{0.0, 1.0}, Shape{n});
  const Expr harm = c.sample("harm", LogNormal{0.0, 1.0}, Shape{n, n});
  const Expr start = c.sample("start", LogNormal{0.0, 1.0}, Shape{n});
  const auto slope = [&](const Expr& z, const Expr&) { return z * (growth - matmul(harm, z) / n); };
  const Expr path = wf::odeint(growth.tape(), slope, start, d["times"]);
  const Expr seen = maximum(slice(path, 1, d.length("times"), 0), 1e-8);
  c.observe("y", LogNormal{log(seen), 0.3}, d["y"]);
};

inline constexpr auto topics = [](auto& c, const Data& d) {
  const Shape count{static_cast<std::int64_t>(d.number("count"))};
  const Shape words{static_cast<std::int64_t>(d.number("words"))};
  const Expr phi = c.sample("phi", wf::Dirichlet{wf::Array::full(words, 0.5)}, count);
  const Expr theta =
      c.sample("theta", wf::Dirichlet{wf::Array::full(count, 0.5)}, Shape{d.levels("document")});
  c.factor("words", sum(log(sum(theta[d["document"]] * transpose(phi)[d["word"]], 1))));
};

inline constexpr auto hierarchy = [](auto& c, const Data& d) {
  const Expr mean = c.sample("mean", Normal{0.0, 1.0}, Shape{2});
  const Expr spread = c.sample("spread", LogNormal{0.0, 1.0}, Shape{2});
  const auto noise = c.sample("noise", LogNormal{0.0, 1.0});
  const Expr z = c.sample("z", Normal{0.0, 1.0}, Shape{d.levels("group"), 2});
  const Expr effects = transpose(mean + spread * z);
  c.observe("y", Normal{effects[0][d["group"]] + effects[1][d["group"]] * d["x"], noise}, d["y"]);
};

inline constexpr auto network = [](auto& c, const Data& d) {
  const auto width = static_cast<std::int64_t>(d.number("width"));
  const Expr first = c.sample("first", Normal{0.0, 1.0}, Shape{d["x"].shape()[1], width});
  const Expr second = c.sample("second", Normal{0.0, 1.0}, Shape{width, width});
  const Expr last = c.sample("last", Normal{0.0, 1.0}, Shape{width});
  const Expr hidden = tanh(matmul(tanh(matmul(d["x"], first)), second));
  c.observe("y", Normal{matmul(hidden, last), 0.3}, d["y"]);
};

/// It keeps a reference to the data.
template <class Model>
wf::Compiled compiled(const Model& model, const Data& d) {
  return wf::compile([&](auto& c) -> decltype(model(c, d)) { model(c, d); });
}

inline wf::Compiled compiled_kind(const std::string& kind, const Data& d) {
  if (kind == "tracker") return compiled(tracker, d);
  if (kind == "seir") return compiled(seir, d);
  if (kind == "lorenz") return compiled(lorenz, d);
  if (kind == "hmm") return compiled(hmm, d);
  if (kind == "tails") return compiled(tails, d);
  if (kind == "grammar") return compiled(grammar, d);
  if (kind == "forward") return compiled(forward, d);
  if (kind == "robust") return compiled(robust, d);
  if (kind == "counts") return compiled(counts, d);
  if (kind == "items") return compiled(items, d);
  if (kind == "gp") return compiled(gp, d);
  if (kind == "ode") return compiled(ode, d);
  if (kind == "topics") return compiled(topics, d);
  if (kind == "hierarchy") return compiled(hierarchy, d);
  if (kind == "network") return compiled(network, d);
  wf::fail(wf::Cause::Option, "there is no kind ", kind);
}

}  // namespace kinds
