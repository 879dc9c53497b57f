#pragma once

#include <array>
#include <exception>
#include <optional>
#include <unordered_map>

#include "random/enclosure.hpp"
#include "trace/steps/ledger.hpp"
#include "worldfork/trace/step_context.hpp"

namespace worldfork::steps {

/// A site that took a run's weight. Noting one allocates nothing.
struct Loss {
  std::array<char, 48> word{};
  Location location;
  std::int64_t step = -1;
  std::size_t lane = 0;

  std::string describe() const;
};

/// One thread's share of a step.
class alignas(64) Worker final : public detail::StepEngine, private Enclosure {
 public:
  /// Forgets the step before. With `unwinds`, an error at a site ends the function at once.
  void begin(Ledger& ledger, Key step_key, std::int64_t index, double* weights, bool unwinds);
  /// Takes the lanes from `first` up to `last` through `runs`, which calls `for_each_run`. It
  /// throws the first error that the policy does not pardon.
  void work(std::size_t first, std::size_t last, Task<> runs);

  double* admit(std::uint64_t fingerprint, SiteKind kind, DType dtype, const Name& name) override;
  const double* given(std::uint64_t fingerprint, DType dtype, std::string_view law) override;
  void take_given() override;
  Expr visit(const Name& name, Source source, MakeSite make) override;
  void lose_weight(const Name& name, Source source) override;
  void skip_missing() override;
  void lend_rng() override {}

  // Of this step.
  std::optional<Loss> loss;  ///< That of the highest lane.
  Pardons pardons;
  std::size_t first_pardoned = 0;  ///< The lane of `pardons.first`.
  std::size_t most_missing = 0;
  bool nests_sampler = false;

 private:
  static constexpr std::size_t kNoLane = ~std::size_t{0};

  /// An address that this worker has met in this step.
  struct Seen {
    std::uint64_t fingerprint = 0;
    Ledger::Entry* entry = nullptr;
    Seen* next = nullptr;  ///< What last came after it.
    std::size_t lane = kNoLane;
    std::size_t visits = 0, gaps = 0;  ///< Gaps count only where the model names the site.
    std::string law{};  ///< At the last general visit, if every lane is given its value.
  };

  /// Numbers the unnamed sites of one run.
  class Occurrences final : public Interpreter {
   public:
    Expr visit(Site site) override { return site.value; }
    std::int64_t occurrence(const Address& place) override { return counts_[place]++; }
    void forget() {
      if (!counts_.empty()) counts_.clear();
    }

   private:
    std::unordered_map<Address, std::int64_t> counts_;
  };

  void note_sampler() override { nests_sampler = true; }
  std::uint64_t inner_seed() override { return rng(); }

  Decision decide_site(const Site& site, Seen& seen);
  Address address_of(const Name& name, Source source);
  void follow_lane();
  Seen& find(std::uint64_t fingerprint);
  void pass(Seen& seen);
  bool takes_pin(const Ledger::Entry& entry) const;
  void count_missing(std::size_t count);
  void check_gaps() const;
  void note_error();

  Ledger* ledger_ = nullptr;
  bool unwinds_ = false;
  std::exception_ptr error_;
  std::unordered_map<std::uint64_t, Seen> seen_;
  Seen origin_;

  // Of the run in `followed_`.
  std::size_t followed_ = kNoLane;
  Seen* last_ = nullptr;
  std::size_t sites_ = 0, missing_ = 0, stand_ins_ = 0;
  Occurrences occurrences_;
};

}  // namespace worldfork::steps
