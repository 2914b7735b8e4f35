#include "rayknit/io/gcp_list.h"

#include <fast_float/fast_float.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <unordered_map>

#include "rayknit/io/file/directory_listing.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/file/text_reader.h"
#include "rayknit/io/image_list_reader.h"

namespace rayknit::io {
namespace {

using GcpFields = std::span<const std::string_view>;

/// Accepts NaN, but no infinity.
std::optional<double> parse_gcp_number(std::string_view field) {
  if (field.starts_with('+')) field.remove_prefix(1);
  double value = 0;
  const auto [end, error] = fast_float::from_chars(field.begin(), field.end(), value);
  return error == std::errc() && end == field.end() && !std::isinf(value) ? std::optional(value) : std::nullopt;
}

/// Returns whether the fields are `x y`, an empty height, `column row` and an image.
bool has_empty_gcp_height(GcpFields fields) {
  return fields.size() > 5 && fields[2].empty() && parse_gcp_number(fields[3]) && parse_gcp_number(fields[4]) &&
         !fields[5].empty() && !parse_gcp_number(fields[5]);
}

/// Returns the first delimiter that gives a line two numbers and more fields, or nothing if the line is no mark.
std::optional<char> find_gcp_delimiter(std::string_view line) {
  for (const char delimiter : {'\t', ';', ',', ' '}) {
    const std::vector<std::string_view> fields = split_list_fields(line, delimiter);
    // Runs of tabs, and tabs among blanks, align the columns.
    const bool has_gaps =
        delimiter == '\t' && !has_empty_gcp_height(fields) && std::ranges::any_of(fields, [](std::string_view field) {
          return field.empty() || (field.contains(' ') && parse_gcp_number(field.substr(0, field.find(' '))));
        });
    if (fields.size() > 2 && parse_gcp_number(fields[0]) && parse_gcp_number(fields[1]) && !has_gaps) return delimiter;
  }
  return std::nullopt;
}

bool is_crs_definition(std::string_view line) {
  const std::string text = to_lower_case(std::string(line));
  return std::ranges::any_of(std::array{"epsg", "esri:", "ignf:", "urn:", "+", "wgs84", "wgs 84"},
                             [&](const char* prefix) { return text.starts_with(prefix); }) ||
         text.contains("cs[") || text.contains("crs[");
}

class ImageNameMatcher {
 public:
  explicit ImageNameMatcher(std::span<const std::string> image_names) {
    for (const std::string& name : image_names) {
      exact_names_.emplace(name, &name);
      const auto [entry, is_new] = names_by_stem_.emplace(get_stem(name), &name);
      if (!is_new) entry->second = nullptr;
    }
  }

  /// Returns null if there is no match.
  [[nodiscard]] const std::string* find_name(std::string name) const {
    std::ranges::replace(name, '\\', '/');
    if (const auto entry = exact_names_.find(name); entry != exact_names_.end()) return entry->second;
    const auto entry = names_by_stem_.find(get_stem(name));
    return entry == names_by_stem_.end() ? nullptr : entry->second;
  }

 private:
  /// Blanks end an extension, so that the fields after a name are not mistaken for one.
  static std::string get_stem(const Path& name) {
    return to_lower_case((name.extension().string().contains(' ') ? name.filename() : name.stem()).string());
  }

  std::unordered_map<std::string, const std::string*> exact_names_, names_by_stem_;
};

class GcpListParser {
 public:
  explicit GcpListParser(std::span<const std::string> image_names) : matcher_(image_names) {}

  void parse_row(const ImageListRow& row) {
    if (row.is_comment()) return;
    if (const std::optional<char> delimiter = find_gcp_delimiter(row.line)) return parse_mark(row, *delimiter);
    // A spreadsheet pads the line with delimiters, and may quote it.
    std::string_view text = row.line.substr(0, row.line.find_last_not_of(" \t,;") + 1);
    if (text.size() > 1 && text.starts_with('"') && text.ends_with('"')) text = text.substr(1, text.size() - 2);
    const bool starts_with_number = std::string_view("-.0123456789").contains(text.front());
    if (!list.points.empty() || (starts_with_number && text.find_first_of(" \t,;") != std::string_view::npos) ||
        resembles_mark(row.line))
      throw_format_error(row);
    // Before the marks, a line that is not the coordinate system is a title or has the names of the columns.
    if (list.crs.empty() || (!is_crs_definition(list.crs) && is_crs_definition(text))) list.crs = text;
  }

  GcpList list;

 private:
  [[noreturn]] static void throw_format_error(const ImageListRow& row) {
    row.throw_error(
        fmt::format("expected `x y z column row image name`, with numbers such as -1.5, or `column row image name`; "
                    "found '{:.100}'",
                    row.line));
  }

  /// Returns whether two numbers precede the name of an image, as in a mark whose first coordinate is mistyped.
  [[nodiscard]] bool resembles_mark(std::string_view line) const {
    return std::ranges::any_of(std::array{'\t', ';', ',', ' '}, [&](char delimiter) {
      const std::vector<std::string_view> fields = split_list_fields(line, delimiter);
      for (std::size_t i = 2; i < fields.size(); ++i) {
        if (parse_gcp_number(fields[i - 2]) && parse_gcp_number(fields[i - 1]) && !parse_gcp_number(fields[i]) &&
            match_image(GcpFields(fields).subspan(i), delimiter).first != nullptr)
          return true;
      }
      return false;
    });
  }

  void parse_mark(const ImageListRow& row, char delimiter) {
    constexpr std::size_t max_number_count = 5;
    const std::vector<std::string_view> fields = split_list_fields(row.line, delimiter);
    std::vector<double> numbers;
    for (std::size_t i = 0; i < min(fields.size(), max_number_count); ++i) {
      const std::optional<double> number = i == 2 && fields[i].empty() ? NAN : parse_gcp_number(fields[i]);
      if (!number) break;
      numbers.push_back(*number);
    }
    const std::size_t count = numbers.size();
    // A mistyped height must not pass for the image of a point without coordinates.
    const bool is_short_form =
        count == 2 && fields.size() > 3 && (fields.size() < 6 || !parse_gcp_number(fields[4]).has_value());
    if (!(count == max_number_count || is_short_form) || fields.size() == count) throw_format_error(row);
    // The format has the center of the top left pixel at (0, 0).
    const Vec2d pixel{numbers[count - 2] + 0.5, numbers[count - 1] + 0.5};
    if (std::isnan(pixel.x + pixel.y) || std::isnan(numbers[0]) != std::isnan(numbers[1])) throw_format_error(row);

    const GcpFields words = GcpFields(fields).subspan(count);
    const auto [image_name, word_count] = match_image(words, delimiter);
    MarkedPoint description{.name = std::string(word_count < words.size() ? words[word_count] : "")};
    if (count == max_number_count && !std::isnan(numbers[0])) {
      description.has_height = !std::isnan(numbers[2]);
      description.position = Vec3d{numbers[0], numbers[1], description.has_height ? numbers[2] : 0};
    }
    MarkedPoint& point = find_point(row, std::move(description));
    if (image_name == nullptr) {
      list.unknown_images.emplace_back(words[0]);
    } else {
      point.marks.push_back({*image_name, pixel, row.line_number});
    }
  }

  /// Returns the image that `words` start with, or null, and the number of words in its name.
  [[nodiscard]] std::pair<const std::string*, std::size_t> match_image(GcpFields words, char delimiter) const {
    constexpr std::size_t max_word_count = 16;
    for (std::size_t count = delimiter == ' ' ? min(words.size(), max_word_count) : 1; count > 0; --count) {
      if (const std::string* name = matcher_.find_name(fmt::format("{}", fmt::join(words.first(count), " "))))
        return {name, count};
    }
    // An unknown name ends with its extension.
    const auto last = std::ranges::find_if(words, [](std::string_view word) { return word.contains('.'); });
    return {nullptr, delimiter == ' ' && last != words.end() ? last - words.begin() + 1 : 1};
  }

  /// Returns the point of that name, or without a name the one at that position. Adds it if it is new.
  MarkedPoint& find_point(const ImageListRow& row, MarkedPoint description) {
    if (description.name.empty() && !description.position) row.throw_error("a point without coordinates needs a name");
    if (description.position && list.crs.empty())
      row.throw_error("the marks must follow a line with their coordinate system, such as EPSG:32617");
    const auto format_position = [](const MarkedPoint& point) {
      if (!point.position) return std::string("none");
      return fmt::format("{} {} {}", point.position->x, point.position->y, point.has_height ? point.position->z : NAN);
    };
    const std::string position = format_position(description);
    const auto [entry, is_new] = entries_.try_emplace({description.name, description.name.empty() ? position : ""},
                                                      list.points.size(), row.line_number);
    const auto [index, line_number] = entry->second;
    if (is_new) {
      if (description.name.empty()) description.name = fmt::format("point{}", index + 1);
      return list.points.emplace_back(std::move(description));
    }
    if (const std::string expected = format_position(list.points[index]); expected != position) {
      row.throw_error(fmt::format("{} has the coordinates {} here, and {} in line {}", description.name, position,
                                  expected, line_number));
    }
    return list.points[index];
  }

  ImageNameMatcher matcher_;
  /// The index and the first line of each point, by its name or its position.
  std::map<std::pair<std::string, std::string>, std::pair<std::size_t, std::size_t>> entries_;
};

}  // namespace

GcpList read_gcp_list(const Threads& threads, const Path& path, std::span<const std::string> image_names) {
  GcpListParser parser(image_names);
  const TextReader reader(threads, path);
  std::size_t line_number = 0;
  for (const auto characters : reader.peek_remaining_text() | std::views::split('\n')) {
    const std::string_view line(characters);
    ++line_number;
    if (line.find_first_not_of(" \t,;\"") != std::string_view::npos)
      parser.parse_row({&path, line_number, line.substr(line.find_first_not_of(" \t"))});
  }
  GcpList& list = parser.list;
  if (list.points.empty()) throw_file_error(path, "it has no marks; expected lines `x y z column row image name`");
  if (std::ranges::all_of(list.points, [](const MarkedPoint& point) { return point.marks.empty(); })) {
    throw_file_error(path, fmt::format("its images, such as {:.100}, are not among the photos, such as {}",
                                       list.unknown_images.front(), image_names.empty() ? "" : image_names.front()));
  }
  if (std::ranges::none_of(list.points, [](const MarkedPoint& point) { return point.position.has_value(); }))
    list.crs.clear();
  return std::move(list);
}

}  // namespace rayknit::io
