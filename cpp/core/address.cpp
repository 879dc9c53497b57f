#include "worldfork/core/address.hpp"

#include <cstring>
#include <limits>
#include <ostream>

#include "worldfork/core/error.hpp"

namespace worldfork {
namespace {

constexpr char kWord = 'w';
constexpr char kNumber = 'n';
using WordLength = std::uint16_t;

template <class T>
void write(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

template <class T>
T read(std::string_view& bytes) {
  T value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  bytes.remove_prefix(sizeof value);
  return value;
}

/// Takes the first part off `bytes`.
Part next_part(std::string_view& bytes) {
  if (read<char>(bytes) == kNumber) return read<std::int64_t>(bytes);
  const auto length = read<WordLength>(bytes);
  const std::string_view word = bytes.substr(0, length);
  bytes.remove_prefix(length);
  return word;
}

}  // namespace

Address& Address::append(Part part) {
  if (!part.is_word()) {
    bytes_ += kNumber;
    write(bytes_, part.number());
    return *this;
  }
  if (part.word().size() > std::numeric_limits<WordLength>::max()) {
    fail(Cause::Model, "the site name '", part.word().substr(0, 40), "...' is too long");
  }
  bytes_ += kWord;
  write(bytes_, static_cast<WordLength>(part.word().size()));
  bytes_ += part.word();
  return *this;
}

Address& Address::append(std::span<const Part> parts) {
  for (const Part& part : parts) append(part);
  return *this;
}

Address& Address::append(const Address& rest) {
  bytes_ += rest.bytes_;
  return *this;
}

std::vector<Part> Address::parts() const {
  std::vector<Part> result;
  for (std::string_view rest = bytes_; !rest.empty();) result.push_back(next_part(rest));
  return result;
}

Address Address::family() const {
  Address result;
  for (std::string_view rest = bytes_; !rest.empty();) {
    if (const Part part = next_part(rest); part.is_word()) result.append(part);
  }
  return result;
}

bool Address::belongs_to(const Address& name) const {
  std::string_view wanted = name.bytes_;
  // Most first words differ in their length or their first letter.
  constexpr std::size_t kHead = 1 + sizeof(WordLength) + 1;
  if (bytes_.size() >= kHead && wanted.size() >= kHead && bytes_[0] == kWord &&
      wanted[0] == kWord && std::memcmp(bytes_.data(), wanted.data(), kHead) != 0 &&
      wanted[1] != 0) {
    return false;
  }
  bool within_numbers = false;  // that the name has begun to give
  for (std::string_view rest = bytes_; !rest.empty();) {
    const Part part = next_part(rest);
    if (wanted.empty()) {
      if (part.is_word()) return false;
      continue;
    }
    std::string_view after = wanted;
    const Part next = next_part(after);
    if (next == part) {
      wanted = after;
      within_numbers = !part.is_word();
    } else if (part.is_word() || !next.is_word() || within_numbers) {
      return false;
    }
  }
  return wanted.empty();
}

std::string Address::label() const {
  std::string result;
  for (const Part& part : parts()) {
    if (part.is_word()) {
      if (!result.empty()) result += '.';
      result += part.word();
    } else if (result.ends_with(']')) {
      result.back() = ',';
      result += std::to_string(part.number()) + ']';
    } else {
      result += '[' + std::to_string(part.number()) + ']';
    }
  }
  return result;
}

std::ostream& operator<<(std::ostream& out, const Address& address) {
  const std::vector<Part> parts = address.parts();
  if (parts.size() != 1) out << '(';
  for (const char* separator = ""; const Part& part : parts) {
    out << separator;
    part.is_word() ? out << '\'' << part.word() << '\'' : out << part.number();
    separator = ", ";
  }
  return parts.size() != 1 ? out << ')' : out;
}

}  // namespace worldfork
