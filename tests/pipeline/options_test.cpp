#include <set>

#include "rayknit/pipeline/options/option_tables.h"
#include "support/files.h"

namespace rayknit::pipeline {
namespace {

using testing::ElementsAre;

template <class Options>
auto make_validation_call(Options options) {
  return [options = std::move(options)] { validate_options(options); };
}

/// Returns a value that `option` accepts and that differs from its default.
OptionValue make_nondefault_value(const Option& option, const Path& existing_file) {
  const OptionChoices choices = option.get_accepted_choices();
  switch (option.member.get_type()) {
    case OptionType::flag: return true;
    case OptionType::integer:
      return std::max<std::int64_t>(5, static_cast<std::int64_t>(std::max(option.constraint.min, 0.)));
    case OptionType::real: return std::min(2.5, option.constraint.max);
    case OptionType::file: return existing_file.string();
    case OptionType::directory: return existing_file.parent_path().string();
    case OptionType::choice: return std::string(choices.back());
    case OptionType::choice_list: return std::vector{std::string(choices.front()), std::string(choices.back())};
    default: return std::string("cpu");
  }
}

/// Assigns each row in turn, and expects that no other row of the table changes.
template <class Options>
void expect_independent_rows() {
  Options defaults{};
  std::set<std::string_view> names;
  for (const Option& row : make_option_table(defaults)) {
    EXPECT_TRUE(names.insert(row.name).second) << row.name;
    EXPECT_FALSE(row.help.empty()) << row.name;
    Options options{};
    const OptionTable table = make_option_table(options);
    const OptionValue value = make_nondefault_value(row, "directory/file");
    table.find_row(row.name)->assign_value(value);
    EXPECT_TRUE(table.find_row(row.name)->member.get_value() == value) << row.name;
    for (const Option& other : table) EXPECT_EQ(other.has_default_value(), other.name != row.name) << row.name;
  }
}

TEST(OptionTables, EachRowHasItsOwnNameAndMember) {
  expect_independent_rows<ContextOptions>();
  expect_independent_rows<ReconstructOptions>();
  expect_independent_rows<SurfaceOptions>();
  expect_independent_rows<AdjustModelOptions>();
  expect_independent_rows<ConvertOptions>();
  expect_independent_rows<FuseOptions>();
  expect_independent_rows<SfmOptions>();
  expect_independent_rows<TextureOptions>();
  expect_independent_rows<SyntheticOptions>();
}

TEST(OptionTables, DefaultsAreValidAndNeverUnused) {
  EXPECT_NO_THROW(validate_options(ReconstructOptions{.adjust = AdjustModelOptions{}}));
  EXPECT_NO_THROW(validate_options(SurfaceOptions{}));
  EXPECT_NO_THROW(validate_options(ReconstructOptions{.surface = {.crop = "-1, -2, -3, 1e1 2 3"}}));
  EXPECT_NO_THROW(validate_options(ConvertOptions{}));
  EXPECT_NO_THROW(reject_unused_options(ReconstructOptions{.overwrite = true}, {}, "an empty plan"));
}

TEST(OptionTables, InvalidValuesAreReportedWithNameAndValue) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const std::vector<std::pair<ReconstructOptions, std::string>> cases = {
      {{.max_image_size = 15}, "`max_image_size` is 15, and must be at least 16"},
      {{.matching = {.best_n = 99}}, "`best_n` is 99, and must be from 1 to 7"},
      {{.matching = {.window_size = 8}}, "`window_size` is 8, and must be odd, from 3 to 31"},
      {{.quality = static_cast<Quality>(3)}, "`quality` is '3', and must be one of fast, balanced, best"},
      {{.views = {.min_angle_deg = std::nan("")}}, "`min_angle_deg` is nan, and must be a number"},
      {{.views = {.depth_max = infinity}}, "`depth_max` is inf, and must be positive and finite"},
      {{.surface = {.recording = {.fps = 0}}}, "`fps` is 0, and must be positive"},
      {{.to = {ExportFormat::glb, ExportFormat::bal}}, "`to` is 'glb,bal', and must be one of gaussian-splatting"},
      {{.surface = {.crop = "0,0,0,1,1"}}, "`crop` is '0,0,0,1,1', and must be none, auto, or the six numbers"},
      {{.surface = {.crop = "0,2,0,1,1,1"}}, "y_min is 2, and must be less than y_max, which is 1"},
      {{.to = {ExportFormat::glb}, .full_size_images = true}, "`full_size_images` is set, but is used only if"},
      {{.adjust = AdjustModelOptions{.solver = {.max_iterations = -1}}}, "`max_iterations` is -1"},
      {{.adjust = AdjustModelOptions{.solver = {.slab_size = 1}}}, "slab_size"},
  };
  for (const auto& [options, message] : cases) EXPECT_THAT(make_validation_call(options), throws_input_error(message));
}

TEST(OptionTables, AssignmentRejectsAValueThatOverflowsTheMember) {
  ReconstructOptions options;
  const OptionTable table = make_option_table(options);
  EXPECT_THAT([&] { table.find_row("seed")->assign_value(std::int64_t{1} << 32); },
              throws_input_error("`seed` is 4294967296, and must be from 0 to 4294967295"));
  EXPECT_THAT([&] { table.find_row("seed")->assign_value(std::int64_t{-1}); }, throws_input_error("at least 0"));
  EXPECT_EQ(options.seed, 0);
}

TEST(OptionTables, ContradictoryCombinationsAreRejected) {
  const TemporaryDirectory directory;
  const Path file = directory / "list.txt";
  write_file(file, "");
  const std::vector<std::pair<ReconstructOptions, std::string>> cases = {
      {{.views = {.min_angle_deg = 30, .max_angle_deg = 20}}, "`min_angle_deg` is 30, and must be less than `max_a"},
      {{.views = {.depth_min = 2, .depth_max = 2}}, "`depth_min` is 2, and must be less than `depth_max`"},
      {{.seed = 1, .depth_use = DepthUse::fuse}, "`seed` is 1, but is not used"},
      {{.to = {ExportFormat::glb}, .max_points = 5}, "`max_points` is 5, but is used only if"},
      {{.to = {ExportFormat::glb}, .crs = "EPSG:2056"}, "`crs` is 'EPSG:2056', but is used only if"},
      {{.to = {ExportFormat::las}, .resolution_m = 0.5}, "`resolution_m` is 0.5, but is used only if"},
      {{.georeference = {.no_gps = true, .gps_accuracy_m = 2}}, "cannot be combined with `no_gps`"},
      {{.adjust = AdjustModelOptions{.priors = file, .gps = file}}, "cannot be combined with `priors`"},
  };
  for (const auto& [options, message] : cases) EXPECT_THAT(make_validation_call(options), throws_input_error(message));
  EXPECT_NO_THROW(validate_options(ReconstructOptions{.quality = Quality::fast, .depth_use = DepthUse::fuse}));
  EXPECT_THAT(make_validation_call(ConvertOptions{.to = ExportFormat::npy, .max_points = 5}),
              throws_input_error("`max_points` is 5"));
  EXPECT_THAT(make_validation_call(ConvertOptions{.to = ExportFormat::glb, .images = directory.path()}),
              throws_input_error("`images`", "not used for a mesh"));
  EXPECT_NO_THROW(
      validate_options(ConvertOptions{.to = ExportFormat::nerfstudio, .max_points = 5, .images = directory.path()}));
}

TEST(OptionTables, InputPathsMustExistAndHaveTheExpectedType) {
  const TemporaryDirectory directory;
  const Path file = directory / "list.txt";
  write_file(file, "");
  EXPECT_THAT(make_validation_call(ReconstructOptions{.masks = directory / "absent"}),
              throws_input_error("`masks`", "absent', but there is no such directory"));
  EXPECT_THAT(make_validation_call(ReconstructOptions{.depth = file}),
              throws_input_error("`depth`", "not a directory"));
  EXPECT_THAT(make_validation_call(SurfaceOptions{.recording = {.calibration = directory.path()}}),
              throws_input_error("`calibration`", "not a file"));
  const ReconstructOptions options{.masks = directory.path(), .adjust = AdjustModelOptions{.priors = file}};
  EXPECT_NO_THROW(validate_options(options));
  EXPECT_THAT(list_input_paths(options), ElementsAre(directory.path(), file));
}

TEST(OptionTables, ExactlyTheGroupsOfARowAcceptAndSerializeIt) {
  ReconstructOptions defaults;
  for (const Option& row : make_option_table(defaults)) {
    ReconstructOptions options;
    make_option_table(options).find_row(row.name)->assign_value(make_nondefault_value(row, "directory/file"));
    EXPECT_EQ(row.groups.empty(), row.name == "overwrite");
    for (int index = 0; index <= std::to_underlying(OptionGroup::georeferencing); ++index) {
      const auto group = static_cast<OptionGroup>(index);
      const bool is_read = row.groups.intersects(group);
      EXPECT_EQ(serialize_options(options, group) != serialize_options(defaults, group), is_read) << row.name;
      const auto reject = [&] { reject_unused_options(options, {&group, 1}, "this input"); };
      if (is_read || row.groups.empty()) {
        EXPECT_NO_THROW(reject()) << row.name;
      } else {
        EXPECT_THAT(reject, throws_input_error(std::string(row.name), "but is not used for this input"));
      }
    }
  }
}

TEST(OptionTables, AFileIsSerializedByItsContents) {
  const TemporaryDirectory directory;
  const auto serialize_priors = [&](const char* name, const char* contents) {
    write_file(directory / name, contents);
    return serialize_options(ReconstructOptions{.adjust = AdjustModelOptions{.priors = directory / name}},
                             OptionGroup::adjustment);
  };
  const std::string original = serialize_priors("a.txt", "view 0 0 0");
  EXPECT_EQ(serialize_priors("b.txt", "view 0 0 0"), original);
  EXPECT_NE(serialize_priors("a.txt", "view 0 0 1"), original);
}

TEST(OptionTables, FixedFocalLengthAlsoAppliesToAdjustment) {
  ReconstructOptions options{.surface = {.video = {.fixed_focal_length = true}}};
  EXPECT_FALSE(get_adjust_options(options).has_value());
  options.adjust = AdjustModelOptions{};
  EXPECT_TRUE(get_adjust_options(options)->solver.fixed_focal_length);
  options.surface = {};
  EXPECT_FALSE(get_adjust_options(options)->solver.fixed_focal_length);
}

}  // namespace
}  // namespace rayknit::pipeline
