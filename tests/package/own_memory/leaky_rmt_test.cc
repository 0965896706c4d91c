#include "leaky_rmt.h"

#include "tests/harness/memory_test.h"

[[maybe_unused]] const bool kIsRegistered = [] {
  baton::RegisterMemory("leaky_rmt", baton::MakeMemoryOf<LeakyRmt>);
  return true;
}();

BATON_TEST_MEMORY(LeakyRmt, "model.memory.kind=leaky_rmt");
