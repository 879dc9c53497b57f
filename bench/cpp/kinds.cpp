// The workloads of algorithms_python.py, through C++. algorithms_cpp.py runs it:
//
//   bench_kinds KIND PARTICLES PARAMETER CAP
//
// It reads arrays from standard input, each as a line "name whole rank extents..." and then its
// doubles, up to the line "end". Then it answers each line "method n" with a line of JSON.
#include <algorithm>
#include <ctime>
#include <functional>
#include <iomanip>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "kinds_models.hpp"
#include "worldfork/infer/cascade.hpp"
#include "worldfork/infer/hamiltonian.hpp"
#include "worldfork/infer/mcmc.hpp"
#include "worldfork/infer/particle_gibbs.hpp"
#include "worldfork/infer/predict.hpp"
#include "worldfork/infer/smc2.hpp"
#include "worldfork/infer/tempering.hpp"

namespace wf = worldfork;

namespace {

constexpr std::size_t kRungs = 4, kNodes = 4;

double now() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

struct Capped : std::exception {};

kinds::Data read_data() {
  kinds::Data data;
  for (std::string name; std::cin >> name && name != "end";) {
    bool whole = false;
    int rank = 0;
    std::cin >> whole >> rank;
    wf::Shape shape;
    for (std::int64_t extent = 0; shape.rank() < rank && std::cin >> extent;) {
      shape.push_back(extent);
    }
    wf::Array array = wf::Array::uninitialised(shape, whole ? wf::DType::Int : wf::DType::Real);
    std::cin.ignore().read(reinterpret_cast<char*>(array.fill_span().data()),
                           static_cast<std::streamsize>(array.size() * sizeof(double)));
    data.arrays[name] = array;
  }
  return data;
}

struct Case {
  const wf::Compiled& model;
  const wf::Compiled& learner;
  const kinds::Data& data;
  std::size_t particles;
  wf::Selector parameter;
  wf::Draws draws;  // to run again
};

/// Units of work, and what the baselines are compared by.
struct Work {
  std::size_t units;
  std::string engine;
  std::vector<double> answer{};
};

Work gradients(const Case& of, std::size_t n) {
  const wf::Array& thetas = of.data["thetas"].array();
  const std::size_t batch = thetas.shape()[0];
  const auto density = of.model.density();
  std::vector<double> values(batch), slopes(thetas.size());
  for (std::size_t i = 0; i < n; ++i) density->gradient(thetas.elements(), values, slopes);
  slopes.resize(density->dimension());
  slopes.insert(slopes.begin(), values[0]);
  return {n * batch, "graph", slopes};
}

Work evidences(const Case& of, std::size_t n) {
  Work work{n * of.particles, std::string(of.model.engine())};
  for (std::size_t seed = 0; seed < n; ++seed) {
    const wf::SmcOptions options{.particles = of.particles, .seed = seed, .keep = {}, .threads = 1};
    work.answer.push_back(wf::smc(of.model, options).log_evidence());
  }
  return work;
}

Work run(const Case& of, const std::string& method, std::size_t n, const wf::OnProgress& watch) {
  const auto done = [](const wf::Posterior& post, std::size_t units) {
    return Work{units, post.engine};
  };
  const auto common = [&](auto options) {
    options.seed = 1;
    options.threads = 1;
    options.progress = watch;
    return options;
  };
  const auto chain = [&](auto options, std::size_t length) {
    options.draws = options.warmup = length;
    options.chains = 1;
    return options;
  };
  const wf::Model& model = of.model;
  const std::size_t many = n * of.particles, filtered = (2 * n + 1) * of.particles;
  wf::SmcOptions wide = common(wf::SmcOptions{.particles = many});
  wf::SmcOptions filter = common(wf::SmcOptions{.particles = of.particles});
  const auto chains = chain(wf::ParticleChains{.threads = 1}, n);

  if (method == "evidence") return evidences(of, n);
  if (method == "gradient") return gradients(of, n);
  if (method == "smc") return done(smc(model, wide), many);
  if (method == "importance") return done(importance(model, wide), many);
  if (method == "rejuvenate") {
    wide.rejuvenate = wf::kernels::prior(wf::Selector::all(), wf::kernels::Scan::Random);
    wide.lag = 2;
    return done(smc(model, wide), many);
  }
  if (method == "smooth") {
    filter.smooth = n;
    return done(smc(model, filter), many + of.particles);
  }
  if (method == "particle_cascade") return done(particle_cascade(model, wide), many);
  if (method == "pimh") return done(pimh(model, filter, chains), filtered);
  if (method == "pmmh") return done(pmmh(of.learner, {of.parameter}, filter, chains), filtered);
  if (method == "particle_gibbs") return done(particle_gibbs(model, filter, chains), filtered);
  if (method == "pgas") return done(pgas(model, filter, chains), filtered);
  if (method == "ipmcmc") return done(ipmcmc(model, {kNodes}, filter, chains), kNodes * filtered);
  if (method == "smc2") {
    const wf::Smc2Options outer{
        .parameters = of.parameter, .parameter_particles = 4 * n, .moves = 0};
    return done(smc2(of.learner, outer, filter), 4 * many);
  }
  if (method == "mh" || method == "mcmc") {
    const wf::Kernel kernel = method == "mh" ? wf::kernels::automatic() : wf::kernels::prior();
    return done(mcmc(model, kernel, common(chain(wf::McmcOptions(), n))), 2 * n);
  }
  if (method == "nuts" || method == "hmc") {
    auto options = common(chain(wf::HamiltonianOptions(), 4 * n));
    if (method == "nuts") options.max_depth = 4;
    const wf::Posterior post = method == "nuts" ? nuts(model, options) : hmc(model, options);
    const auto steps = post.stats.find("leapfrogs");
    return done(post, steps == post.stats.end() ? 8 * n : std::size_t(steps->second.item()));
  }
  if (method == "tempered_smc") {
    const wf::TemperingOptions options{.particles = 16 * n, .betas = {1e-6, 1e-3, 1}, .steps = 2};
    return done(tempered_smc(model, common(options)), 16 * n * (1 + 2 * options.betas.size()));
  }
  if (method == "parallel_tempering") {
    const auto options = common(chain(wf::ParallelTemperingOptions{.temperatures = kRungs}, 4 * n));
    return done(parallel_tempering(model, options), 8 * n * kRungs);
  }
  if (method == "predict" || method == "log_likelihood") {
    const wf::Draws draws = of.draws.select(std::vector<wf::Lane>(8 * n));
    wf::PredictOptions options = common(wf::PredictOptions());
    options.posterior = &draws;
    return done((method == "predict" ? wf::predict : wf::log_likelihood)(model, options).runs,
                8 * n);
  }
  wf::fail(wf::Cause::Option, "there is no method ", method);
}

void answer(const Case& of, const std::string& method, std::size_t n, double deadline) {
  const double start = now();
  try {
    const Work work = run(of, method, n, [deadline](const wf::Progress&) {
      if (now() > deadline) throw Capped();
    });
    std::cout << R"({"seconds": )" << now() - start << R"(, "units": )" << work.units
              << R"(, "engine": ")" << work.engine << R"(", "answer": [)";
    for (const char* comma = ""; const double x : work.answer) {
      std::cout << std::exchange(comma, ", ") << x;
    }
    std::cout << "]}";
  } catch (const Capped&) {
    std::cout << "{}";
  } catch (const wf::Error& error) {
    const bool refused = error.cause() == wf::Cause::Unsupported ||
                         error.cause() == wf::Cause::Recording || error.cause() == wf::Cause::Limit;
    std::cout << (refused ? R"({"refused": )" : R"({"failed": )") << std::quoted(error.what())
              << '}';
  }
  std::cout << '\n' << std::flush;
}

void serve(const std::vector<std::string>& args) {
  const kinds::Data data = read_data(), learning{data.arrays, true};
  const double start = now();
  const wf::Compiled model = kinds::compiled_kind(args.at(0), data);
  std::cout << std::setprecision(17) << R"({"seconds": )" << now() - start << "}\n" << std::flush;
  const bool is_filter = !data.arrays.contains("thetas");
  const wf::Compiled learner = is_filter ? kinds::compiled_kind(args.at(0), learning) : model;
  const Case of{model,
                learner,
                data,
                std::stoul(args.at(1)),
                wf::Selector::name(args.at(2)),
                wf::importance(model, {.particles = 1, .seed = 1, .threads = 1}).draws};
  double deadline = 0;
  std::size_t n = 0;
  for (std::string method; std::cin >> method >> n;) {
    if (n == 1) deadline = now() + std::stod(args.at(3));
    answer(of, method, n, deadline);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  serve({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
