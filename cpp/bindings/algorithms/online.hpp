// What the cursors of `online` and of `smc2` share.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "bindings/convert.hpp"
#include "graph/lanes/steps.hpp"
#include "infer/online.hpp"

namespace worldfork::bindings {

/// Runs the legs of a live model on either engine, and holds the values that the graph carries.
class Legs {
 public:
  explicit Legs(std::unique_ptr<Course> course)
      : course_(std::move(course)), stepper_(course_->launch()) {}
  Legs(const Legs&) = delete;
  Legs& operator=(const Legs&) = delete;

  /// Runs the first of `steps` whose assumptions hold, and says whether there is one.
  bool push_graph(const nb::list& steps, nb::handle item);
  void push_worlds(const Model& model, nb::handle barrier_due);
  /// Each carried value, and whether all lanes share it.
  nb::list values(std::optional<Lane> only) const;
  void assign(nb::handle pairs);
  Course& course() { return *course_; }

  // Of the last leg. They are kept, and not returned, so that Ctrl-C cannot lose them.
  int step = -1;     ///< Which of the steps ran; -1 on the worlds engine.
  Returns outcomes;  ///< On the worlds engine.

 private:
  std::unique_ptr<Course> course_;
  lanes::Stepper stepper_;
  std::vector<Array> item_;
};

SmcOptions interruptible(SmcOptions options);

/// Refuses a damaged file.
void require(bool sound);
nb::dict from_saved(const Online::Saved& saved);
Online::Saved to_saved(nb::handle from, std::size_t lanes, bool filtering);

void bind_online_smc2(nb::module_& m);

}  // namespace worldfork::bindings
