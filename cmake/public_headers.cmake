# The headers that are installed, relative to src/rayknit.

# Those that docs/cpp.md lists.
set(RAYKNIT_PUBLIC_HEADERS
  bundle/anchored/adjust.h bundle/pose_graph/solve.h bundle/sparse/adjust.h io/bundle_file.h io/calibration.h
  io/colmap_map.h io/colmap_model.h io/depth_file.h io/depth_image.h io/euroc_sensor.h io/file.h io/image_lists.h
  io/mesh_formats.h io/photo.h io/ply.h io/ply_reader.h io/pose_matrices.h io/posed_photos.h io/recording.h
  io/timed_files.h io/trajectory.h io/video_file.h io/view_lists.h pipeline/adjust.h pipeline/convert.h
  pipeline/reconstruct.h stereo/fuse.h stereo/stereo.h stereo/views.h surface/normals.h surface/photo_mesh.h
  track/correlation.h track/depth_tracker.h track/frame_geometry.h track/video_tracker.h)

# Those that they include.
set(RAYKNIT_INDIRECT_HEADERS
  bundle/loss.h bundle/sparse/intrinsics.h bundle/sparse/options.h compute/backend.h compute/context.h
  compute/key_pair.h compute/sampler.h compute/scalar.h compute/target.h compute/view.h core/array.h
  core/communicator.h core/error.h core/threads.h geometry/camera.h geometry/frame_pose.h geometry/pinhole_intrinsics.h
  geometry/pose.h geometry/projection.h geometry/vector.h georef/summary.h pipeline/export/map_report.h
  pipeline/report/report.h scene/bundle.h scene/cloud.h scene/coordinate_system.h scene/image.h scene/mesh.h
  scene/model.h scene/rgbd.h scene/source_rule.h scene/textured_mesh.h scene/video.h stereo/depth_maps.h
  stereo/options.h surface/tsdf/render.h surface/tsdf/slab.h surface/tsdf/volume.h synthetic/options.h
  synthetic/scene.h synthetic/score.h track/loop_closure/tracking_quality.h track/rgbd/icp_result.h)

list(TRANSFORM RAYKNIT_PUBLIC_HEADERS PREPEND "${PROJECT_SOURCE_DIR}/src/rayknit/")
list(TRANSFORM RAYKNIT_INDIRECT_HEADERS PREPEND "${PROJECT_SOURCE_DIR}/src/rayknit/")
