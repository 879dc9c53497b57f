#include "worldfork/trace/naming.hpp"

#include <string_view>

namespace worldfork {

Address Naming::address(const Name& name, const Location& location,
                        Interpreter& interpreter) const {
  Address address;
  add_scopes(address);
  if (name.parts().empty()) {
    const std::string_view path = location.file;
    address.append(Part(path.substr(path.rfind('/') + 1))).append(Part(location.line));
    add_steps(address);
    return address.append(Part(interpreter.occurrence(address)));
  }
  address.append(name.parts());
  add_steps(address);
  return address;
}

void Naming::add_scopes(Address& address) const {
  if (scope_ == nullptr) return;
  scope_->add_scopes(address);
  address.append(name_->parts());
}

void Naming::add_steps(Address& address) const {
  if (scan_ == nullptr) return;
  scan_->add_steps(address);
  address.append(Part(step_));
}

std::uint64_t Naming::add_steps(std::uint64_t digest) const {
  return scan_ == nullptr ? digest : worldfork::fingerprint(scan_->add_steps(digest), step_);
}

}  // namespace worldfork
