#include <cuda_runtime_api.h>

#include <cstdlib>
#include <memory>

#include "tests/dist/transport/transport_contract.h"

namespace baton {
namespace {

// Copies on the default stream, so the tests pass that as the compute stream.
template <typename T>
class DeviceMemory {
 public:
  explicit DeviceMemory(const std::vector<T>& values) : element_count_(values.size()) {
    void* address = nullptr;
    EXPECT_EQ(cudaMalloc(&address, (element_count_ + 1) * sizeof(T)), cudaSuccess);
    memory_.reset(address);
    EXPECT_EQ(
        cudaMemcpy(address, values.data(), element_count_ * sizeof(T), cudaMemcpyHostToDevice),
        cudaSuccess);
  }

  void* data() { return memory_.get(); }

  std::vector<T> ReadValues() const {
    std::vector<T> values(element_count_);
    EXPECT_EQ(cudaMemcpy(values.data(), memory_.get(), element_count_ * sizeof(T),
                         cudaMemcpyDeviceToHost),
              cudaSuccess);
    return values;
  }

 private:
  size_t element_count_;
  std::unique_ptr<void, decltype(&cudaFree)> memory_{nullptr, cudaFree};
};

class NcclTransportTest : public testing::Test {
 protected:
  void SetUp() override {
    int device_count = 0;
    if (cudaGetDeviceCount(&device_count) != cudaSuccess || device_count == 0)
      GTEST_SKIP() << "needs a GPU";
    setenv("BATON_SHARE_GPU", "1", /*replace=*/1);
    device_index_ = SelectGpu(world_);
    ASSERT_EQ(cudaSetDevice(device_index_), cudaSuccess);
  }

  const World& world_ = test::GetTestWorld();
  int device_index_ = 0;
};

TEST_F(NcclTransportTest, RunsCollectivesAndDeliversScheduleMessages) {
  const auto transport = MakeNcclTransport(world_, device_index_, nullptr);
  test::ExpectCorrectCollectives<DeviceMemory, float>(*transport, ElementType::kFloat32);
  test::ExpectCorrectCollectives<DeviceMemory, double>(*transport, ElementType::kFloat64);
  test::ExpectCorrectShardCollectives<DeviceMemory, float>(*transport, ElementType::kFloat32);
  test::ExpectCorrectShardCollectives<DeviceMemory, double>(*transport, ElementType::kFloat64);
  test::ExpectScheduleMessagesDelivered<DeviceMemory>(*transport);
}

}  // namespace
}  // namespace baton
