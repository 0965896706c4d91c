// For test programs built with baton_mpi_test(). Every rank runs every test, and the first failure
// on any rank aborts the job, so that no rank waits for one that has failed.
#pragma once

#include "dist/world/world.h"

namespace baton::test {

// Returns the World of all ranks of the test program.
const World& GetTestWorld();

}  // namespace baton::test
