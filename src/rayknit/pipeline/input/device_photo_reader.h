#pragma once

#include <memory>
#include <vector>

#include "rayknit/pipeline/input/posed_images.h"

namespace rayknit::pipeline {

/// Where JPEG files are decoded. The pixels are the same.
enum class JpegDecoding { fastest, host, device };

/// Reads photos into device memory, ahead of its caller and within the host's budget. A GPU decodes the JPEG files that
/// cameras write, and host threads decode the others.
class DevicePhotoReader {
 public:
  /// `context` and `images` must outlive the reader.
  DevicePhotoReader(const Context& context, const PosedImages& images, std::vector<std::size_t> image_indices,
                    JpegDecoding decoding = JpegDecoding::fastest);
  ~DevicePhotoReader();

  /// Stores images.read_photo() of the next of `image_indices` in `pixels`, which is device memory, and returns whether
  /// a pixel is masked. If the image cannot be read, it throws one InputError that lists all such images of the reader.
  bool read_next(Rgba* pixels);

 private:
  class Pipeline;
  std::unique_ptr<Pipeline> pipeline_;
};

/// Returns whether JpegDecoding::fastest tries to decode the image on the device, if that is a GPU.
bool prefers_gpu_decoding(const Threads& threads, const PosedImages& images, std::size_t image_index);

}  // namespace rayknit::pipeline
