#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace worldfork {

/// One component of a name: a borrowed word or an integer.
class Part {
 public:
  Part() = default;
  constexpr Part(std::string_view word)
      : word_(word.empty() ? "" : word.data()), number_(static_cast<std::int64_t>(word.size())) {}
  constexpr Part(const char* word) : Part(std::string_view(word)) {}
  Part(const std::string& word) : Part(std::string_view(word)) {}
  template <std::integral Integer>
  constexpr Part(Integer number) : word_(nullptr), number_(static_cast<std::int64_t>(number)) {}

  constexpr bool is_word() const { return word_ != nullptr; }
  constexpr std::string_view word() const { return {word_, static_cast<std::size_t>(number_)}; }
  constexpr std::int64_t number() const { return number_; }

  friend constexpr bool operator==(const Part& a, const Part& b) {
    if (a.number_ != b.number_) return false;
    return a.word_ == b.word_ || (a.is_word() && b.is_word() && a.word() == b.word());
  }

 private:
  const char* word_;
  std::int64_t number_;
};

/// A site's name as a model writes it: `"mu"` or `{"x", t}`. It borrows its words and is trivially
/// destructible. With no parts it asks for a structural address.
class Name {
 public:
  static constexpr std::size_t kMaxParts = 4;

  Name() = default;
  template <std::convertible_to<Part>... Parts>
    requires(sizeof...(Parts) >= 1 && sizeof...(Parts) <= kMaxParts)
  Name(const Parts&... parts) {
    ((parts_[size_++] = Part(parts)), ...);
  }

  std::span<const Part> parts() const { return {parts_.data(), size_}; }

 private:
  std::size_t size_ = 0;
  std::array<Part, kMaxParts> parts_;
};

/// A site's full path, scopes included. It owns its words.
class Address {
 public:
  Address() = default;
  Address(const Name& name) { append(name.parts()); }
  template <std::convertible_to<Part>... Parts>
    requires(sizeof...(Parts) >= 1)
  Address(const Parts&... parts) {
    (append(Part(parts)), ...);
  }

  Address& append(Part part);
  Address& append(std::span<const Part> parts);
  Address& append(const Address& rest);

  /// The components. Their words borrow from this address.
  std::vector<Part> parts() const;
  bool empty() const { return bytes_.empty(); }
  bool starts_with(const Address& prefix) const { return bytes_.starts_with(prefix.bytes_); }
  /// The words alone: `("x", 3)` is of the family `"x"`.
  Address family() const;
  /// Whether `name` is this address with some runs of integers left out, or with its last
  /// integers left out.
  bool belongs_to(const Address& name) const;
  /// As in tables: `mu`, `x[3]`, `unit[2].x[3]`.
  std::string label() const;
  std::size_t hash() const { return std::hash<std::string>{}(bytes_); }

  bool operator==(const Address&) const = default;

 private:
  std::string bytes_;  // per part: a tag, then an integer or a length and the word
};

/// As in messages: `'mu'`, `('x', 3)`.
std::ostream& operator<<(std::ostream& out, const Address& address);

/// The call that made a site.
enum class SiteKind : std::uint8_t { Sample, Observe, Factor, Deterministic };

/// Where a site stands in the model's source. `file` lives as long as the process.
struct Location {
  const char* file = nullptr;
  int line = 0;
};

}  // namespace worldfork

template <>
struct std::hash<worldfork::Address> {
  std::size_t operator()(const worldfork::Address& address) const { return address.hash(); }
};
