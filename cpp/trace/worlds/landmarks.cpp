#include "trace/worlds/landmarks.hpp"

#include <algorithm>
#include <utility>

#include "core/huge_pages.hpp"

namespace worldfork::worlds {
namespace {

constexpr std::uint64_t kFull = ~std::uint64_t{0};

std::uint32_t hash_of(std::uint64_t fingerprint) {
  return static_cast<std::uint32_t>(fingerprint * 0x9E3779B97F4A7C15U >> 32U);
}

}  // namespace

std::uint32_t Places::number_of(std::uint64_t fingerprint) const {
  if (const std::uint32_t next = last_ + 1;
      next < places_.size() && places_[next].digest == fingerprint) {
    return last_ = next;
  }
  const std::uint32_t hash = hash_of(fingerprint);
  for (std::size_t i = hash;; ++i) {
    const Slot slot = slots_[i & (slots_.size() - 1)];
    if (slot.number == kNone) return kNone;
    if (slot.hash == hash && places_[slot.number].digest == fingerprint) return last_ = slot.number;
  }
}

void Places::enter(Slot slot) {
  std::size_t i = slot.hash;
  while (slots_[i & (slots_.size() - 1)].number != kNone) ++i;
  slots_[i & (slots_.size() - 1)] = slot;
}

Place& Places::add(std::uint64_t fingerprint, const Address& address, const Location& location) {
  const auto number = static_cast<std::uint32_t>(places_.size());
  if (2 * places_.size() >= slots_.size()) {
    for (const Slot slot : std::exchange(slots_, large_vector<Slot>(2 * slots_.size()))) {
      if (slot.number != kNone) enter(slot);
    }
  }
  enter({hash_of(fingerprint), last_ = number});
  Place& place = places_.emplace_back();
  place.digest = fingerprint;
  place.next = &start_;
  place.number = number;
  place.address = address;
  place.location = location;
  return place;
}

bool Reached::contains(const Cursor& cursor, std::uint32_t number) const {
  const std::uint64_t bits = number / 64 == cursor.word ? cursor.reached : load(number / 64);
  return (bits >> number % 64 & 1) != 0;
}

void Reached::turn_to(Cursor& cursor, std::uint32_t number) {
  if (number / 64 == cursor.word) return;
  save(cursor.word, cursor.reached);
  cursor.word = number / 64;
  cursor.reached = load(cursor.word);
}

std::uint64_t Reached::load(std::uint32_t index) const {
  if (index >= full_begin_ && index < full_end_) return kFull;
  if (others_ == nullptr) return 0;
  const auto found = std::ranges::lower_bound(*others_, index, {}, &Word::index);
  return found != others_->end() && found->index == index ? found->bits : 0;
}

void Reached::save(std::uint32_t index, std::uint64_t bits) {
  if (bits == kFull && (full_begin_ == full_end_ || index == full_end_)) {
    if (full_begin_ == full_end_) full_begin_ = index;
    full_end_ = index + 1;
    return;
  }
  if (bits == load(index)) return;
  if (others_ == nullptr) {
    others_ = std::make_shared<std::vector<Word>>();
  } else if (others_.use_count() > 1) {
    others_ = std::make_shared<std::vector<Word>>(*others_);
  }
  const auto found = std::ranges::lower_bound(*others_, index, {}, &Word::index);
  if (found != others_->end() && found->index == index) {
    found->bits = bits;
  } else {
    others_->insert(found, {index, bits});
  }
}

}  // namespace worldfork::worlds
