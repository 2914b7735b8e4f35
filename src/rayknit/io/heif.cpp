#include <dlfcn.h>
#include <fmt/format.h>
#include <libheif/heif.h>

#include <bit>
#include <cstring>
#include <memory>

#include "rayknit/core/error.h"
#include "rayknit/io/exif.h"
#include "rayknit/io/photo.h"

namespace rayknit {
namespace {

/// libheif is loaded on first use and not linked. It depends on several large codecs, which would slow the start of
/// every run, and some distributions build it with an encoder that is under the GPL.
class HeifLibrary {
 public:
  /// Throws InputError if the library is not installed.
  static const HeifLibrary& get_instance() {
    static const HeifLibrary library;
    return library;
  }

  template <class Function>
  Function* find_function(const char* name) const {
    void* const address = dlsym(handle_, name);
    if (address == nullptr)
      throw InputError(fmt::format("the installed libheif has no {}; upgrade it, or convert the image to JPEG", name));
    return reinterpret_cast<Function*>(address);
  }

 private:
  HeifLibrary() : handle_(dlopen("libheif.so.1", RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr) {
      throw InputError(fmt::format(
          "it is a HEIC image, which needs libheif ({}); install libheif1, or convert it to JPEG", dlerror()));
    }
    // This call loads the codec plugins. Versions before 1.13 have neither.
    if (void* const initialize = dlsym(handle_, "heif_init"))
      reinterpret_cast<heif_error (*)(void*)>(initialize)(nullptr);
  }

  void* handle_;
};

/// Evaluates to a pointer to the libheif function `name`, with the type that the header declares.
#define RAYKNIT_HEIF(name) HeifLibrary::get_instance().find_function<decltype(name)>(#name)

void check_heif_status(const heif_error& status) {
  if (status.code == heif_error_Ok) return;
  throw InputError(fmt::format(
      "the HEIC data is truncated, corrupt or unsupported ({}); copy it again, or convert it to JPEG", status.message));
}

/// The result refers to `bytes`.
std::shared_ptr<heif_image_handle> open_primary_heif_item(std::string_view bytes) {
  const std::shared_ptr<heif_context> context(RAYKNIT_HEIF(heif_context_alloc)(), RAYKNIT_HEIF(heif_context_free));
  check_heif_status(
      RAYKNIT_HEIF(heif_context_read_from_memory_without_copy)(context.get(), bytes.data(), bytes.size(), nullptr));
  heif_image_handle* primary_item = nullptr;
  check_heif_status(RAYKNIT_HEIF(heif_context_get_primary_image_handle)(context.get(), &primary_item));
  return {primary_item, [context, release = RAYKNIT_HEIF(heif_image_handle_release)](auto* item) { release(item); }};
}

}  // namespace

std::string io::read_heif_exif(std::string_view bytes) {
  const std::shared_ptr<heif_image_handle> item = open_primary_heif_item(bytes);
  heif_item_id id = 0;
  if (RAYKNIT_HEIF(heif_image_handle_get_list_of_metadata_block_IDs)(item.get(), "Exif", &id, 1) != 1) return {};
  std::string block(RAYKNIT_HEIF(heif_image_handle_get_metadata_size)(item.get(), id), '\0');
  if (RAYKNIT_HEIF(heif_image_handle_get_metadata)(item.get(), id, block.data()).code != heif_error_Ok) return {};
  // The block starts with the big-endian offset of the TIFF header from the end of that field.
  std::uint32_t offset = 0;
  if (block.size() < sizeof offset) return {};
  std::memcpy(&offset, block.data(), sizeof offset);
  return block.substr(std::min(sizeof offset + std::byteswap(offset), block.size()));
}

Photo decode_heif(std::string_view bytes, bool decodes_pixels) {
  const std::shared_ptr<heif_image_handle> item = open_primary_heif_item(bytes);
  Photo photo = blank_photo(RAYKNIT_HEIF(heif_image_handle_get_width)(item.get()),
                            RAYKNIT_HEIF(heif_image_handle_get_height)(item.get()));
  if (!decodes_pixels) return photo;

  heif_image* decoded_image = nullptr;
  check_heif_status(RAYKNIT_HEIF(heif_decode_image)(item.get(), &decoded_image, heif_colorspace_RGB,
                                                    heif_chroma_interleaved_RGBA, nullptr));
  const std::shared_ptr<heif_image> image(decoded_image, RAYKNIT_HEIF(heif_image_release));
  const int width = RAYKNIT_HEIF(heif_image_get_width)(image.get(), heif_channel_interleaved);
  const int height = RAYKNIT_HEIF(heif_image_get_height)(image.get(), heif_channel_interleaved);
  int row_bytes = 0;
  const std::uint8_t* const rows =
      RAYKNIT_HEIF(heif_image_get_plane_readonly)(image.get(), heif_channel_interleaved, &row_bytes);
  if (rows == nullptr || width != photo.width || height != photo.height) {
    throw InputError(
        fmt::format("the HEIC header declares {} x {} pixels, but the data has {} x {}; convert it to JPEG",
                    photo.width, photo.height, width, height));
  }
  for (int y = 0; y < height; ++y)
    std::memcpy(&photo.at(0, y), rows + std::ptrdiff_t{y} * row_bytes, width * sizeof(Rgba));
  round_alpha(photo);
  return photo;
}

#undef RAYKNIT_HEIF

}  // namespace rayknit
