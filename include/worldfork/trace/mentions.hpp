#pragma once

#include <memory>
#include <string>
#include <vector>

#include "worldfork/trace/policy.hpp"

namespace worldfork {

/// Catches misspelt names: it notes which of the names in an option any run reached.
class Mentions {
 public:
  /// The same sites as `selector`, which is the value of `option`.
  Selector track(const Selector& selector, std::string option);
  Policy track(Policy policy);
  /// Throws for the first name that no site has matched.
  void check() const;

 private:
  struct Unseen;
  std::vector<std::shared_ptr<Unseen>> options_;
};

}  // namespace worldfork
