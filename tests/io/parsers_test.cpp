#include "support/parsers.h"

#include <sqlite3.h>

#include <random>

#include "rayknit/io/calibration.h"
#include "support/devices.h"
#include "support/files.h"
#include "support/raw_bytes.h"

namespace rayknit {
namespace {

/// Runs the sample's parser with `bytes` as the contents of its file.
std::string parse_bytes(const ParserSample& sample, const std::string& bytes) {
  const TemporaryDirectory directory;
  const Path file = sample.write_files(directory.path());
  write_file(file, bytes);
  return sample.parse_file(file);
}

ParserSample get_parser_sample(const std::string& name) {
  static const std::vector<ParserSample> samples = make_parser_samples();
  return *std::ranges::find(samples, name, &ParserSample::file_name);
}

TEST(Parsers, IgnoreLineEndingsAndByteOrderMarks) {
  for (const ParserSample& sample : make_parser_samples()) {
    SCOPED_TRACE(sample.file_name);
    const std::string& text = sample.files.at(sample.file_name);
    const std::string expected = parse_bytes(sample, text);
    EXPECT_FALSE(expected.empty());
    if (text.contains('\0') || !text.ends_with('\n')) continue;
    EXPECT_EQ(parse_bytes(sample, "\xEF\xBB\xBF" + replace_all(text, "\n", "\r\n")), expected);
    EXPECT_EQ(parse_bytes(sample, replace_all(text, "\n", "\r")), expected);
    EXPECT_EQ(parse_bytes(sample, replace_all(text, "\n", " \n") + "\n\n"), expected);
    EXPECT_EQ(parse_bytes(sample, text.substr(0, text.size() - 1)), expected);
  }
}

TEST(Parsers, ParseOrRejectCorruptFiles) {
  std::mt19937 generator(1);
  for (const ParserSample& sample : make_parser_samples()) {
    SCOPED_TRACE(sample.file_name);
    const TemporaryDirectory directory;
    const Path file = sample.write_files(directory.path());
    int rejected_count = 0;
    for (int trial = 0; trial < 40; ++trial) {
      std::string bytes = sample.files.at(sample.file_name);
      const std::size_t offset = generator() % bytes.size();
      if (trial % 2 == 0) {
        bytes.resize(offset);
      } else {
        bytes[offset] = static_cast<char>(generator());
      }
      write_file(file, bytes);
      try {
        sample.parse_file(file);
      } catch (const InputError&) {
        ++rejected_count;
      }
    }
    EXPECT_GT(rejected_count, 0);
  }
}

TEST(Parsers, SkipARowOfEmptyQuotedCells) {
  const ParserSample priors = get_parser_sample("priors.txt");
  const std::string& text = priors.files.at(priors.file_name);
  EXPECT_EQ(parse_bytes(priors, "\"\",\"\"\n\"\n" + text), parse_bytes(priors, text));
}

TEST(Parsers, RejectRigsWithoutFrames) {
  EXPECT_THAT([] { parse_bytes(get_parser_sample("frames.txt"), ""); }, throws_input_error("frames.txt", "no frames"));
}

TEST(Parsers, ClampTheImageSizeOfACalibration) {
  const TemporaryDirectory directory;
  write_file(directory / "c.json", R"({"camera": {"w": 6e82, "h": 4294967776, "fx": 1, "fy": 1, "cx": 1, "cy": 1}})");
  const Pinhole camera = read_calibration(get_host_threads(), directory / "c.json").camera;
  EXPECT_EQ(camera.width, 1'000'000);
  EXPECT_EQ(camera.height, 1'000'000);
}

TEST(Parsers, ClampTheImageSizeInferredFromMeasurements) {
  const std::string text = "NVM_V3\n1\na 10 1 0 0 0 0 0 0 0 0\n1\n0 0 1 0 0 0 1 0 0 4e37 8e37\n";
  EXPECT_THAT(parse_bytes(get_parser_sample("model.nvm"), text), testing::HasSubstr(" 1000000 1000000 "));
}

TEST(Parsers, AcceptACameraModelInAnyLetterCase) {
  const ParserSample transforms = get_parser_sample("transforms.json");
  const std::string& text = transforms.files.at(transforms.file_name);
  EXPECT_EQ(parse_bytes(transforms, replace_all(text, "OPENCV", "OpenCV")), parse_bytes(transforms, text));
}

TEST(Parsers, ReadAnEmptyHeightBetweenTabs) {
  const ParserSample marks = get_parser_sample("gcp.csv");
  const std::string& text = marks.files.at(marks.file_name);
  EXPECT_EQ(parse_bytes(marks, replace_all(text, ",", "\t")), parse_bytes(marks, text));
}

TEST(Parsers, DoNotSkipAMistypedFirstMarkAsATitle) {
  const ParserSample marks = get_parser_sample("gcp_list.txt");
  const std::string second_mark = "\n3 4 5 10 20 a.jpg p2\n";
  for (const char* mark : {"n/a 2 3 10 20 a.jpg p1", ",2,3,10,20,a.jpg,p1", "l0;2;3;10;20;château 1.JPG"}) {
    EXPECT_THAT([&] { parse_bytes(marks, "EPSG:32617\n" + (mark + second_mark)); },
                throws_input_error("gcp_list.txt:2", mark));
  }
  EXPECT_NO_THROW(parse_bytes(marks, "Flight of 2020 02 29 at noon\nEPSG:32617" + second_mark));
}

TEST(Parsers, RejectAnUnknownHemisphere) {
  const ParserSample positions = get_parser_sample("exiftool.csv");
  const std::string text = replace_all(positions.files.at(positions.file_name), "South", "Ouest");
  EXPECT_THAT([&] { parse_bytes(positions, text); }, throws_input_error("exiftool.csv:2", "'Ouest'"));
}

TEST(Parsers, RejectEveryCorruptByteOfAModelState) {
  const ParserSample model = get_parser_sample("model.state");
  const TemporaryDirectory directory;
  for (std::size_t offset = 0; offset < model.files.at(model.file_name).size(); ++offset) {
    std::string bytes = model.files.at(model.file_name);
    bytes[offset] ^= 0x40;
    write_file(directory / "state", bytes);
    EXPECT_THROW(model.parse_file(directory / "state"), InputError) << offset;
  }
}

TEST(Parsers, RejectAnExrImageThatIsTooLargeForItsFile) {
  const ParserSample depth = get_parser_sample("depth.exr");
  const std::string bytes =
      replace_all(depth.files.at(depth.file_name), to_raw_bytes(0, 0, 7, 5), to_raw_bytes(0, 0, 29'999, 29'999));
  EXPECT_THAT([&] { parse_bytes(depth, bytes); }, throws_input_error("cannot contain 30000 x 30000 pixels"));
}

TEST(Parsers, ReportADatabaseRowThatCannotBeAllocatedAsInvalidInput) {
  const ParserSample database = get_parser_sample("database.db");
  const std::int64_t previous_limit = sqlite3_hard_heap_limit64(1);
  EXPECT_THAT([&] { parse_bytes(database, database.files.at(database.file_name)); },
              throws_input_error("database.db", "may be corrupt"));
  sqlite3_hard_heap_limit64(previous_limit);
  sqlite3_soft_heap_limit64(0);
}

}  // namespace
}  // namespace rayknit
