#include <fmt/format.h>
#include <webp/decode.h>
#include <webp/encode.h>

#include <memory>

#include "rayknit/core/error.h"
#include "rayknit/io/photo.h"

namespace rayknit {

Photo decode_webp(std::string_view bytes, bool decodes_pixels) {
  const auto require = [](bool condition) {
    if (!condition) throw InputError("the WebP data is truncated or corrupt; copy or export it again");
  };
  const auto* const data = reinterpret_cast<const std::uint8_t*>(bytes.data());
  WebPBitstreamFeatures features{};
  require(WebPGetFeatures(data, bytes.size(), &features) == VP8_STATUS_OK);
  if (features.has_animation != 0) throw InputError("it is an animated WebP file; extract its frames as still images");
  Photo photo = blank_photo(features.width, features.height);
  if (!decodes_pixels) return photo;
  require(WebPDecodeRGBAInto(data, bytes.size(), reinterpret_cast<std::uint8_t*>(photo.values.data()),
                             photo.pixels() * sizeof(Rgba), photo.width * static_cast<int>(sizeof(Rgba))) != nullptr);
  round_alpha(photo);
  return photo;
}

std::string encode_webp(const Photo& photo, AlphaOutput alpha) {
  constexpr float quality = 95;
  std::uint8_t* bytes = nullptr;
  const std::size_t size = alpha == AlphaOutput::keep
                               ? WebPEncodeRGBA(reinterpret_cast<const std::uint8_t*>(photo.values.data()), photo.width,
                                                photo.height, 4 * photo.width, quality, &bytes)
                               : WebPEncodeRGB(reinterpret_cast<const std::uint8_t*>(without_alpha(photo).c_str()),
                                               photo.width, photo.height, 3 * photo.width, quality, &bytes);
  const std::unique_ptr<std::uint8_t, decltype(&WebPFree)> buffer_handle(bytes, WebPFree);
  if (size == 0) {
    throw Error(fmt::format("cannot encode a WebP image of {} x {}; the format's limit is {} pixels per side",
                            photo.width, photo.height, WEBP_MAX_DIMENSION));
  }
  return {bytes, bytes + size};
}

}  // namespace rayknit
