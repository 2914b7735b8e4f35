#include "rayknit/pipeline/stages/cloud_writer.h"

#include <algorithm>

#include "rayknit/pipeline/stages/workspace_files.h"

namespace rayknit::pipeline {
namespace {

constexpr std::size_t cloud_chunk_point_count = huge_page_bytes / sizeof(CloudPoint);

int count_cloud_writer_threads(const Context& context) {
  // Each file takes one write at a time, which this many threads keep busy. Each thread has under 10 MiB of buffers.
  constexpr std::size_t max_thread_count = 8, budget_per_thread = std::size_t{64} << 20;
  return min(context.threads().count(),
             static_cast<int>(std::clamp<std::size_t>(context.get_remaining_host_memory() / budget_per_thread, 1,
                                                      max_thread_count)));
}

std::vector<CloudPart> renumber_views_for_colmap(std::vector<CloudPart> parts, const Model& model) {
  const std::vector<std::uint32_t> order = compute_colmap_image_order(model);
  std::vector<std::uint32_t> colmap_indices(order.size());
  for (std::uint32_t i = 0; i < order.size(); ++i) colmap_indices[order[i]] = i;
  for (CloudPart& part : parts) {
    for (std::uint32_t& view_index : part.views) view_index = colmap_indices[view_index];
  }
  return parts;
}

io::CloudEncoder make_cloud_encoder(const mvs::FusedCloud& fused_cloud, const Model& model) {
  Cloud cloud = fused_cloud.get_cloud();
  cloud.coordinate_system = model.coordinate_system;
  return {cloud, fused_cloud.size()};
}

}  // namespace

CloudWriter::CloudWriter(StageRunner& runner, const mvs::FusedCloud& cloud)
    : runner_(runner),
      parts_(renumber_views_for_colmap(cloud.get_cloud().parts, runner.get_data().plan->model)),
      encoder_(make_cloud_encoder(cloud, runner.get_data().plan->model)),
      cloud_file_(runner.open_staging_workspace().get_cloud_path()),
      visibility_file_(runner.open_staging_workspace().get_visibility_path()),
      buffers_(count_cloud_writer_threads(runner.get_context())),
      cloud_thread_(runner.get_context(), {}),
      visibility_thread_(runner.get_context(), {}),
      pool_(runner.get_context(), {.thread_count = static_cast<int>(buffers_.size())}) {
  const std::uint64_t point_count = cloud.size();
  cloud_file_.write_at(0, std::as_bytes(std::span(encoder_.get_header())));
  visibility_file_.write_at(0, std::as_bytes(std::span(&point_count, 1)));
  std::promise<std::size_t> header_end;
  header_end.set_value(sizeof point_count);
  std::shared_future<std::size_t> visibility_offset = header_end.get_future();
  for (std::size_t part_index = 0, first_in_cloud = 0; part_index < parts_.size(); ++part_index) {
    const mvs::SharedBlob& points = cloud.get_points(part_index);
    const std::size_t part_size = points.size() / sizeof(CloudPoint);
    for (std::size_t first = 0; first < part_size; first += cloud_chunk_point_count) {
      const Chunk chunk{.part_index = part_index,
                        .first_in_part = first,
                        .first_in_cloud = first_in_cloud + first,
                        .point_count = min(cloud_chunk_point_count, part_size - first),
                        .visibility_begin = visibility_offset,
                        .visibility_end = std::make_shared<std::promise<std::size_t>>()};
      visibility_offset = chunk.visibility_end->get_future();
      job_.add(pool_.submit([this, points, chunk](TransferChannel& channel) { write_chunk(channel, points, chunk); }));
    }
    first_in_cloud += part_size;
  }
}

void CloudWriter::finish() {
  job_.wait();
  const std::uint64_t cloud_hash = cloud_file_.commit(), visibility_hash = visibility_file_.commit();
  // A cloud at a path of the user's choice is not in the runner's staging directory.
  if (!runner_.get_settings().names.cloud.empty()) return;
  runner_.get_staged_file_log().append_hashed(runner_.get_output_names().get_cloud_path(), cloud_hash);
  runner_.get_staged_file_log().append_hashed(runner_.get_output_names().get_visibility_path(), visibility_hash);
}

void CloudWriter::write_chunk(TransferChannel& channel, const mvs::SharedBlob& part_points, const Chunk& chunk) {
  const CloudPart& part = parts_[chunk.part_index];
  ThreadBuffers& buffers = buffers_[channel.get_index()];
  const std::span bytes = part_points.read_on_host(channel, chunk.first_in_part * sizeof(CloudPoint),
                                                   chunk.point_count * sizeof(CloudPoint), buffers.points);
  const std::span points(reinterpret_cast<const CloudPoint*>(bytes.data()), chunk.point_count);
  const std::size_t cloud_bytes = points.size() * encoder_.get_record_bytes();
  const std::size_t visibility_bytes = io::count_visibility_bytes(points);
  chunk.visibility_end->set_value(chunk.visibility_begin.get() + visibility_bytes);
  buffers.cloud_records.resize(cloud_bytes);
  buffers.visibility_records.resize(visibility_bytes);
  encoder_.encode_points(part.origin, points, buffers.cloud_records.data());
  io::encode_visibility(part.views, points, buffers.visibility_records.data());
  const std::size_t cloud_offset = encoder_.get_offset(chunk.first_in_cloud);
  const std::size_t visibility_offset = chunk.visibility_begin.get();
  cloud_file_.add_to_hash(cloud_offset, buffers.cloud_records);
  visibility_file_.add_to_hash(visibility_offset, buffers.visibility_records);

  TransferJob writes = cloud_thread_.submit(
      [&](TransferChannel& /*channel*/) { cloud_file_.write_unhashed(cloud_offset, buffers.cloud_records); });
  writes.add(visibility_thread_.submit([&](TransferChannel& /*channel*/) {
    visibility_file_.write_unhashed(visibility_offset, buffers.visibility_records);
  }));
  writes.wait();
}

}  // namespace rayknit::pipeline
