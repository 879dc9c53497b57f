#include "worldfork/graph/explain.hpp"

#include <algorithm>
#include <unordered_map>

#include "worldfork/core/error.hpp"
#include "worldfork/trace/guard.hpp"
#include "worldfork/trace/population.hpp"

namespace worldfork {
namespace {

constexpr std::size_t kFamiliesShown = 12;
/// Sites of one family beyond which recording them takes noticeable time.
constexpr std::size_t kManySites = 5'000;

/// The sites whose addresses differ only in their integers.
struct Group {
  const Site* first;
  std::size_t sites = 0;
  std::size_t elements = 0;
};

std::vector<Group> groups_of(const Graph& graph) {
  std::vector<Group> groups;
  std::unordered_map<Address, std::size_t> numbers;
  for (const Site& site : graph.sites) {
    if (is_guard(site)) continue;
    const auto [entry, added] = numbers.try_emplace(site.address.family(), groups.size());
    if (added) groups.push_back({&site});
    ++groups[entry->second].sites;
    groups[entry->second].elements += site.shape.size();
  }
  return groups;
}

std::string counted(std::size_t count, const char* noun) {
  return text(count, ' ', noun, count == 1 ? "" : "s");
}

std::string line_for(const Group& group) {
  const Site& site = *group.first;
  constexpr std::array kKinds{"latent", "observed", "factor", "deterministic"};
  return text("\n  ", site.address.family().label(), ": ", kKinds.at(static_cast<int>(site.kind)),
              site.law ? text(' ', site.law.name()) : "", ", ", counted(group.elements, "value"),
              group.sites > 1 ? text(" in ", group.sites, " sites") : "",
              site.reached ? ", in some runs" : "");
}

}  // namespace

std::string explain_graph(const Graph& graph) {
  const std::vector<Group> groups = groups_of(graph);
  std::string report =
      text("Engine: graph. The model was recorded as ", counted(graph.tape->size(), "operation"),
           " with ", counted(std::ranges::count(graph.sites, true, &Site::barrier), "barrier"),
           ", and runs of the function agree with the recording. It runs as native vector code.");
  for (const Group& group : std::span(groups).first(std::min(groups.size(), kFamiliesShown))) {
    report += line_for(group);
  }
  if (groups.size() > kFamiliesShown)
    report += text("\n  and ", groups.size() - kFamiliesShown, " more");

  const auto discrete = std::ranges::find_if(graph.sites, [](const Site& site) {
    return site.kind == SiteKind::Sample && site.law.dtype() != DType::Real;
  });
  if (discrete != graph.sites.end()) {
    report += text("\nDiscrete latents have no gradient; the first is ",
                   describe(discrete->address, discrete->location), '.');
  }
  for (const Group& group : groups) {
    if (group.sites < kManySites) continue;
    report += text("\nFaster: ", describe(group.first->address, group.first->location),
                   " is one of ", group.sites, " sites recorded one by one. If they do not depend ",
                   "on each other, one site with an array of values records much sooner.");
  }
  return report + "\nFaster: to run it more than once, compile it once.";
}

std::string explain_forks(const Model& model) {
  std::unique_ptr<Population> run;
  try {
    run = model.populate({.limits = {.replay = false}});
    while (run->advance({})) {
      try {
        run->fork({});
      } catch (const Error& refusal) {
        const std::string_view why = refusal.what();
        return text("by replay, in time that grows with the length of the run",
                    why.substr(why.find(':')), '.');
      }
    }
  } catch (const std::exception& error) {
    return text("unknown, since a run from the prior failed: ", error.what());
  }
  return "by copying, so nothing runs twice.";
}

std::string explain_worlds(const std::string& reason) {
  return text("Engine: worlds. Each particle runs the function itself, and there are no gradients.",
              "\nWhy: ", reason,
              "\nFaster: a model that can be recorded runs as native vector code.");
}

}  // namespace worldfork
