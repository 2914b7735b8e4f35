#include <nanobind/stl/vector.h>

#include "call.h"
#include "rayknit/bundle/pose_graph/solve.h"
#include "rayknit/track/frame_geometry.h"

namespace rayknit::python {
namespace {

using nb::handle;

/// The identifiers are MegaSaM's. Its model 2 is a pinhole of which only the focal length is adjusted.
ProjectionModel to_projection_model(int model_id) {
  if (!is_in_range(model_id, 3))
    throw InputError(fmt::format("model_id is {}, and must be 0 or 2 (pinhole), or 1 (unified)", model_id));
  return model_id == 1 ? ProjectionModel::unified : ProjectionModel::pinhole;
}

DisparityMaps read_disparity_maps(ArrayCall& call, handle poses, handle disps, handle intrinsics, int model_id = 0) {
  return {call.get_merged_view<const float, 2>(poses, "poses"),
          call.get_merged_view<const float, 2>(intrinsics, "intrinsics"), call.get_view<const float, 3>(disps, "disps"),
          to_projection_model(model_id)};
}

nb::object run_frame_distance(handle poses, handle disps, handle intrinsics, handle ii, handle jj, float beta,
                              int model_id) {
  ArrayCall call(poses, "poses");
  const DisparityMaps maps = read_disparity_maps(call, poses, disps, intrinsics, model_id);
  const Indices hosts = call.get_indices(ii, "ii");
  const Indices targets = call.get_indices(jj, "jj");
  const auto distances = call.allocate_result<float>({hosts.size()});
  call.run([&](const Context& context) { frame_distance(context, maps, hosts, targets, beta, distances.view); });
  return distances.array;
}

nb::object run_covis_distance(handle poses, handle disps, handle intrinsics, handle ii) {
  ArrayCall call(poses, "poses");
  const DisparityMaps maps = read_disparity_maps(call, poses, disps, intrinsics);
  const Indices frames = call.get_indices(ii, "ii");
  const auto distances = call.allocate_result<float>({frames.size()});
  call.run([&](const Context& context) { compute_covisibility_distances(context, maps, frames, distances.view); });
  return distances.array;
}

nb::tuple run_bi_inter(handle scales, handle grids) {
  ArrayCall call(scales, "scales");
  const auto nodes = call.get_view<const float, 3>(scales, "scales");
  const auto positions = call.get_view<const float, 4>(grids, "grids");
  const auto [grid_count, height, width, coordinate_count] = positions.shape;
  const auto values = call.allocate_result<float>({grid_count, height, width});
  const auto jacobians = call.allocate_result<float>({grid_count, height, width, nodes.shape[1], nodes.shape[2]});
  call.run([&](const Context& context) { interpolate_grids(context, nodes, positions, values.view, jacobians.view); });
  return nb::make_tuple(values.array, jacobians.array);
}

nb::tuple run_projmap(handle poses, handle disps, handle intrinsics, handle ii, handle jj) {
  ArrayCall call(poses, "poses");
  const DisparityMaps maps = read_disparity_maps(call, poses, disps, intrinsics);
  const Indices hosts = call.get_indices(ii, "ii");
  const Indices targets = call.get_indices(jj, "jj");
  const auto [frame_count, height, width] = maps.disparities.shape;
  const auto positions = call.allocate_result<float>({hosts.size(), height, width, 3});
  const auto valid = call.allocate_result<float>({hosts.size(), height, width, 1});
  const View<float, 3> flags = view_of(valid.view.data, {hosts.size(), height, width});
  call.run([&](const Context& context) { projmap(context, maps, hosts, targets, positions.view, flags); });
  return nb::make_tuple(positions.array, valid.array);
}

nb::object run_depth_filter(handle poses, handle disps, handle intrinsics, handle ix, handle thresh,
                            const std::vector<int>& offsets, int model_id) {
  ArrayCall call(poses, "poses");
  const DisparityMaps maps = read_disparity_maps(call, poses, disps, intrinsics, model_id);
  const Indices frames = call.get_indices(ix, "ix");
  const auto thresholds = call.get_view<const float, 1>(thresh, "thresh");
  const auto counts =
      call.allocate_result<float>({frames.size(), maps.disparities.shape[1], maps.disparities.shape[2]});
  call.run([&](const Context& context) { depth_filter(context, maps, frames, thresholds, offsets, counts.view); });
  return counts.array;
}

nb::object run_iproj(handle poses, handle disps, handle intrinsics, int model_id) {
  ArrayCall call(poses, "poses");
  const DisparityMaps maps = read_disparity_maps(call, poses, disps, intrinsics, model_id);
  const auto [frame_count, height, width] = maps.disparities.shape;
  const auto points = call.allocate_result<float>({frame_count, height, width, 3});
  call.run([&](const Context& context) { iproj(context, maps, points.view); });
  return points.array;
}

/// DPVO's convention reads only the first row of the intrinsics, and adds a batch axis to the result.
enum class Convention { native, dpvo };

template <Convention convention>
nb::object run_reproject(handle poses, handle patches, handle intrinsics, handle ii, handle jj, handle kk) {
  ArrayCall call(poses, "poses");
  const auto pose_view = call.get_merged_view<const float, 2>(poses, "poses");
  const auto patch_view = call.get_merged_view<const float, 4>(patches, "patches");
  auto cameras = call.get_merged_view<const float, 2>(intrinsics, "intrinsics");
  if (convention == Convention::dpvo) cameras.shape[0] = std::min<std::int64_t>(cameras.shape[0], 1);
  const Indices hosts = call.get_indices(ii, "ii");
  const Indices targets = call.get_indices(jj, "jj");
  const Indices patch_of_edge = call.get_indices(kk, "kk");
  const std::int64_t side = patch_view.shape[3];
  const auto result = [&] {
    if constexpr (convention == Convention::dpvo) {
      return call.allocate_result<float>({1, hosts.size(), 2, side, side});
    } else {
      return call.allocate_result<float>({hosts.size(), 2, side, side});
    }
  }();
  const View<float, 4> positions = view_of(result.view.data, {hosts.size(), 2, side, side});
  call.run([&](const Context& context) {
    reproject(context, pose_view, cameras, patch_view, hosts, targets, patch_of_edge, positions);
  });
  return result.array;
}

nb::tuple run_neighbors(handle group, handle key) {
  ArrayCall call(group, "group");
  const Indices groups = call.get_indices(group, "group");
  const Indices keys = call.get_indices(key, "key");
  const auto previous = call.allocate_result<std::int64_t>({groups.size()});
  const auto next = call.allocate_result<std::int64_t>({groups.size()});
  call.run([&](const Context& context) { neighbors(context, groups, keys, previous.view, next.view); });
  return nb::make_tuple(previous.array, next.array);
}

nb::object run_solve_system(handle by_first, handle by_second, handle ii, handle jj, handle res, double ep, double lm,
                            std::int64_t freen) {
  // DPVO's callers pass arrays on different devices.
  const auto copy_to_host = [](handle array, const char* name) {
    return get_array_library(array, name).to_numpy(array);
  };
  const auto move_to_res_device = [&](handle array, const char* name) {
    return get_array_library(array, name).move_to_device_of(array, res);
  };
  const nb::object host_ii = copy_to_host(ii, "ii");
  ArrayCall host_call(host_ii, "ii");
  ArrayCall call(res, "res");
  const PoseGraph graph{call.get_view<const float, 3>(move_to_res_device(by_first, "J_i"), "J_i"),
                        call.get_view<const float, 3>(move_to_res_device(by_second, "J_j"), "J_j"),
                        host_call.get_indices(host_ii, "ii"), host_call.get_indices(copy_to_host(jj, "jj"), "jj"),
                        call.get_view<const float, 2>(res, "res")};
  const PoseGraphStep step =
      call.run([&](const Context& context) { return solve_pose_graph(context, graph, {ep, lm, freen}); });
  const auto delta = call.allocate_result<float>({step.nodes, graph.by_first.shape[2]});
  call.run([&](const Context& context) {
    context.backend().upload(delta.view.data, step.values.data(), step.values.size() * sizeof(float));
  });
  return delta.array;
}

}  // namespace

void bind_geometry(nb::module_& module) {
  module.def("frame_distance", run_frame_distance, make_nullable_arg("poses"), make_nullable_arg("disps"),
             make_nullable_arg("intrinsics"), make_nullable_arg("ii"), make_nullable_arg("jj"), nb::arg("beta") = 0.3,
             nb::arg("model_id") = 0,
             R"(Returns [E]: the mean flow in pixels from each frame ii to frame jj.

The flow of the full motion has the weight `beta`, and that of the translation alone 1 - beta. The distance is 1000 if
over a quarter of the points have a depth in frame jj below a quarter of that in frame ii.

`model_id` is 0 or 2 for a pinhole, and 1 for the unified model of Mei and Rives, whose fifth intrinsic is xi.)");
  module.def("_covis_distance", run_covis_distance, make_nullable_arg("poses"), make_nullable_arg("disps"),
             make_nullable_arg("intrinsics"), make_nullable_arg("ii"));
  module.def("_bi_inter", run_bi_inter, make_nullable_arg("scales"), make_nullable_arg("grids"));
  module.def("projmap", run_projmap, make_nullable_arg("poses"), make_nullable_arg("disps"),
             make_nullable_arg("intrinsics"), make_nullable_arg("ii"), make_nullable_arg("jj"),
             R"(Returns (coords [E, H, W, 3], valid [E, H, W, 1]): (x, y, 0) of each pixel of frame ii in frame jj.

`valid` is one where the depth in frame jj is over a quarter of that in frame ii.)");
  module.def("depth_filter", run_depth_filter, make_nullable_arg("poses"), make_nullable_arg("disps"),
             make_nullable_arg("intrinsics"), make_nullable_arg("ix"), make_nullable_arg("thresh"),
             nb::arg("offsets") = std::vector{-3, -2, -1, 1, 2, 3}, nb::arg("model_id") = 0,
             R"(Returns [M, H, W]: for each pixel of frames ix, the number of consistent frames at `offsets`.

A frame is consistent if one of the four pixels around the projection has a depth within thresh[m] of the point's.
`model_id` is that of `frame_distance`.)");
  module.def("iproj", run_iproj, make_nullable_arg("poses"), make_nullable_arg("disps"),
             make_nullable_arg("intrinsics"), nb::arg("model_id") = 0,
             "Returns [N, H, W, 3]: each pixel's back-projection, transformed by its frame's pose. Pass "
             "world_from_camera poses to get world coordinates. `model_id` is that of `frame_distance`.");
  module.def("reproject", run_reproject<Convention::native>, make_nullable_arg("poses"), make_nullable_arg("patches"),
             make_nullable_arg("intrinsics"), make_nullable_arg("ii"), make_nullable_arg("jj"), make_nullable_arg("kk"),
             "Returns [E, 2, p, p]: x and y in frame jj of each pixel of patch kk of frame ii.");
  module.def("_dpvo_reproject", run_reproject<Convention::dpvo>, make_nullable_arg("poses"),
             make_nullable_arg("patches"), make_nullable_arg("intrinsics"), make_nullable_arg("ii"),
             make_nullable_arg("jj"), make_nullable_arg("kk"));
  module.def("neighbors", run_neighbors, make_nullable_arg("group"), make_nullable_arg("key"),
             R"(Returns (prev, next): the indices of each entry's neighbors within its group, or -1 at either end.

A group is ordered by `key`, and then by index.)");
  module.def("solve_system", run_solve_system, make_nullable_arg("J_i"), make_nullable_arg("J_j"),
             make_nullable_arg("ii"), make_nullable_arg("jj"), make_nullable_arg("res"),
             nb::arg("ep") = PoseGraphOptions().absolute_damping, nb::arg("lm") = PoseGraphOptions().relative_damping,
             nb::arg("freen") = PoseGraphOptions().free_nodes,
             R"(Returns [nodes, n]: one Gauss-Newton step of a pose graph, computed in float64 on the device of `res`.

Edge e has the error res[e], with derivatives J_i[e] and J_j[e], each [m, n], by nodes ii[e] and jj[e]. The diagonal a
becomes (1 + lm) a + ep. If `freen` is not negative, only the first `freen` nodes are free.)");
}

}  // namespace rayknit::python
