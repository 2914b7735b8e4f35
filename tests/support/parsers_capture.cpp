// Samples of what cameras and phones write.

#include "rayknit/compute/buffer.h"
#include "rayknit/io/dataset/file_tree.h"
#include "rayknit/io/depth_image.h"
#include "rayknit/io/exif.h"
#include "rayknit/io/exr.h"
#include "rayknit/io/file/lzfse.h"
#include "rayknit/io/jpeg_scan_reader.h"
#include "rayknit/io/mask_file.h"
#include "rayknit/io/mp4_index.h"
#include "rayknit/io/photo_metadata.h"
#include "support/exif.h"
#include "support/parser_catalog.h"
#include "support/phone_files.h"

namespace rayknit {
namespace {

ExifContents make_sample_exif() {
  return {.image = {{EXIF_TAG_MAKE, make_exif_text("DJI")},
                    {EXIF_TAG_MODEL, make_exif_text("FC6310")},
                    {EXIF_TAG_ORIENTATION, make_exif_short(6)}},
          .photo = {{EXIF_TAG_DATE_TIME_ORIGINAL, make_exif_text("2020:02:29 10:20:30")},
                    {EXIF_TAG_SUB_SEC_TIME_ORIGINAL, make_exif_text("25")},
                    {EXIF_TAG_FOCAL_LENGTH, make_exif_rationals({8.8})},
                    {EXIF_TAG_PIXEL_X_DIMENSION, make_exif_short(3000)},
                    {EXIF_TAG_FOCAL_PLANE_X_RESOLUTION, make_exif_rationals({227})},
                    {EXIF_TAG_FOCAL_PLANE_RESOLUTION_UNIT, make_exif_short(4)},
                    {EXIF_TAG_FOCAL_LENGTH_IN_35MM_FILM, make_exif_short(24)}},
          .gps = {{EXIF_TAG_GPS_LATITUDE_REF, make_exif_text("S")},
                  {EXIF_TAG_GPS_LATITUDE, make_exif_rationals({33, 51, 25.5})},
                  {EXIF_TAG_GPS_LONGITUDE, make_exif_rationals({151, 12, 55})},
                  {EXIF_TAG_GPS_ALTITUDE, make_exif_rationals({101.5})}}};
}

void add_metadata_samples(SampleCatalog& catalog) {
  const std::string xmp = R"(<r drone-dji:DewarpData="2020-01-01;2000,2001,1.5,-2,-0.2,0.1,0,0,0" drone-dji:RtkFlag="50"
drone-dji:RtkStdLat="0.01" drone-dji:RtkStdLon="0.02" drone-dji:RtkStdHgt="0.03" drone-dji:GpsLatitude="-33.8"
drone-dji:CalibratedOpticalCenterX="1500"><drone-dji:AbsoluteAltitude>+99.5</drone-dji:AbsoluteAltitude></r>)";
  catalog.set_parser_name("metadata");
  catalog.add("drone.jpg", encode_tagged_jpeg(Photo(3, 2), make_sample_exif(), xmp), [](const Path& path) {
    const io::PhotoMetadata photo = io::read_photo_metadata(path);
    return ValuePrinter::print_values(photo.device, photo.zoom, photo.camera, photo.gps_coordinates, photo.altitude_m,
                                      photo.capture_time, photo.gps_deviations_m);
  });

  // These containers have no pixels, so that no decoder rejects a mutation before the metadata is read.
  const auto read_blocks = [](const Path& path) {
    const std::string bytes = read_file(path);
    if (io::detect_image_format(bytes) == io::ImageFormat::heif) throw InputError("libheif parses this format");
    const io::MetadataBlocks blocks = io::find_metadata_blocks(bytes);
    const io::ExifTags tags(blocks);
    const std::optional<double> minutes = tags.get_number(EXIF_IFD_GPS, EXIF_TAG_GPS_LATITUDE, 1);
    if (!minutes) throw InputError("the file has no latitude");
    return ValuePrinter::print_values(minutes, tags.get_text(EXIF_IFD_0, EXIF_TAG_MODEL), std::string(blocks.xmp));
  };
  const std::string exif = make_sample_exif().encode();
  const auto size = static_cast<std::uint32_t>(exif.size());
  catalog.add("tags.tif", exif, read_blocks);
  catalog.add("tags.png", "\x89PNG\r\n\x1a\n" + to_raw_bytes(std::byteswap(size)) + "eXIf" + exif, read_blocks);
  catalog.add("tags.webp", "RIFF....WEBPXMP " + to_raw_bytes(4) + "<r/>EXIF" + to_raw_bytes(size) + exif, read_blocks);
}

/// Throws std::logic_error if the kernels accept a file and libjpeg does not give the same pixels.
Photo decode_jpeg_with_kernels(const Path& path) {
  static const Context context({.device = "cpu", .threads = 1});
  const std::string bytes = read_file(path);
  const std::optional<jpeg::Scan> scan = io::extract_jpeg_scan(bytes);
  if (!scan) throw InputError("the scan is irregular");
  const Buffer<Rgba> pixels(context, std::size_t{1} * scan->frame.width * scan->frame.height);
  if (!jpeg::decode_scan(context, *scan, 1, pixels.data())) throw InputError("the coded data is irregular");
  try {
    Photo expected = decode_jpeg(bytes);
    if (std::ranges::equal(expected.values, pixels.download_first(pixels.size()))) return expected;
  } catch (const InputError& error) {
    throw std::logic_error(fmt::format("the kernels accept a file that libjpeg rejects: {}", error.what()));
  }
  throw std::logic_error("the kernels' pixels differ from libjpeg's");
}

void add_jpeg_scan_samples(SampleCatalog& catalog) {
  Photo photo(21, 17);
  for (unsigned i = 0; Rgba& pixel : photo.values) {
    pixel = rgba(i * i % 256, 3 * i % 256, i / 2);
    ++i;
  }
  catalog.set_parser_name("jpeg-scan");
  catalog.add("scan.jpg", encode_jpeg(photo), decode_jpeg_with_kernels);
}

void add_netpbm_samples(SampleCatalog& catalog) {
  catalog.set_parser_name("netpbm");
  catalog.add("text.pbm", "P1\n# mask\n3 2\n010\n1 1 0", read_mask);
  catalog.add("text.ppm", "P3 2 1 15 0 7 15 1 2 3", read_mask);
  catalog.add("binary.pbm", "P4 9 2\n\x55\x80\xf0\x01", read_mask);
  catalog.add("binary.pgm", "P5 2 1 1000\n\x01\x02\x03\x04", read_mask);
  catalog.add("binary.ppm", "P6 2 1 255\nabcdef", read_mask);
}

template <class T>
Image<T> make_constant_map(T value) {
  Image<T> map(8, 6);
  std::ranges::fill(map.values, value);
  return map;
}

void add_zip_samples(SampleCatalog& catalog) {
  const TemporaryDirectory directory;
  write_file(directory / "metadata", make_lzfse_sample_bytes(100));
  write_file(directory / "rgbd/0.depth", std::string(200, 'a'));
  const auto read_entries = [](const Path& path) {
    const io::FileTree files(path);
    std::vector<std::string> contents;
    for (const Path& root : files.list_root_candidates()) {
      for (const Path& entry : files.list_files(root)) contents.push_back(files.read_bytes(entry));
    }
    return contents;
  };
  catalog.set_parser_name("zip");
  for (const auto& [name, options] :
       {std::pair("stored.zip", "compression=store"), {"zip64.zip", "compression=deflate,zip64"}}) {
    const auto write = [&](const Path& path) { write_zip_of_directory(directory.path(), path, "scan/", options); };
    catalog.add(name, capture_written_bytes(write), read_entries);
  }
}

std::string encode_mp4_box(const char* type, const std::string& contents) {
  return to_raw_bytes(std::byteswap(static_cast<std::uint32_t>(contents.size() + 8))) + type + contents;
}

void add_container_samples(SampleCatalog& catalog) {
  catalog.set_parser_name("lzfse");
  for (const auto& [size, hex] : lzfse_samples) {
    catalog.add(fmt::format("{}.lzfse", size), decode_hex_bytes(hex),
                [](const Path& path) { return io::decompress_lzfse(read_file(path), 1 << 16); });
  }

  catalog.set_parser_name("exr");
  catalog.add("depth.exr", encode_uncompressed_exr(make_constant_map(1.5f)),
              [](const Path& path) { return io::decode_exr_channel(read_file(path)); });

  const std::string sizes = encode_mp4_box("stbl", encode_mp4_box("stsz", to_raw_bytes(0, 0, std::byteswap(5))));
  const std::string media = encode_mp4_box("mdia", encode_mp4_box("minf", encode_mp4_box("vmhd", "1") + sizes));
  catalog.set_parser_name("mp4");
  catalog.add("rgb.mp4", encode_mp4_box("ftyp", "isom") + encode_mp4_box("moov", encode_mp4_box("trak", media)),
              [](const Path& path) {
                if (const std::optional<std::size_t> frame_count = io::count_mp4_frames(path)) return *frame_count;
                throw InputError("the file has no index");
              });
}

/// The recording is the directory that is `level_count` levels above the file.
auto make_recording_parser(int level_count) {
  return [level_count](Path path) {
    for (int i = 0; i < level_count; ++i) path = path.parent_path();
    const Recording recording = open_recording(get_single_thread_pool(), path);
    std::string text = ValuePrinter::print_values(recording.frames, Camera::from(recording.sensor.depth_camera));
    for (std::size_t i = 0; i < recording.frames.size(); ++i)
      text += ValuePrinter::print_values(recording.frames[i].world_from_camera, read_frame(recording, i).colour.width);
    return text;
  };
}

void add_phone_samples(SampleCatalog& catalog) {
  const std::string color = encode_jpeg(Photo(16, 12)), confidence = encode_png(make_constant_map(rgba(2, 2, 2)));
  const std::string depth =
      capture_written_bytes([](const Path& path) { write_depth_image(path, make_constant_map<std::uint16_t>(1500)); });

  SampleFiles stray = {{"depth/000000.png", depth},
                       {"depth/000001.png", depth},
                       {"confidence/000000.png", confidence},
                       {"camera_matrix.csv", "1400.5, 0.0, 960.0\n0.0, 1400.5, 720.0\n0.0, 0.0, 1.0\n"},
                       {"odometry.csv",
                        "timestamp, frame, x, y, z, qx, qy, qz, qw\n7.5, 000000, nan, nan, nan, nan, nan, nan, nan\n"
                        "7.6, 000001, 1, 2, 3, 0, 0.6, 0, 0.8\n"}};
  catalog.set_parser_name("stray-scanner");
  catalog.add("camera_matrix.csv", stray.at("camera_matrix.csv"), make_recording_parser(1), stray);
  catalog.add("odometry.csv",
              "timestamp, frame, x, y, z, qx, qy, qz, qw, fx, fy, cx, cy, distortion_center_x, distortion_center_y\n"
              "7.5, 000000, 0, 0, 0, 0, 0, 0, 1, 1400, 1400, 960, 720, , \n"
              "7.6, 000001, 1, 2, 3, 0, 0.6, 0, 0.8, 1410, 1410, 961, 719, , \n",
              make_recording_parser(1), stray);

  const std::string raw_depth = encode_stored_lzfse(make_constant_map(1.5f));
  const SampleFiles record3d = {
      {"rgbd/0.jpg", color},
      {"rgbd/0.depth", raw_depth},
      {"rgbd/1.depth", raw_depth},
      {"rgbd/0.conf", encode_stored_lzfse(make_constant_map<std::uint8_t>(2))},
      {"metadata", R"({"w":16,"h":12,"dw":8,"dh":6,"fps":60,"K":[13,0,0,0,13,0,8,6,1],"frameTimestamps":[0.5,0.6],
"poses":[[0,0,0,1,0,0,0],[0,0.6,0,0.8,1,2,3]],"perFrameIntrinsicCoeffs":[[13,13,8,6],[13.5,13.5,8.1,6]]})"}};
  catalog.set_parser_name("record3d");
  catalog.add("metadata", record3d.at("metadata"), make_recording_parser(1), record3d);
  catalog.add("rgbd/0.depth", raw_depth, make_recording_parser(2), record3d);

  const std::string camera = R"({"width":16,"height":12,"fx":13.5,"fy":13.5,"cx":8,"cy":6,"t_00":0,"t_01":-1,"t_02":0,
"t_03":0.5,"t_10":1,"t_11":0,"t_12":0,"t_13":2,"t_20":0,"t_21":0,"t_22":1,"t_23":-3.25})";
  catalog.set_parser_name("polycam");
  catalog.add("keyframes/cameras/100.json", camera, make_recording_parser(3),
              {{"keyframes/cameras/200.json", camera},
               {"keyframes/images/100.jpg", color},
               {"keyframes/depth/100.png", depth},
               {"keyframes/depth/200.png", depth},
               {"keyframes/confidence/100.png", confidence}});
}

}  // namespace

void add_capture_samples(SampleCatalog& catalog) {
  for (const auto add_samples : {add_metadata_samples, add_jpeg_scan_samples, add_netpbm_samples, add_zip_samples,
                                 add_container_samples, add_phone_samples})
    add_samples(catalog);
}

}  // namespace rayknit
