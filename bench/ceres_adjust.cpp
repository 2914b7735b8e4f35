// The baseline: solves a BAL file with Ceres, and prints the cost over time as JSON.
// usage: ceres_adjust FILE dense|sparse|iterative THREADS [ITERATIONS]

#include <ceres/ceres.h>
#include <ceres/rotation.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rayknit/core/timer.h"
#include "rayknit/io/bundle_file.h"

namespace {

struct ReprojectionError {
  template <class T>
  bool operator()(const T* camera, const T* point, T* error) const {
    T q[3];
    ceres::AngleAxisRotatePoint(camera, point, q);
    const T depth = q[2] + camera[5];
    const T x = (q[0] + camera[3]) / depth;
    const T y = (q[1] + camera[4]) / depth;
    const T s = x * x + y * y;
    const T scale = camera[6] * (1. + s * (camera[7] + s * camera[8]));
    error[0] = scale * x - pixel.x;
    error[1] = scale * y - pixel.y;
    return true;
  }

  rayknit::Vec2d pixel;
};

void solve_bal_file(const std::vector<std::string>& arguments) {
  rayknit::Bundle bundle = rayknit::read_bundle(rayknit::Threads(0), arguments.at(1)).bundle;
  std::vector<std::array<double, 9>> cameras;
  for (const rayknit::BundleImage& image : bundle.images) {
    const auto [rotation, t] = bundle.camera_from_world(image);
    const rayknit::Vec3d r = rotation.vector();
    const std::vector<double>& intrinsics = bundle.cameras[image.camera].parameters;
    cameras.push_back({r.x, r.y, r.z, t.x, t.y, t.z, intrinsics[0], intrinsics[3], intrinsics[4]});
  }

  const rayknit::Timer timer;
  ceres::Problem problem;
  ceres::Solver::Options options;
  options.linear_solver_ordering = std::make_shared<ceres::ParameterBlockOrdering>();
  for (const rayknit::BundleObservation& observation : bundle.observations) {
    double* camera = cameras[observation.image].data();
    double* point = &bundle.points[observation.point].x;
    problem.AddResidualBlock(
        new ceres::AutoDiffCostFunction<ReprojectionError, 2, 9, 3>(new ReprojectionError{observation.pixel}), nullptr,
        camera, point);
    options.linear_solver_ordering->AddElementToGroup(point, 0);
    options.linear_solver_ordering->AddElementToGroup(camera, 1);
  }
  const std::map<std::string, ceres::LinearSolverType> solvers = {
      {"dense", ceres::DENSE_SCHUR}, {"sparse", ceres::SPARSE_SCHUR}, {"iterative", ceres::ITERATIVE_SCHUR}};
  options.linear_solver_type = solvers.at(arguments.at(2));
  options.preconditioner_type = ceres::SCHUR_JACOBI;
  options.num_threads = std::stoi(arguments.at(3));
  options.max_num_iterations = arguments.size() > 4 ? std::stoi(arguments[4]) : 100;
  options.logging_type = ceres::SILENT;
  const double setup_seconds = timer.get_elapsed_seconds();
  ceres::Solver::Summary summary;
  ceres::Solve(options, &problem, &summary);

  std::vector<std::string> trace;
  double cost = summary.initial_cost;
  for (const ceres::IterationSummary& iteration : summary.iterations) {
    cost = std::min(cost, iteration.cost);
    trace.push_back(
        fmt::format(R"({{"seconds": {}, "cost": {}}})", setup_seconds + iteration.cumulative_time_in_seconds, cost));
  }
  fmt::print("{{\"final_cost\": {}, \"trace\": [{}]}}\n", summary.final_cost, fmt::join(trace, ", "));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    solve_bal_file({argv, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
