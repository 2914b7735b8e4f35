#pragma once

// libjpeg's state, with its errors as exceptions.

#include <cstdio>
#include <string_view>

// libjpeg's header needs <cstdio>.
#include <jpeglib.h>

namespace rayknit::io {

/// Returns `error_manager` after making it throw InputError for an error or for lost data.
jpeg_error_mgr* initialize_error_manager(jpeg_error_mgr& error_manager);

template <class State>
struct JpegCodec {
  JpegCodec() { state.err = initialize_error_manager(error_manager); }
  JpegCodec(const JpegCodec&) = delete;
  JpegCodec& operator=(const JpegCodec&) = delete;
  ~JpegCodec() { jpeg_destroy(reinterpret_cast<j_common_ptr>(&state)); }

  jpeg_error_mgr error_manager{};
  State state{};
};

/// Creates the decoder of `file`, and reads up to the data of the first scan.
void read_jpeg_header(std::string_view file, jpeg_decompress_struct& decoder);

}  // namespace rayknit::io
