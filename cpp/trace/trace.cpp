#include "worldfork/trace/trace.hpp"

#include "worldfork/core/error.hpp"

namespace worldfork {

std::vector<const Entry*> Trace::entries(const Selector& selector) const {
  std::vector<const Entry*> chosen = entries();
  std::erase_if(chosen, [&](const Entry* entry) { return !selector(entry->address, entry->kind); });
  return chosen;
}

const Entry* Trace::find(const Address& address) const {
  return entries_.find_last([&](const Entry& entry) { return entry.address == address; });
}

const Entry& Trace::at(const Address& address) const {
  const Entry* entry = find(address);
  if (entry == nullptr) fail(Cause::Option, "the trace has no site ", address);
  return *entry;
}

void Trace::add(Entry entry, bool barrier) {
  entry.barrier = barriers_;
  barriers_ += barrier ? 1 : 0;
  log_density_ += entry.log_density;
  log_likelihood_ += entry.log_likelihood;
  entries_.emplace_back(std::move(entry));
  ++size_;
}

}  // namespace worldfork
