#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace worldfork {

/// For memory that is about to be filled. If it is large it asks for huge pages, since faulting in
/// small ones takes longer than filling them.
template <class T>
void prefer_huge_pages(T* data, std::size_t count) {
  constexpr std::size_t kLeastBytes = std::size_t{2} << 20, kPage = 4096;
  if (const std::size_t bytes = count * sizeof(T); bytes >= kLeastBytes) {
    const std::size_t lead = reinterpret_cast<std::uintptr_t>(data) % kPage;
    madvise(reinterpret_cast<char*>(data) - lead, lead + bytes, MADV_HUGEPAGE);
  }
}

/// `size` default values.
template <class T>
std::vector<T> large_vector(std::size_t size) {
  std::vector<T> values;
  values.reserve(size);
  prefer_huge_pages(values.data(), size);
  values.resize(size);
  return values;
}

}  // namespace worldfork
