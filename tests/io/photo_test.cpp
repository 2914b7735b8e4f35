#include "rayknit/io/photo.h"

#include "rayknit/io/exif.h"
#include "support/files.h"

namespace rayknit {
namespace {

Photo make_gradient_photo() {
  Photo photo(67, 45);
  for (int y = 0; y < photo.height; ++y) {
    for (int x = 0; x < photo.width; ++x) photo.at(x, y) = rgba(3 * x, 5 * y, 200 - x - y);
  }
  return photo;
}

TEST(Photo, PngAndTiffRoundTripExactly) {
  const TemporaryDirectory directory;
  for (const char* name : {"a.PNG", "a.tif"}) {
    write_photo(directory / name, make_gradient_photo());
    EXPECT_TRUE(read_photo(directory / name) == make_gradient_photo()) << name;
  }
}

TEST(Photo, JpegRoundTripsWithinItsQuantizationError) {
  const Photo photo = make_gradient_photo();
  const Photo decoded = decode_jpeg(encode_jpeg(photo));
  ASSERT_EQ(decoded.values.size(), photo.values.size());
  for (std::size_t i = 0; i < photo.values.size(); ++i) {
    for (int shift = 0; shift < 32; shift += 8) {
      // The tolerance covers quantization and chroma subsampling.
      ASSERT_NEAR(decoded.values[i] >> shift & 255, photo.values[i] >> shift & 255, 6);
    }
  }
}

TEST(Photo, AlphaIsWrittenOnlyOnRequest) {
  const TemporaryDirectory directory;
  Photo photo = make_gradient_photo();
  photo.at(5, 7) = 0;
  for (const char* name : {"a.png", "a.tif", "a.webp"}) {
    write_photo(directory / name, photo);
    EXPECT_EQ(read_photo(directory / name).at(5, 7) >> 24, 255) << name;
    write_photo(directory / name, photo, AlphaOutput::keep);
    EXPECT_EQ(read_photo(directory / name).at(5, 7) >> 24, 0) << name;
    EXPECT_EQ(read_photo(directory / name).at(6, 7) >> 24, 255) << name;
  }
}

TEST(Photo, EveryNetpbmTypeIsDecoded) {
  using namespace std::string_literals;
  const Rgba black = rgba(0, 0, 0), white = rgba(255, 255, 255);
  const std::map<std::string, std::vector<Rgba>> expected_pixels = {
      {"P1\n# comment\n2 2\n10\n0 1\n", {black, white, white, black}},
      {"P4 2 2\n\x80\x40", {black, white, white, black}},
      {"P2 2 1 15\n15 5", {white, rgba(85, 85, 85)}},
      {"P5 2 1 255\n\n\0"s, {rgba(10, 10, 10), black}},
      {"P5 3 1 65535\n\0\0\0\1\x80\0"s, {black, rgba(1, 1, 1), rgba(128, 128, 128)}},
      {"P3 1 1 255 1 2 3", {rgba(1, 2, 3)}},
      {"P6 1 1 255\n\1\2\3", {rgba(1, 2, 3)}}};
  for (const auto& [bytes, pixels] : expected_pixels)
    EXPECT_THAT(decode_pnm(bytes).values, testing::ElementsAreArray(pixels)) << bytes;
  EXPECT_TRUE(decode_pnm(encode_pnm(make_gradient_photo())) == make_gradient_photo());
  EXPECT_THAT([] { decode_pnm("P6 30000 30000 255\nabc"); }, throws_input_error("truncated", "30000 x 30000"));
  EXPECT_THAT([] { decode_pnm("P2 1 1 15 16"); }, throws_input_error("16 exceeds the maximum 15"));
}

/// Returns a file that pillow-heif encoded. The stored image is 128 x 64, red on the left and blue on the right, and
/// its container rotates it clockwise.
std::string make_rotated_heic() {
  const std::string hex_digits =
      "0000001c6674797068656963000000006d696631686569636d696166000001a16d657461000000000000002168646c72000000000000"
      "0000706963740000000000000000000000000000000034696c6f63000000004440000200010000000001c50001000000000000003300"
      "020000000001f8000100000000000000240000003869696e6600000000000200000015696e6665020000000001000068766331000000"
      "0015696e6665020000010002000045786966000000000e7069746d000000000001000000e069707270000000c06970636f0000007868"
      "7663430103700000009000000000001ef000fcfdf8f800000f03600001001840010c01ffff03700000030090000003000003001eba02"
      "40610001002b42010103700000030090000003000003001ea010204165ba924a6b9b8086830200000300320000030002106200010007"
      "4401c172b0224000000013636f6c726e636c780001000d00068000000014697370650000000000000080000000400000001070697869"
      "00000000030808080000000969726f74030000001869706d61000000000000000100010581020304850000001a697265660000000000"
      "00000e636473630002000100010000005f6d6461740000002f2801af09e02336a23ffffbd17dfffedcc7a1feb5b39053ff1550b2fffe"
      "b60c7dfea4b07fff209e46155fffedf80ace000000064578696600004d4d002a00000008000101120003000000010006000000000000";
  std::string bytes;
  for (std::size_t i = 0; i < hex_digits.size(); i += 2)
    bytes += static_cast<char>(std::stoi(hex_digits.substr(i, 2), nullptr, 16));
  return bytes;
}

TEST(Photo, HeicIsDecodedWithItsRotation) {
  const TemporaryDirectory directory;
  const Path path = directory / "rotated.heic";
  write_file(path, make_rotated_heic());
  const Photo photo = read_photo(path);
  ASSERT_EQ(photo.width, 64);
  ASSERT_EQ(photo.height, 128);
  EXPECT_EQ(read_photo_header(path).width, 64);
  EXPECT_EQ(read_photo_header(path).orientation, 1);
  EXPECT_EQ(io::ExifTags(io::find_metadata_blocks(read_file(path))).get_number(EXIF_IFD_0, EXIF_TAG_ORIENTATION), 6);
  EXPECT_GT(photo.at(32, 20) & 255, 240);
  EXPECT_LT(photo.at(32, 20) >> 16 & 255, 15);
  EXPECT_GT(photo.at(32, 108) >> 16 & 255, 240);
  EXPECT_EQ(photo.at(32, 108) >> 24, 255);
  write_file(directory / "a.heic", read_file(path).substr(0, 100));
  EXPECT_THAT([&] { read_photo(directory / "a.heic"); }, throws_input_error("a.heic", "HEIC"));
}

TEST(Photo, TheFormatIsDetectedFromTheContents) {
  const TemporaryDirectory directory;
  write_file(directory / "a.jpg", encode_png(make_gradient_photo()));
  EXPECT_TRUE(read_photo(directory / "a.jpg") == make_gradient_photo());
}

TEST(Photo, ErrorsNameTheFileAndTheCause) {
  const TemporaryDirectory directory;
  const auto read_invalid_file = [&] { read_photo(directory / "bad"); };
  EXPECT_THAT(read_invalid_file, throws_input_error("bad", "No such file"));
  write_file(directory / "bad", "");
  EXPECT_THAT(read_invalid_file, throws_input_error("bad", "empty"));
  write_file(directory / "bad", "GIF89a");
  EXPECT_THAT(read_invalid_file, throws_input_error("bad", "not JPEG, PNG or TIFF"));
  for (const auto& [format, bytes] : {std::pair("JPEG", encode_jpeg(make_gradient_photo())),
                                      {"PNG", encode_png(make_gradient_photo())},
                                      {"WebP", encode_webp(make_gradient_photo())},
                                      {"TIFF", encode_tiff(make_gradient_photo())}}) {
    for (const std::size_t size : {std::size_t{10}, bytes.size() / 2, bytes.size() - 30}) {
      write_file(directory / "bad", bytes.substr(0, size));
      EXPECT_THAT(read_invalid_file, throws_input_error("bad", format));
    }
  }
}

TEST(Photo, AnOversizedHeaderIsRejectedBeforeDecoding) {
  std::string bytes = encode_jpeg(make_gradient_photo());
  // The frame header has a marker, a length, the precision, and then the height and the width.
  bytes.replace(bytes.find("\xFF\xC0") + 5, 4, "\xF0\x01\xF0\x01");
  EXPECT_THAT([&] { decode_jpeg(bytes); }, throws_input_error("61441 x 61441", "limit"));
}

}  // namespace
}  // namespace rayknit
