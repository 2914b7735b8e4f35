#include "rayknit/io/colmap_map.h"

#include <numeric>

#include "rayknit/io/colmap_map_file.h"
#include "rayknit/io/file/file_hash.h"
#include "support/files.h"
#include "support/raw_bytes.h"

namespace rayknit {
namespace {

TEST(ColmapMap, ChannelsArePlanar) {
  const TemporaryDirectory directory;
  Image<float> map(2, 1, 3);
  map.at(1, 0, 0) = 1.5f;
  map.at(0, 0, 2) = -2;
  write_colmap_map(directory / "map", map);
  EXPECT_EQ(read_file(directory / "map"), "2&1&3&" + to_raw_bytes(0.f, 1.5f, 0.f, 0.f, -2.f, 0.f));
  EXPECT_TRUE(read_colmap_map(directory / "map", 3) == map);
}

TEST(ColmapMap, ErrorsNameTheFileAndTheCause) {
  const TemporaryDirectory directory;
  const auto read_map = [&] { read_colmap_map(directory / "map", 1); };
  write_file(directory / "map", "30000&30000&1&abcd");
  EXPECT_THAT(read_map, throws_input_error("map", "but it has 4"));
  write_file(directory / "map", "1&1&3&abcd");
  EXPECT_THAT(read_map, throws_input_error("map", "3 channels"));
  write_file(directory / "map", "P6 1 1");
  EXPECT_THAT(read_map, throws_input_error("map", "not a COLMAP map"));
}

TEST(ColmapMap, RowsInAnyOrderGiveTheSameFileAndItsHash) {
  const TemporaryDirectory directory;
  // The parts begin and end within the hash's blocks, and one covers a whole block.
  Image<float> map(301, 400, 2);
  std::iota(map.values.begin(), map.values.end(), 0.f);
  write_colmap_map(directory / "expected", map);
  io::ColmapMapFile file(directory / "actual", map.width, map.height, map.channels);
  for (const auto& [first_row, row_count] : {std::pair(390, 10), {0, 1}, {1, 389}}) {
    std::vector<float> rows;
    for (int channel = 0; channel < 2; ++channel)
      rows.append_range(std::span(&map.at(0, first_row, channel), row_count * map.width));
    file.write_rows(first_row, rows);
  }
  EXPECT_EQ(file.commit(), io::hash_file(directory / "expected"));
  EXPECT_TRUE(read_file(directory / "actual") == read_file(directory / "expected"));
}

}  // namespace
}  // namespace rayknit
