#include "rayknit/scene/model_editing.h"

#include <gtest/gtest.h>

#include "rayknit/scene/model_bundle.h"
#include "support/files.h"

namespace rayknit {
namespace {

using testing::ElementsAre;

/// The model has the images 10, 20 and 30. Point 1 is in all of them, point 2 in the last two, and point 3 in none.
class ModelEditing : public testing::Test {
 protected:
  ModelEditing() {
    model.cameras[7] = {CameraModel::simple_pinhole, 64, 48, {50, 32, 24}};
    for (const std::uint32_t id : {10, 20, 30}) model.images.push_back({id, 7, std::to_string(id), {}, {}});
    for (const int first_image : {0, 1, 3}) {
      SparsePoint& point = add_point(model, {0, 0, 1. + first_image}, {1, 2, 3});
      for (int i = first_image; i < 3; ++i) add_observation(point, model.images[i], {1. * i, 1. * first_image});
    }
  }

  [[nodiscard]] std::vector<std::uint64_t> list_point_ids() const {
    std::vector<std::uint64_t> ids(model.points.size());
    std::ranges::transform(model.points, ids.begin(), &SparsePoint::id);
    return ids;
  }

  Model model;
};

TEST_F(ModelEditing, AddedObservationsLinkTracksAndKeypoints) {
  EXPECT_THAT(list_point_ids(), ElementsAre(1, 2, 3));
  EXPECT_EQ(model.points[1].track.at(1).image_id, 30);
  EXPECT_EQ(model.points[1].track.at(1).keypoint, 1);
  EXPECT_EQ(model.images[2].keypoints.at(1).point_id, 2);

  const BundleObservation last = make_bundle(model).observations.at(4);
  EXPECT_EQ(last.image, 2);
  EXPECT_EQ(last.point, 1);
  EXPECT_EQ(last.pixel.x, 2);
  EXPECT_EQ(last.pixel.y, 1);
}

TEST_F(ModelEditing, RemovingObservationsUnlinksKeypointsAndRemovesEmptiedPoints) {
  remove_observations(model, [](std::size_t index) { return index == 0 || index >= 3; });
  EXPECT_THAT(list_point_ids(), ElementsAre(1, 3));
  EXPECT_EQ(model.points[0].track.size(), 2);
  EXPECT_EQ(model.images[0].keypoints.at(0).point_id, no_point);
  EXPECT_EQ(model.images[1].keypoints.at(0).point_id, 1);
  EXPECT_EQ(model.images[1].keypoints.at(1).point_id, no_point);
  EXPECT_EQ(add_point(model, {0, 0, 0}, {}).id, 4);
}

TEST_F(ModelEditing, RemovingADuplicateObservationKeepsItsKeypointLinked) {
  model.points[0].track.push_back(model.points[0].track[0]);
  remove_observations(model, [](std::size_t index) { return index == 3; });
  EXPECT_EQ(model.images[0].keypoints.at(0).point_id, 1);
}

TEST_F(ModelEditing, KeepingImagesRemovesUnobservedPointsAndRigs) {
  model.rigs.emplace_back();
  model.frames.emplace_back();
  keep_images(model, std::array{0});
  ASSERT_EQ(model.images.size(), 1);
  EXPECT_EQ(model.images[0].id, 10);
  EXPECT_THAT(list_point_ids(), ElementsAre(1));
  EXPECT_EQ(model.points[0].track.size(), 1);
  EXPECT_TRUE(model.rigs.empty() && model.frames.empty());
}

TEST_F(ModelEditing, MakeBundleNamesInvalidReferences) {
  const auto convert = [&] { make_bundle(model); };
  model.points[1].track[0].keypoint = 2;
  EXPECT_THAT(convert, throws_input_error("point 2", "keypoint 2 of image 20"));
  model.points[0].track[0].image_id = 11;
  EXPECT_THAT(convert, throws_input_error("point 1", "image 11"));
  model.images[2].camera_id = 8;
  EXPECT_THAT(convert, throws_input_error("image 30", "camera 8"));
}

}  // namespace
}  // namespace rayknit
