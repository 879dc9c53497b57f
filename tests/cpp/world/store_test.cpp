#include "worldfork/world/store.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <string>
#include <vector>

#include "worldfork/core/error.hpp"
#include "worldfork/world/paged_array.hpp"
#include "worldfork/world/shared_list.hpp"

namespace worldfork {
namespace {

TEST(Store, ForkCopiesNoPageAndAWriteCopiesOneALevel) {
  Store::Census pages = 0;
  {
    Store parent(pages);
    const Handle<int> first = parent.add(5);
    Store child = parent;
    EXPECT_EQ(pages, 1);
    child.set(first, 6);
    child.set(first, 7);
    EXPECT_EQ(pages, 2);
    EXPECT_EQ(parent.get(first), 5);
    EXPECT_EQ(child.get(first), 7);

    constexpr std::size_t kWidth = Store::kSlotsPerPage;
    while (parent.size() < kWidth * kWidth * kWidth) parent.add(0);
    child = parent;
    const std::size_t before = pages;
    EXPECT_EQ(before, 1 + kWidth + kWidth * kWidth);
    child.set(first, 8);
    EXPECT_EQ(pages, before + 3);
  }
  EXPECT_EQ(pages, 0);
}

TEST(Store, UpdateCopiesAValueOnlyWhileItIsShared) {
  Store parent;
  const auto list = parent.add(std::vector<int>(100));
  const int* original = parent.get(list).data();
  Store child = parent;
  child.update(list, [](auto& items) { items[0] = 1; });
  parent.update(list, [](auto& items) { items[0] = 2; });
  EXPECT_EQ(parent.get(list).data(), original);
  EXPECT_EQ(parent.get(list)[0], 2);
  EXPECT_EQ(child.get(list)[0], 1);
}

TEST(Store, RefusesAnotherStoresHandle) {
  Store numbers;
  Store words;
  const Handle<int> number = numbers.add(1);
  EXPECT_THROW(words.get(number), Error);
  words.add(std::string("a"));
  EXPECT_THROW(words.set(number, 2), Error);
}

TEST(Store, AgreesWithDeepCopiesUnderRandomOperations) {
  Store::Census pages = 0;
  std::mt19937 random(1);
  std::vector<std::pair<Store, std::vector<std::string>>> worlds(6, {Store(pages), {}});
  for (int step = 0; step < 20'000; ++step) {
    auto& [store, plain] = worlds[random() % worlds.size()];
    const std::string word = std::to_string(step);
    const auto choice = plain.empty() ? 0 : random() % 8;
    const Handle<std::string> handle{plain.empty() ? 0 : random() % plain.size()};
    if (choice < 2) {
      EXPECT_EQ(store.add(word).index, plain.size());
      plain.push_back(word);
    } else if (choice < 4) {
      store.set(handle, word);
      plain[handle.index] = word;
    } else if (choice < 6) {
      store.update(handle, [&](std::string& old) { old += word; });
      plain[handle.index] += word;
    } else if (choice == 6) {
      worlds[random() % worlds.size()] = {store, plain};
    } else {
      ASSERT_EQ(store.get(handle), plain[handle.index]);
    }
  }
  for (const auto& [store, plain] : worlds) {
    ASSERT_GT(plain.size(), Store::kSlotsPerPage * Store::kSlotsPerPage);
    for (std::size_t i = 0; i < plain.size(); ++i) {
      ASSERT_EQ(store.get(Handle<std::string>{i}), plain[i]);
    }
  }
  worlds.clear();
  EXPECT_EQ(pages, 0);
}

TEST(PagedArray, AgreesWithVectorsUnderRandomOperations) {
  constexpr std::size_t kPage = Pages::kPageBytes / sizeof(int);
  constexpr std::size_t kSize = 5 * kPage + 7;
  std::mt19937 random(1);
  std::vector worlds(5, std::pair{PagedArray<int>(kSize), std::vector<int>(kSize)});
  for (int step = 0; step < 2000; ++step) {
    auto& [array, plain] = worlds[random() % worlds.size()];
    const std::size_t first = random() % kSize;
    const auto range = std::span(plain).subspan(
        first, std::min<std::size_t>(random() % (2 * kPage), kSize - first));
    if (const auto choice = random() % 4; choice == 0) {
      worlds[random() % worlds.size()] = {array, plain};
    } else if (choice == 1) {
      std::vector<int> read(range.size());
      array.read(first, read);
      ASSERT_TRUE(std::ranges::equal(read, range));
    } else {
      std::ranges::fill(range, step % 3);
      array.write(first, range);
    }
  }
}

TEST(SharedList, ALongOneIsFreedWithoutRecursionUpToWhatIsShared) {
  SharedList<int> prefix;
  prefix.emplace_back(-1);
  {
    SharedList<int> list = prefix;
    for (int i = 0; i < 1'000'000; ++i) list.emplace_back(i);
    EXPECT_EQ(*list.items()[1], 0);
  }
  ASSERT_EQ(prefix.items().size(), 1);
  EXPECT_EQ(prefix.back(), -1);
}

}  // namespace
}  // namespace worldfork
