#include "keyword_tables.h"

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace rayknit::python {
namespace {

using pipeline::make_option_table;
using pipeline::OptionGroup;

/// Indexed by OptionType.
constexpr std::array<std::string_view, 8> stub_type_names = {"flag", "integer", "real",   "text",
                                                             "path", "path",    "choice", "choice_list"};

nb::dict describe_keywords(std::initializer_list<OptionTable> tables) {
  nb::dict keywords;
  for (const OptionTable& table : tables) {
    for (const Option& option : table) {
      const OptionChoices choices = option.get_accepted_choices();
      keywords[nb::cast(option.name)] =
          nb::make_tuple(stub_type_names.at(std::to_underlying(option.member.get_type())), option.member.is_optional(),
                         std::vector(choices.begin(), choices.end()));
    }
  }
  return keywords;
}

nb::dict list_keywords() {
  ContextOptions context;
  AdjustModelOptions adjust;
  std::optional<BundleFormat> model_format;
  ReconstructOptions reconstruct;
  SurfaceOptions surface;
  ConvertOptions convert;
  FuseOptions fuse;
  SfmOptions sfm;
  TextureOptions texture;
  nb::dict classes;
  classes["CommonOptions"] = describe_keywords({make_option_table(context)});
  classes["SolverOptions"] = describe_keywords({select_solver_keywords(adjust)});
  classes["AdjustFileOptions"] = describe_keywords({make_option_table(model_format), make_option_table(adjust)});
  classes["StereoOptions"] = describe_keywords({select_stereo_keywords(reconstruct)});
  classes["VolumeOptions"] = describe_keywords({select_depth_tracker_keywords(surface)});
  classes["VideoOptions"] = describe_keywords({select_video_tracker_keywords(surface)});
  classes["InputOptions"] = describe_keywords({make_option_table(surface)});
  classes["ReconstructOptions"] = describe_keywords({select_reconstruct_keywords(reconstruct)});
  classes["ConvertOptions"] = describe_keywords({make_option_table(convert)});
  classes["FuseOptions"] = describe_keywords({make_option_table(fuse)});
  classes["SfmOptions"] = describe_keywords({make_option_table(sfm)});
  classes["TextureOptions"] = describe_keywords({make_option_table(texture)});
  return classes;
}

}  // namespace

OptionTable select_solver_keywords(AdjustModelOptions& options) {
  return make_option_table(options).select_groups(OptionGroup::adjustment);
}

OptionTable select_stereo_keywords(ReconstructOptions& options) {
  return make_option_table(options).select_groups({OptionGroup::view_preparation, OptionGroup::stereo});
}

OptionTable select_reconstruct_keywords(ReconstructOptions& options) {
  return make_option_table(options).exclude_row("adjust");
}

OptionTable select_depth_tracker_keywords(SurfaceOptions& options) {
  return make_option_table(options).select_groups(OptionGroup::rgbd_tracking);
}

OptionTable select_video_tracker_keywords(SurfaceOptions& options) {
  return make_option_table(options).select_groups(OptionGroup::video_tracking);
}

void bind_keyword_tables(nb::module_& module) {
  module.def("_list_keywords", list_keywords,
             "For generate_stub.py: maps the name of each TypedDict to {keyword: (type, is_optional, choices)}.");
}

}  // namespace rayknit::python
