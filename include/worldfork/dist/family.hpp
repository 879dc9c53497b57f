#pragma once

#include <memory>
#include <string_view>

#include "worldfork/dist/law.hpp"

namespace worldfork {

/// The formulas behind a `Law`, which documents them. A family holds no parameters: each method
/// reads them from the law. Results need only broadcast to the shapes that `Law` promises.
class Family {
 public:
  virtual ~Family() = default;

  virtual std::string_view name() const = 0;
  /// Separated by commas: "loc, scale".
  virtual std::string_view parameter_names() const = 0;
  virtual std::string_view requirement() const = 0;
  /// As `Function::concurrent`.
  virtual bool concurrent() const { return true; }

  /// By default every parameter broadcasts, and an event is one real number.
  virtual Shape batch_shape(const Law& law) const;
  virtual Shape event_shape(const Law& law) const;
  virtual DType dtype(const Law& law) const;
  virtual Support support(const Law& law) const = 0;
  /// By default, whether every part is.
  virtual bool is_proper(const Law& law) const;
  /// By default, the empty law.
  virtual Law guide(const Law& law) const;
  /// The law with events of this length, if it was waiting for one. By default, the empty law.
  virtual Law with_length(const Law& law, std::int64_t length) const;
  /// By default, the empty law.
  virtual Law marginal(const Law& law) const;

  virtual Expr valid(const Law& law) const = 0;
  virtual Expr log_prob(const Law& law, const Expr& value) const = 0;
  virtual Expr draw(const Law& law, const Noise& noise) const = 0;

  /// These three refuse by default.
  virtual Expr mean(const Law& law) const;
  virtual Expr variance(const Law& law) const;
  virtual Expr log_tail(const Law& law, const Expr& value, Tail tail) const;
  /// By default a search on `log_tail`.
  virtual Expr tail_quantile(const Law& law, const Expr& log_probability, Tail tail) const;

 protected:
  [[noreturn]] void refuse(std::string_view capability) const;
};

/// The one object of a family without state. Copying the pointer touches no reference count.
template <class Stateless>
const std::shared_ptr<const Family>& family_of() {
  static const Stateless family;
  static const std::shared_ptr<const Family> pointer(std::shared_ptr<void>(), &family);
  return pointer;
}

}  // namespace worldfork
