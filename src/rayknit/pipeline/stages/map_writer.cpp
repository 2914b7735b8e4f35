#include "rayknit/pipeline/stages/map_writer.h"

#include <algorithm>

#include "rayknit/io/colmap_map_file.h"
#include "rayknit/io/mask_file.h"
#include "rayknit/pipeline/stages/workspace_files.h"

namespace rayknit::pipeline {
namespace {

/// A map file, with its channels among those of a DeviceDepthView.
struct MapFileFormat {
  const char* name;
  int first_channel, channel_count;
  Image<float> DepthMap::* image;
};

constexpr std::array map_file_formats = {MapFileFormat{"depth", 0, 1, &DepthMap::depth},
                                         MapFileFormat{"normal", 1, 3, &DepthMap::normal},
                                         MapFileFormat{"confidence", 4, 1, &DepthMap::confidence}};

/// `values` has the same number of rows of each channel.
void copy_map_rows(int first_row, std::span<const float> values, Image<float>& image) {
  const std::size_t size = values.size() / image.channels;
  for (int channel = 0; channel < image.channels; ++channel)
    std::ranges::copy(values.subspan(channel * size, size), &image.at(0, first_row, channel));
}

}  // namespace

std::vector<Path> list_map_files(const StageRunner& runner, const std::string& image_name, mvs::MapKind kind) {
  const Workspace names = runner.get_output_names();
  std::vector<Path> files;
  for (const MapFileFormat& format : map_file_formats) {
    files.push_back(kind == mvs::MapKind::filtered ? names.get_map_path(format.name, image_name)
                                                   : names.get_unfiltered_map_path(format.name, image_name));
  }
  if (kind == mvs::MapKind::filtered && runner.get_options().dmb) {
    for (const char* file : {"disp.dmb", "normals.dmb"})
      files.push_back(names.get_gipuma_map_directory(image_name) / file);
  }
  for (Path& file : files) file = file.lexically_normal();
  return files;
}

MapWriter::MapWriter(StageRunner& runner, int thread_count)
    : runner_(runner),
      images_(std::get<PosedImages>(runner.get_data().input)),
      plan_(runner.get_data().plan.value()),
      staging_(runner.open_staging_workspace()),
      log_(runner.get_staged_file_log()),
      written_files_(runner.open_checkpoint().is_resumed() ? log_.read() : Manifest()),
      exporter_(runner.get_context(), plan_.views, thread_count),
      pool_(runner.get_context(), {.thread_count = thread_count,
                                   .buffer_bytes = mvs::MapExporter::get_buffer_bytes(runner.get_context()),
                                   .has_low_priority = true}) {}

void MapWriter::write_image(int view_index, const mvs::SharedBlob& layer) {
  if (are_written(std::array{get_image_name(view_index)})) return;
  submit([=, this](TransferChannel& channel) {
    write_image_file(view_index, [&] {
      return std::make_shared<const Photo>(exporter_.export_photo(channel, layer, plan_.views[view_index].camera));
    });
  });
}

void MapWriter::write_masked_image(int view_index, Photo photo) {
  const std::string& image_name = plan_.model.images[view_index].name;
  const Path mask_name = get_view_mask_path(runner_.get_output_names(), image_name).lexically_normal();
  if (are_written(std::array{get_image_name(view_index), mask_name})) return;
  while (std::ssize(jobs_) >= pool_.get_options().thread_count) wait_for_oldest_job();
  submit([=, this, photo = std::make_shared<const Photo>(std::move(photo))](TransferChannel& /*channel*/) {
    write_mask(get_view_mask_path(staging_, image_name), *photo);
    log_.append(std::array{mask_name});
    write_image_file(view_index, [&] { return photo; });
  });
}

void MapWriter::write_maps(int view_index, const mvs::SharedBlob& layer) {
  for (const mvs::MapKind kind : {mvs::MapKind::filtered, mvs::MapKind::unfiltered}) {
    if (kind == mvs::MapKind::unfiltered && !runner_.get_options().keep_unfiltered) continue;
    if (are_written(list_map_files(runner_, plan_.model.images[view_index].name, kind))) continue;
    submit([=, this](TransferChannel& channel) { write_map_files(channel, view_index, layer, kind); });
  }
}

void MapWriter::finish() {
  for (const auto job_count = static_cast<double>(jobs_.size()); !jobs_.empty();) {
    wait_for_oldest_job();
    runner_.get_context().report_progress("write", 1 - static_cast<double>(jobs_.size()) / job_count);
  }
}

bool MapWriter::are_written(std::span<const Path> names) const {
  return std::ranges::all_of(names, [&](const Path& name) { return written_files_.contains(name.string()); });
}

Path MapWriter::get_image_name(int view_index) const {
  return (runner_.get_output_names().get_image_directory() / plan_.model.images[view_index].name).lexically_normal();
}

void MapWriter::submit(TransferPool::Task task) {
  while (!jobs_.empty() && jobs_.front().is_finished()) wait_for_oldest_job();
  jobs_.push_back(pool_.submit(std::move(task)));
}

void MapWriter::wait_for_oldest_job() {
  const TransferJob job = std::move(jobs_.front());
  jobs_.pop_front();
  job.wait();
}

void MapWriter::write_image_file(int view_index, const std::function<std::shared_ptr<const Photo>()>& get_photo) const {
  const Path name = get_image_name(view_index);
  write_view_image(staging_.get_directory() / name, images_, plan_.faces[view_index].image_index,
                   plan_.views[view_index].camera, get_photo);
  log_.append(std::array{name});
}

void MapWriter::write_map_files(TransferChannel& channel, int view_index, const mvs::SharedBlob& layer,
                                mvs::MapKind kind) const {
  const PosedImage& image = plan_.model.images[view_index];
  const StereoView& view = plan_.views[view_index];
  const std::vector<Path> names = list_map_files(runner_, image.name, kind);
  std::deque<io::ColmapMapFile> files;
  for (const MapFileFormat& format : map_file_formats) {
    files.emplace_back(staging_.get_directory() / names[files.size()], view.camera.width, view.camera.height,
                       format.channel_count);
  }
  // Gipuma's files interleave the channels, so they are written from a complete map.
  const std::span gipuma_names = std::span(names).subspan(files.size());
  DepthMap map;
  if (!gipuma_names.empty()) map.reshape(view.camera.width, view.camera.height);
  exporter_.export_map(channel, layer, view, kind, [&](int first_row, std::span<const float> channels) {
    const std::size_t size = channels.size() / mvs::ExportMap::channel_count;
    for (std::size_t i = 0; i < files.size(); ++i) {
      const MapFileFormat& format = map_file_formats.at(i);
      const std::span values = channels.subspan(format.first_channel * size, format.channel_count * size);
      files[i].write_rows(first_row, values);
      if (!gipuma_names.empty()) copy_map_rows(first_row, values, map.*format.image);
    }
  });
  for (std::size_t i = 0; i < files.size(); ++i) log_.append_hashed(names[i], files[i].commit());
  if (gipuma_names.empty()) return;
  write_gipuma_maps(staging_.get_gipuma_map_directory(image.name), image.camera_from_world, map);
  log_.append(gipuma_names);
}

}  // namespace rayknit::pipeline
