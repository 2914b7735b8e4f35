#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "rayknit/scene/model.h"

namespace rayknit::mvs {

/// A sparse point in one view.
struct ViewPoint {
  const SparsePoint* point;
  /// Index into the view's keypoints.
  std::uint32_t keypoint_index;
};

/// For each image of a model, the sparse points that it shares with other images. It refers to the model's points.
class ViewPoints {
 public:
  explicit ViewPoints(const Model& model) : points_by_view_(model.images.size()) {
    for (int view_index = 0; const PosedImage& image : model.images) view_index_by_image_id_[image.id] = view_index++;
    for (const SparsePoint& point : model.points) {
      if (point.track.size() < 2) continue;
      for (const Observation observation : point.track)
        points_by_view_[get_view_index(observation)].push_back({&point, observation.keypoint});
    }
  }

  [[nodiscard]] int get_view_index(Observation observation) const {
    return view_index_by_image_id_.at(observation.image_id);
  }
  [[nodiscard]] std::span<const ViewPoint> get_points(std::size_t view_index) const {
    return points_by_view_[view_index];
  }

 private:
  std::unordered_map<std::uint32_t, int> view_index_by_image_id_;
  std::vector<std::vector<ViewPoint>> points_by_view_;
};

}  // namespace rayknit::mvs
