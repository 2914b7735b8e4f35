#include "rayknit/georef/map_projection.h"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "rayknit/core/error.h"
#include "rayknit/estimation/least_squares.h"
#include "rayknit/geometry/geodesy.h"
#include "rayknit/georef/crs.h"

namespace rayknit::georef {

/// A cubic polynomial that replaces a smooth function within a cube about the origin.
class CubicApproximation {
 public:
  /// Fits it to samples of `function`.
  CubicApproximation(double radius, const auto& function) : radius_(radius), offset_(function({0, 0, 0})) {
    constexpr std::array grid = {-1., -0.6, 0., 0.6, 1.};
    std::vector<std::pair<Vec3d, Vec3d>> samples;
    std::array<NormalEquations<term_count>, 3> equations{NormalEquations<term_count>(), NormalEquations<term_count>(),
                                                         NormalEquations<term_count>()};
    for (std::size_t i = 0; i < grid.size() * grid.size() * grid.size(); ++i) {
      const Vec3d point = radius * Vec3d{grid[i % grid.size()], grid[i / grid.size() % grid.size()],
                                         grid[i / grid.size() / grid.size()]};
      const Vec3d residual = offset_ - samples.emplace_back(point, function(point)).second;
      equations[0].add_residual(residual.x, compute_terms(point));
      equations[1].add_residual(residual.y, compute_terms(point));
      equations[2].add_residual(residual.z, compute_terms(point));
    }
    const Terms x = equations[0].compute_step(), y = equations[1].compute_step(), z = equations[2].compute_step();
    for (std::size_t i = 0; i < term_count; ++i) coefficients_[i] = {x[i], y[i], z[i]};
    for (const auto& [point, value] : samples) {
      const double error = norm(evaluate_at(point) - value);
      max_error_ = std::isfinite(error) ? max(max_error_, error) : HUGE_VAL;
    }
  }

  [[nodiscard]] double get_max_error() const { return max_error_; }
  [[nodiscard]] bool contains(Vec3d point) const {
    return max(max(abs(point.x), abs(point.y)), abs(point.z)) <= radius_;
  }

  [[nodiscard]] Vec3d evaluate_at(Vec3d point) const {
    const Terms terms = compute_terms(point);
    Vec3d sum{0, 0, 0};
    for (std::size_t i = 0; i < term_count; ++i) sum = sum + terms[i] * coefficients_[i];
    return offset_ + sum;
  }

 private:
  static constexpr std::size_t term_count = 20;
  using Terms = std::array<double, term_count>;

  [[nodiscard]] Terms compute_terms(Vec3d point) const {
    const auto [x, y, z] = 1 / radius_ * point;
    const double xx = x * x, yy = y * y, zz = z * z, xy = x * y;
    return {1,      x,      y,      z,      xx,     yy,     zz,     xy,     x * z,  y * z,
            xx * x, xx * y, xx * z, yy * x, yy * y, yy * z, zz * x, zz * y, zz * z, xy * z};
  }

  double radius_;
  Vec3d offset_;
  std::array<Vec3d, term_count> coefficients_{};
  double max_error_ = 0;
};

namespace {

CrsDescription describe_projected_crs(const Crs& crs, std::string_view definition) {
  if (!crs.is_geographic()) return crs.describe();
  throw InputError(fmt::format(
      "`crs` '{:.100}' is a geographic coordinate system, in degrees; maps need a projected one, such as a UTM zone",
      definition));
}

}  // namespace

class MapProjection::Implementation {
 public:
  Implementation(Vec3d origin, std::string_view definition)
      : origin_(origin), crs_(definition, "`crs`"), description_(describe_projected_crs(crs_, definition)) {
    // The grids of a datum shift are not smooth, and may need a smaller cube.
    constexpr std::array radii_m = {8000., 2000., 500.};
    constexpr double max_error_m = 0.0005;
    if (!crs_.is_usable_at(origin)) {
      throw InputError(fmt::format(
          "`crs` '{:.100}' ({:.100}) does not cover the scene at latitude {:.4f}, longitude {:.4f}; its UTM zone is {}",
          definition, description_.name, origin.x, origin.y, select_utm_crs(origin)));
    }
    for (const double radius_m : radii_m) {
      approximation_.emplace(radius_m, [&](Vec3d point) { return project_exactly(point); });
      if (approximation_->get_max_error() * description_.meters_per_unit <= max_error_m) break;
      approximation_.reset();
    }
    const Mat3d jacobian = compute_jacobian({0, 0, 0});
    if (!(determinant(jacobian) > 0)) {
      throw InputError(fmt::format("`crs` '{:.100}' ({:.100}) has left-handed axes; use its east-north variant",
                                   definition, description_.name));
    }
    inverse_jacobian_ = inverse(jacobian);
    map_origin_ = project({0, 0, 0});
  }

  [[nodiscard]] const CrsDescription& get_description() const { return description_; }

  [[nodiscard]] Vec3d project(Vec3d point) const {
    return approximation_ && approximation_->contains(point) ? approximation_->evaluate_at(point)
                                                             : project_exactly(point);
  }

  /// Newton's method with the origin's Jacobian. Each step multiplies the error by the distance over the Earth's
  /// radius.
  [[nodiscard]] Vec3d unproject(Vec3d map_point) const {
    constexpr int max_iteration_count = 20;
    constexpr double tolerance_m = 1e-4;
    Vec3d point = inverse_jacobian_ * (map_point - map_origin_);
    for (int i = 0; i < max_iteration_count; ++i) {
      const Vec3d step = inverse_jacobian_ * (map_point - project(point));
      point = point + step;
      if (dot(step, step) < square(tolerance_m)) break;
    }
    return point;
  }

  /// Central differences over one meter.
  [[nodiscard]] Mat3d compute_jacobian(Vec3d point) const {
    const auto differentiate = [&](Vec3d step) { return project(point + step) - project(point - step); };
    return {differentiate({0.5, 0, 0}), differentiate({0, 0.5, 0}), differentiate({0, 0, 0.5})};
  }

 private:
  [[nodiscard]] Vec3d project_exactly(Vec3d point) const {
    const Vec3d position = convert_to_geodetic(origin_, point);
    const std::scoped_lock lock(crs_mutex_);
    return crs_.convert_from_geodetic(position);
  }

  Vec3d origin_;
  Crs crs_;
  CrsDescription description_;
  mutable std::mutex crs_mutex_;
  std::optional<CubicApproximation> approximation_;
  Mat3d inverse_jacobian_{};
  Vec3d map_origin_{0, 0, 0};
};

std::string select_utm_crs(Vec3d geodetic_position) {
  constexpr int zone_count = 60;
  constexpr double zone_width_deg = 6;
  const double latitude = geodetic_position.x;
  if (latitude > 84) return "EPSG:5041";
  if (latitude < -80) return "EPSG:5042";
  const int zone = static_cast<int>((std::remainder(geodetic_position.y, 360) + 180) / zone_width_deg) % zone_count + 1;
  return fmt::format("EPSG:{}{:02}", latitude >= 0 ? 326 : 327, zone);
}

CrsDescription describe_map_crs(std::string_view crs) { return describe_projected_crs(Crs(crs, "`crs`"), crs); }

MapProjection::MapProjection(const CoordinateSystem& system, std::string_view crs) {
  if (!system.geodetic_origin) {
    throw InputError(
        "maps need a georeferenced model, and this one is not; reconstruct it from photos with GPS positions (with "
        "`adjust` if their poses are given), or with control points in `gcp`");
  }
  const Vec3d origin = *system.geodetic_origin;
  implementation_ = std::make_shared<Implementation>(origin, crs.empty() ? select_utm_crs(origin) : std::string(crs));
}

const CrsDescription& MapProjection::get_crs() const { return implementation_->get_description(); }

Vec3d MapProjection::convert_to_map(Vec3d local_point) const { return implementation_->project(local_point); }

Vec3d MapProjection::convert_to_local(Vec3d map_point) const { return implementation_->unproject(map_point); }

void MapProjection::convert_to_map(const Threads& threads, std::span<Vec3d> points) const {
  constexpr std::size_t chunk_size = 1 << 14;
  threads.for_each_chunk(points.size(), chunk_size, [&](std::size_t begin, std::size_t end) {
    for (Vec3d& point : points.subspan(begin, end - begin)) point = implementation_->project(point);
  });
}

Mat3d MapProjection::compute_jacobian(Vec3d local_point) const {
  return implementation_->compute_jacobian(local_point);
}

}  // namespace rayknit::georef
