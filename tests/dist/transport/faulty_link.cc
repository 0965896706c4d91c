// An LD_PRELOAD library that makes one send fail: with FAULTY_LINK="RANK N", the Nth MPI_Issend
// or ncclSend of that rank throws. It also prints the NCCL_ALGO of each new NCCL communicator.
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <stdexcept>
#include <string>

namespace {

std::string GetEnvironment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void ThrowAtSelectedSend() {
  static std::atomic<int> send_count = 0;
  std::string rank;
  int failing_send = 0;
  std::istringstream(GetEnvironment("FAULTY_LINK")) >> rank >> failing_send;
  if (rank == GetEnvironment("OMPI_COMM_WORLD_RANK") && ++send_count == failing_send)
    throw std::runtime_error("injected failure on rank " + rank);
}

template <typename... Arguments>
int CallOriginal(const char* name, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

// The handles of Open MPI and NCCL are pointers, and their enums ints.
extern "C" {

struct NcclUniqueId {
  std::array<char, 128> bytes;
};

int MPI_Issend(const void* data, int count, void* type, int peer, int tag, void* communicator,
               void* request) {
  ThrowAtSelectedSend();
  return CallOriginal("MPI_Issend", data, count, type, peer, tag, communicator, request);
}

int ncclSend(const void* data, size_t count, int type, int peer, void* communicator, void* stream) {
  ThrowAtSelectedSend();
  return CallOriginal("ncclSend", data, count, type, peer, communicator, stream);
}

int ncclCommInitRank(void* communicator, int rank_count, NcclUniqueId id, int rank) {
  if (rank == 0)
    std::fprintf(stderr, "communicator with NCCL_ALGO=%s\n", GetEnvironment("NCCL_ALGO").c_str());
  return CallOriginal("ncclCommInitRank", communicator, rank_count, id, rank);
}
}
