#include "rayknit/io/photo_metadata.h"

#include <fmt/format.h>

#include "rayknit/io/calibration.h"
#include "rayknit/io/dataset/photo_listing.h"
#include "rayknit/io/exif.h"
#include "support/devices.h"
#include "support/exif.h"
#include "support/files.h"

namespace rayknit {
namespace {

class PhotoMetadataTest : public testing::Test {
 protected:
  [[nodiscard]] io::PhotoMetadata read_metadata(const std::string& bytes) const {
    write_file(directory / "photo", bytes);
    return io::read_photo_metadata(directory / "photo");
  }
  /// The photo's diagonal is 100 pixels.
  [[nodiscard]] io::PhotoMetadata read_jpeg_metadata(const std::string& xmp = {}) const {
    return read_metadata(encode_tagged_jpeg(Photo(80, 60), exif, xmp));
  }

  TemporaryDirectory directory;
  ExifContents exif{.image = {{EXIF_TAG_MAKE, make_exif_text("Maker  ")},
                              {EXIF_TAG_MODEL, make_exif_text(std::string("X1\0\0\0", 5))},
                              {EXIF_TAG_ORIENTATION, make_exif_short(6)}},
                    .photo = {{EXIF_TAG_FOCAL_LENGTH, make_exif_rationals({5})},
                              {EXIF_TAG_FOCAL_LENGTH_IN_35MM_FILM, make_exif_short(28)},
                              {EXIF_TAG_DATE_TIME_ORIGINAL, make_exif_text("1970:02:01 01:02:03")},
                              {EXIF_TAG_SUB_SEC_TIME_ORIGINAL, make_exif_text("025")}},
                    .gps = {{EXIF_TAG_GPS_LATITUDE_REF, make_exif_text("S")},
                            {EXIF_TAG_GPS_LATITUDE, make_exif_rationals({33, 30, 36})},
                            {EXIF_TAG_GPS_LONGITUDE_REF, make_exif_text("W")},
                            {EXIF_TAG_GPS_LONGITUDE, make_exif_rationals({70, 15, 0})},
                            {EXIF_TAG_GPS_ALTITUDE_REF, {1, 1, "\1"}},
                            {EXIF_TAG_GPS_ALTITUDE, make_exif_rationals({12.5})}}};
};

TEST_F(PhotoMetadataTest, EveryContainerGivesTheDeviceFocalLengthPositionAndTime) {
  const std::string block = exif.encode();
  const auto block_size = static_cast<std::uint32_t>(block.size());
  // The PNG chunk follows the 33 bytes of the signature and the header. libpng skips it for its wrong checksum.
  const std::string png =
      encode_png(Photo(80, 60)).insert(33, encode_exif_integer(std::byteswap(block_size)) + "eXIf" + block + "0000");
  std::string webp = encode_webp(Photo(80, 60)) + "EXIF" + encode_exif_integer(block_size) + block;
  webp.resize(webp.size() + webp.size() % 2);
  webp.replace(4, 4, encode_exif_integer(static_cast<std::uint32_t>(webp.size() - 8)));
  // The TIFF file's tags follow more than the 64 KiB that libexif reads.
  ExifContents tiff = exif;
  tiff.image.insert({{EXIF_TAG_IMAGE_WIDTH, make_exif_short(80)},
                     {EXIF_TAG_IMAGE_LENGTH, make_exif_short(60)},
                     {EXIF_TAG_BITS_PER_SAMPLE, make_exif_short(8)},
                     {EXIF_TAG_PHOTOMETRIC_INTERPRETATION, make_exif_short(1)},
                     {EXIF_TAG_STRIP_OFFSETS, make_exif_short(8)},
                     {EXIF_TAG_STRIP_BYTE_COUNTS, make_exif_short(4800)}});
  for (const std::string& bytes :
       {encode_tagged_jpeg(Photo(80, 60), exif), png, webp, tiff.encode(std::string(100'000, 'x'))}) {
    SCOPED_TRACE(bytes.substr(1, 3));
    const io::PhotoMetadata metadata = read_metadata(bytes);
    EXPECT_EQ(metadata.header.orientation, 6);
    EXPECT_EQ(metadata.device, "Maker X1");
    EXPECT_NEAR(metadata.camera.value().paraxial().fx, 28 * 100 / 43.27, 1e-9);
    EXPECT_NEAR(metadata.gps_coordinates.value().x, -33.51, 1e-9);
    EXPECT_NEAR(metadata.gps_coordinates.value().y, -70.25, 1e-9);
    EXPECT_EQ(metadata.altitude_m, -12.5);
    EXPECT_NEAR(metadata.capture_time.value(), 31 * 86'400 + 3723.025, 1e-6);
  }
}

TEST_F(PhotoMetadataTest, TheSensorResolutionIsScaledToAResizedPhoto) {
  exif.photo[EXIF_TAG_FOCAL_LENGTH_IN_35MM_FILM] = make_exif_short(0);
  EXPECT_FALSE(read_jpeg_metadata().camera.has_value());
  // At 200 pixels per millimeter, the focal length was 1000 pixels in the original of 800 x 600.
  exif.photo.insert({{EXIF_TAG_FOCAL_PLANE_X_RESOLUTION, make_exif_rationals({2000})},
                     {EXIF_TAG_FOCAL_PLANE_RESOLUTION_UNIT, make_exif_short(3)},
                     {EXIF_TAG_PIXEL_X_DIMENSION, make_exif_short(600)},
                     {EXIF_TAG_PIXEL_Y_DIMENSION, make_exif_short(800)}});
  EXPECT_NEAR(read_jpeg_metadata().camera.value().paraxial().fx, 100, 1e-9);
  // Pillow writes a changed value as a double.
  exif.photo[EXIF_TAG_FOCAL_PLANE_X_RESOLUTION] = {12, 1, encode_exif_integer(std::bit_cast<std::uint64_t>(3000.))};
  EXPECT_NEAR(read_jpeg_metadata().camera.value().paraxial().fx, 150, 1e-9);
}

TEST_F(PhotoMetadataTest, DjiPropertiesAreAttributesOrElements) {
  const auto make_xmp = [](std::string_view attributes, std::string_view elements) {
    return fmt::format(R"(<?xpacket begin=""?><x:xmpmeta><rdf:RDF><rdf:Description {}>{}</rdf:Description></rdf:RDF>)"
                       R"(</x:xmpmeta>  <?xpacket end="w"?>)",
                       attributes, elements);
  };
  // The calibration is for an original that is ten times as large.
  const std::string calibration = R"(drone-dji:CalibratedOpticalCenterX="400.0"
      drone-dji:DewarpData=" 2018-09-04;660.0,661.0,-5.0,+10.0,-0.27,0.11,0.001,0.002,-0.03")";
  const io::PhotoMetadata metadata =
      read_jpeg_metadata(make_xmp(calibration + R"( drone-dji:GpsLongtitude="8.5")",
                                  "<drone-dji:AbsoluteAltitude>+410.25</drone-dji:AbsoluteAltitude>"));
  EXPECT_EQ(metadata.altitude_m, 410.25);
  EXPECT_EQ(metadata.gps_coordinates.value().y, 8.5);
  const std::vector<double> expected = {66, 66.1, 39.5, 31, -0.27, 0.11, 0.001, 0.002, -0.03, 0, 0, 0};
  EXPECT_THAT(metadata.camera.value().parameters, testing::Pointwise(testing::DoubleNear(1e-9), expected));
  EXPECT_EQ(read_jpeg_metadata(make_xmp(calibration + R"( drone-dji:DewarpFlag="1")", "")).camera.value().model,
            CameraModel::simple_radial);

  const std::string rtk = R"(drone-dji:RtkStdLat="0.012" drone-dji:RtkStdLon="0.014" drone-dji:RtkStdHgt="0.03")";
  const Vec2d deviations =
      read_jpeg_metadata(make_xmp(rtk + R"( drone-dji:RtkFlag="50")", "")).gps_deviations_m.value();
  EXPECT_EQ(deviations.x, 0.014);
  EXPECT_EQ(deviations.y, 0.03);
  EXPECT_FALSE(read_jpeg_metadata(make_xmp(rtk + R"( drone-dji:RtkFlag="0")", "")).gps_deviations_m.has_value());
}

TEST_F(PhotoMetadataTest, AWidePhotoHasTheFocalLengthOfTheUncroppedSensor) {
  EXPECT_NEAR(read_metadata(encode_tagged_jpeg(Photo(80, 45), exif)).camera.value().paraxial().fx, 28 * 100 / 43.27,
              1e-9);
}

TEST_F(PhotoMetadataTest, APositionWithoutAFixOrOutOfRangeIsIgnored) {
  exif.gps[EXIF_TAG_GPS_LATITUDE] = make_exif_rationals({91, 0, 0});
  EXPECT_FALSE(read_jpeg_metadata().gps_coordinates.has_value());
  exif.gps[EXIF_TAG_GPS_LATITUDE] = exif.gps[EXIF_TAG_GPS_LONGITUDE] = make_exif_rationals({0, 0, 0});
  EXPECT_FALSE(read_jpeg_metadata().gps_coordinates.has_value());
}

TEST_F(PhotoMetadataTest, DamagedMetadataNeverThrows) {
  for (const std::string& original : {exif.encode(), encode_tagged_jpeg(Photo(8, 8), exif).substr(0, 400)}) {
    EXPECT_EQ(io::ExifTags(io::find_metadata_blocks(original)).get_number(EXIF_IFD_0, EXIF_TAG_ORIENTATION), 6);
    for (std::size_t i = 0; i < original.size(); ++i) {
      std::string damaged = original;
      damaged[i] = '\xFF';
      for (const std::string& bytes : {damaged, original.substr(0, i)})
        EXPECT_NO_THROW(std::ignore = io::ExifTags(io::find_metadata_blocks(bytes)).get_number(EXIF_IFD_GPS, 2, 2));
    }
  }
}

TEST(PhotoListing, IncludesSubdirectoriesButNoMasksOutputsOrLinkCycles) {
  const TemporaryDirectory directory;
  for (const char* name : {"a.jpg", "a.jpg.png", "a.mask.png", "dynamic_mask_a.png", "b.heic.jpg", "._a.jpg", "a.txt",
                           "day 2/a.JPG", "masks/a.png", "excluded/a.png", "out/.rayknit", "out/images/a.jpg"})
    write_file(directory / name, "");
  create_directory_symlink(directory.path(), directory / "day 2/link");
  const auto list_names = [&] {
    const io::PhotoListing listing =
        io::list_photos(io::DatasetDirectory(directory.path()), std::array{directory / "excluded"});
    std::vector<std::string> names;
    for (const Path& file : listing.files) names.push_back(file.lexically_relative(listing.directory).string());
    return names;
  };
  EXPECT_THAT(list_names(), testing::ElementsAre("a.jpg", "b.heic.jpg", "day 2/a.JPG"));
  write_file(directory / "images/left/0.png", "");
  EXPECT_THAT(list_names(), testing::ElementsAre("left/0.png"));
}

TEST(ColmapCalibration, ProjectsLikeItsCamera) {
  const TemporaryDirectory directory;
  const auto read_camera = [&](const std::string& text) {
    write_file(directory / "cameras.txt", text);
    return read_calibration(get_host_threads(), directory / "cameras.txt").lens(64, 48);
  };
  for (const Camera& camera : {Camera{CameraModel::simple_pinhole, 64, 48, {50, 32, 24}},
                               Camera{CameraModel::radial, 64, 48, {50, 32, 24, 0.1, 0.02}},
                               Camera{CameraModel::simple_fisheye, 64, 48, {30, 32, 24}},
                               Camera{CameraModel::opencv_fisheye, 64, 48, {30, 31, 33, 23, 0.1, 0.02, 0.003, 0}}}) {
    std::string line = fmt::format("{} 64 48", get_camera_model_name(camera.model));
    for (const double parameter : camera.parameters) line += fmt::format(" {}", parameter);
    const Vec2d expected = camera.project({0.5, -0.4, 1}).value();
    for (const std::string& text : {line, "# A list of cameras\n1 " + line}) {
      const Vec2d actual = read_camera(text).project({0.5, -0.4, 1}).value();
      EXPECT_LT(std::hypot(actual.x - expected.x, actual.y - expected.y), 1e-9) << text;
    }
  }
  EXPECT_THAT([&] { read_camera("OPENCV 64 48 50 50 32 24"); }, throws_input_error("cameras.txt:1", "8 parameters"));
  EXPECT_THAT([&] { read_camera("FOV 64 48 50 50 32 24 1"); }, throws_input_error("FOV is not supported"));
  EXPECT_THAT([&] { read_camera("1 PINHOLE 64 48 5 5 3 2\n2 PINHOLE 64 48 5 5 3 2"); },
              throws_input_error("several cameras"));
}

}  // namespace
}  // namespace rayknit
