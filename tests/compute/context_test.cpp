#include "rayknit/compute/context.h"

#include "rayknit/compute/backend.h"
#include "support/files.h"

namespace rayknit {
namespace {

using testing::HasSubstr;

TEST(Context, SelectsTheWidestInstructionSet) {
  EXPECT_EQ(Context({.device = "cpu"}).backend().get_target(), get_cpu_targets().front());
  EXPECT_EQ(Context({.device = "cpu:scalar"}).device(), "cpu:scalar");
}

TEST(Context, ReportsTheReasonForItsDevice) {
  const Context context;
  EXPECT_THAT(context.reason(), HasSubstr(context.on_gpu() ? "the first usable GPU" : "no usable GPU: "));
  EXPECT_THAT(Context({.is_brief = true}).reason(), HasSubstr("starting a GPU would take longer"));
}

TEST(Context, RejectsAnAbsentGpu) {
  EXPECT_THAT([] { Context({.device = "cuda:99"}); }, testing::ThrowsMessage<DeviceError>(HasSubstr("cuda:99")));
}

TEST(Context, OpensTheSameDeviceInTheBackground) {
  const Context expected({.memory = 1 << 30});
  Context original({.memory = 1 << 30, .opens_device_in_background = true});
  const Context context = std::move(original);
  EXPECT_EQ(context.host_memory(), expected.host_memory());
  EXPECT_EQ(context.device(), expected.device());
  EXPECT_TRUE(context.is_device_open());
  EXPECT_EQ(context.reason(), expected.reason());
  EXPECT_EQ(context.memory(), expected.memory());
}

TEST(Context, ThrowsABackgroundErrorAtEachUseOfTheDevice) {
  const Context context({.device = "cuda:99", .opens_device_in_background = true});
  EXPECT_GT(context.host_memory(), 0);
  const auto throws_device_error = testing::ThrowsMessage<DeviceError>(HasSubstr("cuda:99"));
  EXPECT_THAT([&] { return context.on_gpu(); }, throws_device_error);
  EXPECT_THAT([&] { return context.memory(); }, throws_device_error);
  EXPECT_TRUE(context.is_device_open());
}

TEST(Context, RejectsAnUnknownDeviceName) {
  EXPECT_THAT([] { Context({.device = "tpu"}); }, throws_input_error("'tpu'", "use auto"));
}

/// One of four ranks on a host, of which `sharing_rank_count` use this rank's device.
struct HostOfFourRanks final : Communicator {
  [[nodiscard]] RankInfo get_host_rank_info() const override { return {.rank = 3, .size = 4}; }
  [[nodiscard]] int count_device_sharing_ranks(std::uint64_t device_id) const override {
    device_ids.push_back(device_id);
    return sharing_rank_count;
  }

  int sharing_rank_count = 1;
  mutable std::vector<std::uint64_t> device_ids;
};

TEST(Context, OnTheCpuJoinsTheCollectiveCountOfRanksPerDevice) {
  const HostOfFourRanks communicator;
  const Context context({.device = "cpu", .cluster = &communicator});
  EXPECT_THAT(communicator.device_ids, testing::ElementsAre(0));
}

TEST(Context, DividesAGpuOnlyAmongTheRanksThatUseIt) {
  if (get_gpu_count() == 0) GTEST_SKIP() << "needs a GPU";
  for (const int sharing_rank_count : {1, 2}) {
    HostOfFourRanks communicator;
    communicator.sharing_rank_count = sharing_rank_count;
    const Context context({.device = "cuda", .cluster = &communicator});
    const double fraction =
        static_cast<double>(context.memory()) / static_cast<double>(context.backend().get_free_bytes());
    // Other processes may allocate GPU memory between the two queries.
    EXPECT_NEAR(fraction * sharing_rank_count, 0.9, 0.2);
    EXPECT_THAT(communicator.device_ids, testing::ElementsAre(testing::Ne(0)));
  }
}

TEST(Context, RecognizesDeviceNames) {
  for (const char* name : {"auto", "cpu", "cuda", "cuda:0", "cuda:9999", "cpu:scalar", "cpu:avx512", "cpu:neon"}) {
    EXPECT_TRUE(is_device_name(name)) << name;
  }
  for (const char* name : {"", "gpu", "auto:0", "cpu:", "cpu:cuda", "cpu:avx", "cuda:", "cuda:-1", "cuda:10000"}) {
    EXPECT_FALSE(is_device_name(name)) << name;
  }
}

}  // namespace
}  // namespace rayknit
