#pragma once

// Each of COLMAP's commands is a function that reads its flags and returns a job.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <functional>
#include <map>

#include "rayknit/io/file/directory_listing.h"
#include "rayknit/pipeline/report/report.h"

namespace rayknit::cli {

/// Parses `--name value` and `--name=value`. Reading a flag removes it, so the remaining flags are unused.
class ColmapFlags {
 public:
  explicit ColmapFlags(const std::vector<std::string>& arguments) {
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      const std::string& argument = arguments[i];
      const std::size_t equals_offset = argument.find('=');
      if (!argument.starts_with("--") || (equals_offset == std::string::npos && i + 1 == arguments.size()))
        throw CLI::ValidationError(argument, "expected a flag and its value, such as --workspace_path dense");
      values_[argument.substr(2, equals_offset - 2)] =
          equals_offset == std::string::npos ? arguments[++i] : argument.substr(equals_offset + 1);
    }
  }

  /// Returns the value of the flag with any of `names`, or `value` if none was given.
  template <class T>
  T read_value(std::initializer_list<std::string> names, T value) {
    for (const std::string& name : names) {
      const auto entry = values_.extract(name);
      if (entry && !CLI::detail::lexical_cast(entry.mapped(), value))
        throw CLI::ValidationError("--" + name, fmt::format("cannot parse the value '{}'", entry.mapped()));
    }
    return value;
  }
  [[nodiscard]] bool contains(const std::string& name) const { return values_.contains(name); }
  Path read_path(const std::string& name) { return read_value({name}, std::string()); }
  Path read_required_path(const std::string& name) {
    if (!values_.contains(name)) throw CLI::RequiredError("--" + name);
    return read_path(name);
  }
  /// Returns the index of the flag's value in `choices`, whose first entry is the default.
  std::size_t read_choice_index(const std::string& name, const std::vector<std::string>& choices) {
    const std::string value = read_value({name}, choices.front());
    const auto choice = std::ranges::find(choices, io::to_lower_case(value), io::to_lower_case);
    if (choice == choices.end())
      throw CLI::ValidationError("--" + name, fmt::format("rayknit supports only {}, and the value is '{}'",
                                                          fmt::join(choices, " or "), value));
    return choice - choices.begin();
  }

  [[nodiscard]] std::vector<std::string> list_unused() const {
    std::vector<std::string> names;
    names.reserve(values_.size());
    for (const auto& [name, value] : values_) names.push_back("--" + name);
    return names;
  }

 private:
  std::map<std::string, std::string> values_;
};

struct ColmapJob {
  /// The file or directory that the summary names.
  Path output;
  std::function<Report(const Context&)> run;
  /// Whether the job takes less time than CUDA's initialization.
  bool is_brief = false;
};

// With `overwrite`, a job may replace edited results and files that rayknit did not write.

ColmapJob prepare_feature_extractor(ColmapFlags& flags, bool overwrite);
ColmapJob prepare_exhaustive_matcher(ColmapFlags& flags, bool overwrite);
ColmapJob prepare_sequential_matcher(ColmapFlags& flags, bool overwrite);
ColmapJob prepare_vocab_tree_matcher(ColmapFlags& flags, bool overwrite);
ColmapJob prepare_mapper(ColmapFlags& flags, bool overwrite);
ColmapJob prepare_point_triangulator(ColmapFlags& flags, bool overwrite);
ColmapJob prepare_model_converter(ColmapFlags& flags, bool overwrite);
ColmapJob prepare_automatic_reconstructor(ColmapFlags& flags, bool overwrite);

ColmapJob prepare_bundle_adjuster(ColmapFlags& flags, bool overwrite);
ColmapJob prepare_image_undistorter(ColmapFlags& flags, bool overwrite);
ColmapJob prepare_patch_match_stereo(ColmapFlags& flags, bool overwrite);
ColmapJob prepare_stereo_fusion(ColmapFlags& flags, bool overwrite);

}  // namespace rayknit::cli
