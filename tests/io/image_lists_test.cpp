#include "rayknit/io/image_lists.h"

#include "rayknit/core/timer.h"
#include "support/devices.h"
#include "support/files.h"

namespace rayknit {
namespace {

class ImageLists : public testing::Test {
 protected:
  auto parse_priors(const std::string& text, bool is_gps = false) {
    write_file(path, text);
    return read_priors(get_host_threads(), path, names, is_gps, warnings);
  }

  TemporaryDirectory directory;
  Path path = directory / "list.csv";
  std::vector<std::string> names = {"a.jpg", "façade", "façade 2", "b, c.jpg"};
  std::vector<std::string> warnings;
};

TEST_F(ImageLists, AnySeparatorGivesTheSamePrior) {
  for (const char* text : {"façade 2 1.5 -2 3 0.5 0.5 2", "name,x,y,z\r\n,,,\r\nfaçade 2, 1.5, -2, +3,0.5,0.5,2,,\r\n",
                           "\"façade 2\";\"1.5\";-2;3;0.25;0;0;0.25;0;4", "façade 2\t1.5\t-2\t3\t0.5\t0.5\t2\n"}) {
    const auto [image_index, prior] = parse_priors(text).at(0);
    EXPECT_EQ(image_index, 2);
    EXPECT_EQ(norm(prior.position - Vec3d{1.5, -2, 3}), 0);
    EXPECT_EQ(determinant(prior.covariance), 0.25);
  }
  EXPECT_TRUE(warnings.empty());
}

TEST_F(ImageLists, UnknownImagesAreCountedInAWarning) {
  EXPECT_EQ(parse_priors("z.jpg 1 2 3\nb, c.jpg 1 2 3\ny.jpg 1 2 3\n").at(0).first, 3);
  EXPECT_THAT(warnings, testing::ElementsAre(testing::HasSubstr(": 2, the first being 'z.jpg")));
}

TEST_F(ImageLists, AmbiguousPriorsAreRejected) {
  EXPECT_THAT([&] { parse_priors("a.jpg;1,5;2,5;3,5"); }, throws_input_error("list.csv:1:", "'1,5'"));
  EXPECT_THAT([&] { parse_priors("a.jpg,1,,3,4"); }, throws_input_error("list.csv:1:", "expected a number"));
  EXPECT_THAT([&] { parse_priors("a.jpg 1 2 3 4 5"); }, throws_input_error("list.csv:1:", "not 5"));
  EXPECT_THAT([&] { parse_priors("a.jpg 1 2 3 -1"); }, throws_input_error("list.csv:1:", "positive"));
  EXPECT_THAT([&] { parse_priors("a.jpg 1 2 3\na.jpg 1 2 3"); }, throws_input_error("list.csv:2:", "twice"));
  EXPECT_THAT([&] { parse_priors("Image name Lon Lat Alt\na.jpg 1 2 3", true); },
              throws_input_error("list.csv:1:", "title"));
  EXPECT_THAT([&] { parse_priors("name,lat,lon,yaw\na.jpg,1,2,3", true); },
              throws_input_error("list.csv:1:", "height"));
  EXPECT_THAT([&] { parse_priors("name,x,y,z\na.jpg,1,2,3", true); }, throws_input_error("list.csv:1:", "`priors`"));
  EXPECT_THAT([&] { parse_priors("WGS84 UTM 32N\na.jpg 1 2 3", true); }, throws_input_error("list.csv:1:", "`priors`"));
  EXPECT_THAT([&] { parse_priors("name,lat,lon,alt\na.jpg,1,2,3"); }, throws_input_error("list.csv:1:", "`gps`"));
  EXPECT_THAT([&] { parse_priors("name,x,y,z\nfaçade,1,2,3\na.jpg,1,5,2,3"); },
              throws_input_error("list.csv:3:", "5 fields"));
  EXPECT_THAT([&] { parse_priors("a.jpg 0 0 0", true); }, throws_input_error("has a position"));
  EXPECT_THAT([&] { parse_priors("a.jpg 120 45 3", true); }, throws_input_error("list.csv:1:", "latitude"));
  EXPECT_THAT([&] { parse_priors("z.jpg 1 2 3"); }, throws_input_error("no line begins", "such as a.jpg"));
}

TEST_F(ImageLists, HeaderSelectsTheColumns) {
  for (const char* text :
       {"a.jpg -47 8 400 2 2 5",
        "# CoordinateSystem: GEOGCS[\"WGS "
        "84\"]\n#Label,X/Longitude,Y/Latitude,Z/Altitude,Yaw,Pitch,Roll,Accuracy_X/Y_(m),"
        "Accuracy_Z_(m),Error_(m),X_error,X_est\na,8,-47,400,10,20,30,2,5,1,1,9",
        "imagename,latitude,longitude,altitude,omega,phi,kappa,accuracy_xy,accuracy_z\na.jpg,-47,8,400,1,2,3,2,5",
        "SourceFile,Date,GPSAltitude,GPSLatitude,GPSLatitudeRef,GPSLongitude,GPSLongitudeRef,hAcc,vAcc\n"
        "a.jpg,\"May 1, 2024\",400,47,South,8,East,2,5",
        "Name\tNote\tLon\tLat\tHeight\tStd horizontal\tStd vertical\na.jpg\t\t8\t-47\t400\t2\t5",
        "# NAME LON LAT ALT SX SY SZ\na.jpg 8 -47 400 2 2 5", "# NAME LAT LON ALT\na.jpg -47 8 400 2 2 5",
        "EPSG:4326\na.jpg 8 -47 400 90 0 0 2 5 label"}) {
    const auto [image_index, prior] = parse_priors(text, true).at(0);
    EXPECT_EQ(image_index, 0) << text;
    EXPECT_EQ(norm(prior.position - Vec3d{-47, 8, 400}), 0) << text;
    EXPECT_EQ(norm(prior.covariance * Vec3d{1, 1, 1} - Vec3d{4, 4, 25}), 0) << text;
  }
  warnings.clear();
  const PositionPrior prior = parse_priors("name Northing Easting z Yaw Pitch Roll\na.jpg 2 1 3 4 5 6").at(0).second;
  EXPECT_EQ(norm(prior.position - Vec3d{1, 2, 3}), 0);
  EXPECT_EQ(determinant(prior.covariance), 1);
  EXPECT_THAT(warnings, testing::ElementsAre(testing::HasSubstr("not used: Yaw, Pitch, Roll")));
}

TEST_F(ImageLists, ImagesWithoutAFixGetNoPrior) {
  const auto priors = parse_priors("a.jpg,0,0,0\nfaçade,,,\nfaçade 2,0,8,400\nb, c.jpg,-,-,-\n", true);
  ASSERT_EQ(priors.size(), 1);
  EXPECT_EQ(priors[0].first, 2);
  EXPECT_THAT(warnings, testing::ElementsAre(testing::HasSubstr(": 3, the first being a.jpg")));
  EXPECT_EQ(parse_priors("a.jpg 0 0 0").size(), 1);
}

TEST_F(ImageLists, NameMayStartWithAHash) {
  names.emplace_back("#1.jpg");
  write_file(path, "# A comment\n#1.jpg\n#a.jpg\n");
  EXPECT_THAT(read_image_list(get_host_threads(), path, names), testing::ElementsAre(4));
  write_file(path, "a.jpg\n#N/A\n");
  EXPECT_THAT([&] { read_image_list(get_host_threads(), path, names); }, throws_input_error("list.csv:2:"));
}

TEST_F(ImageLists, TimeIsLinearInTheLineLength) {
  std::string words;
  for (int i = 0; i < 100'000; ++i) words += "a ";
  const Timer timer;
  EXPECT_EQ(parse_priors(words + "\na.jpg,1,2,3" + std::string(200'000, ',')).size(), 1);
  // This takes well under a second, and a quadratic search 1e10 steps. The margin is for sanitizers.
  EXPECT_LT(timer.get_elapsed_seconds(), 20);
}

TEST_F(ImageLists, GroupLabelsAreArbitraryStrings) {
  write_file(path, "a.jpg left\nfaçade -1\nb, c.jpg left\n");
  EXPECT_THAT(read_groups(get_host_threads(), path, names), testing::ElementsAre(1, -1, -1, 1));
  EXPECT_THAT([&] { read_image_list(get_host_threads(), path, names); },
              throws_input_error("list.csv:1:", "must be a name"));
}

}  // namespace
}  // namespace rayknit
