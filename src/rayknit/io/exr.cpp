#include "rayknit/io/exr.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <tinyexr.h>

#include <algorithm>
#include <memory>
#include <span>

#include "rayknit/core/error.h"

namespace rayknit::io {
namespace {

/// libtinyexr is loaded on first use and not linked, since few runs need it.
void* find_tinyexr_function(const char* name) {
  static void* const library = [] {
    void* const debian_library = dlopen("libtinyexr.so.1d", RTLD_NOW | RTLD_LOCAL);
    return debian_library != nullptr ? debian_library : dlopen("libtinyexr.so", RTLD_NOW | RTLD_LOCAL);
  }();
  void* const address = library != nullptr ? dlsym(library, name) : nullptr;
  if (address == nullptr) throw InputError("it is an OpenEXR image, which needs libtinyexr; install libtinyexr1d");
  return address;
}

/// Evaluates to a pointer to the libtinyexr function `name`, with the type that the header declares.
#define RAYKNIT_TINYEXR(name) reinterpret_cast<decltype(name)*>(find_tinyexr_function(#name))

void check_exr_status(int status) {
  if (status == TINYEXR_SUCCESS) return;
  throw InputError(fmt::format(
      "the OpenEXR data is truncated, corrupt or unsupported (TinyEXR status {}); copy or export it again", status));
}

std::size_t select_exr_channel(std::span<const EXRChannelInfo> channels) {
  for (const std::string_view name : {"Z", "R", "Y"}) {
    const auto channel = std::ranges::find_if(channels, [&](const EXRChannelInfo& info) { return info.name == name; });
    if (channel != channels.end()) return channel - channels.begin();
  }
  return 0;
}

void require_supported_exr(const EXRHeader& header, std::size_t file_bytes) {
  const std::int64_t width = std::int64_t{header.data_window.max_x} - header.data_window.min_x + 1;
  const std::int64_t height = std::int64_t{header.data_window.max_y} - header.data_window.min_y + 1;
  if (std::min(width, height) < 1 || std::max(width, height) > max_image_side)
    throw InputError(fmt::format("it has {} x {} pixels; the limit is {} per side", width, height, max_image_side));
  const auto is_floating_point = [](const EXRChannelInfo& channel) {
    return channel.pixel_type == TINYEXR_PIXELTYPE_HALF || channel.pixel_type == TINYEXR_PIXELTYPE_FLOAT;
  };
  if (header.tiled != 0 || header.multipart != 0 || header.non_image != 0 || header.num_channels < 1 ||
      !std::ranges::all_of(std::span(header.channels, header.num_channels), is_floating_point))
    throw InputError("the OpenEXR image must have one part of scan lines, with floating-point channels");
  // TinyEXR allocates the image before it reads a pixel. Even a constant image needs a byte for this many samples.
  constexpr std::size_t max_samples_per_byte = 4096;
  if (static_cast<std::size_t>(width * height) * header.num_channels > max_samples_per_byte * file_bytes) {
    throw InputError(fmt::format("it is truncated or corrupt: {} bytes cannot contain {} x {} pixels of {} channels",
                                 file_bytes, width, height, header.num_channels));
  }
}

}  // namespace

Image<float> decode_exr_channel(std::string_view bytes) {
  const auto* const data = reinterpret_cast<const unsigned char*>(bytes.data());
  EXRVersion version{};
  check_exr_status(RAYKNIT_TINYEXR(ParseEXRVersionFromMemory)(&version, data, bytes.size()));
  EXRHeader header{};
  const std::unique_ptr<EXRHeader, int (*)(EXRHeader*)> header_handle(&header, RAYKNIT_TINYEXR(FreeEXRHeader));
  check_exr_status(RAYKNIT_TINYEXR(ParseEXRHeaderFromMemory)(&header, &version, data, bytes.size(), nullptr));
  require_supported_exr(header, bytes.size());
  std::fill_n(header.requested_pixel_types, header.num_channels, TINYEXR_PIXELTYPE_FLOAT);

  EXRImage image{};
  // After an error, TinyEXR frees this many channels, but it sets the count only on success.
  image.num_channels = header.num_channels;
  check_exr_status(RAYKNIT_TINYEXR(LoadEXRImageFromMemory)(&image, &header, data, bytes.size(), nullptr));
  const std::unique_ptr<EXRImage, int (*)(EXRImage*)> image_handle(&image, RAYKNIT_TINYEXR(FreeEXRImage));
  const std::size_t channel = select_exr_channel({header.channels, static_cast<std::size_t>(header.num_channels)});
  Image<float> result(image.width, image.height);
  std::copy_n(reinterpret_cast<const float*>(image.images[channel]), result.pixels(), result.values.data());
  return result;
}

}  // namespace rayknit::io
