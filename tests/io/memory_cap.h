#pragma once

#include <sys/resource.h>

#include "tests/io/files.h"

namespace kinema::test {

/// In bytes, from /proc/self/status.
inline int64_t memory(const std::string& field) {
  std::ifstream status("/proc/self/status");
  int64_t kib = 0;
  for (std::string word; status >> word && !(word == field + ":" && status >> kib);) continue;
  return kib << 10;
}

/// The process may take little more memory than it has.
class UnderMemoryCap : public WithFolder {
 protected:
  void SetUp() override {
    WithFolder::SetUp();
    ::getrlimit(RLIMIT_AS, &usual_);
#ifndef __SANITIZE_ADDRESS__  // which holds on to what is freed
    const rlimit cap{static_cast<rlim_t>(memory("VmSize") + (512 << 20)), usual_.rlim_max};
    ASSERT_EQ(::setrlimit(RLIMIT_AS, &cap), 0);
#endif
  }
  void TearDown() override {
    ::setrlimit(RLIMIT_AS, &usual_);
    WithFolder::TearDown();
  }

 private:
  rlimit usual_{};
};

}  // namespace kinema::test
