#include "rayknit/georef/crs.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <proj.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>

#include "rayknit/core/error.h"
#include "rayknit/geometry/geodesy.h"

namespace rayknit::georef {
namespace {

/// PROJ is loaded on first use and not linked: with its dependencies, it would slow the start of every command.
void* find_proj_function(const char* name) {
  static void* const library = [] {
    void* const handle = dlopen("libproj.so.25", RTLD_NOW | RTLD_LOCAL);
    if (handle != nullptr) return handle;
    throw InputError(fmt::format("maps and control points need PROJ 9 ({}); install libproj25", dlerror()));
  }();
  void* const address = dlsym(library, name);
  if (address == nullptr) throw InputError(fmt::format("the installed libproj has no {}; upgrade it", name));
  return address;
}

/// Evaluates to a pointer to the PROJ function `name`, with the type that the header declares.
#define RAYKNIT_PROJ(name) reinterpret_cast<decltype(&(name))>(find_proj_function(#name))

/// Declared after its context, so that it is destroyed first.
using ProjObject = std::shared_ptr<PJ>;

ProjObject adopt_proj_object(PJ* object) {
  return object == nullptr ? ProjObject() : ProjObject(object, RAYKNIT_PROJ(proj_destroy));
}

std::string copy_proj_text(const char* text) { return text == nullptr ? "" : text; }

std::optional<int> parse_whole_number(std::string_view text) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

/// Returns the text for proj_create(), or nothing for free text, which that would match with any similar name.
std::optional<std::string> normalize_crs_definition(std::string_view definition) {
  constexpr int utm_zone_count = 60;
  if (definition.contains('[') || definition.contains('{')) return std::string(definition);
  if (definition.contains("proj=") || definition.contains("init="))
    return std::string(definition) + (definition.contains("type=crs") ? "" : " +type=crs");
  std::string text;
  for (const unsigned char character : definition) {
    if (std::isspace(character) == 0) text += static_cast<char>(std::toupper(character));
  }
  if (text.starts_with("URN:")) return std::string(definition);
  if (text.contains(':')) return text;
  if (parse_whole_number(text)) return "EPSG:" + text;
  if (text == "WGS84") return "EPSG:4326";
  constexpr std::string_view utm_prefix = "WGS84UTM";
  if (!text.starts_with(utm_prefix) || !(text.ends_with('N') || text.ends_with('S'))) return std::nullopt;
  const int zone = parse_whole_number(text.substr(utm_prefix.size(), text.size() - utm_prefix.size() - 1)).value_or(0);
  if (zone < 1 || zone > utm_zone_count) return std::nullopt;
  return fmt::format("EPSG:{}{:02}", text.ends_with('N') ? 326 : 327, zone);
}

}  // namespace

struct Crs::Objects {
  Objects() {
    RAYKNIT_PROJ(proj_context_set_enable_network)(context, 0);
    RAYKNIT_PROJ(proj_log_func)(context, nullptr, [](void*, int, const char*) {});
  }

  /// Returns `object` without the datum shift that a PROJ string or WKT may have attached to it.
  [[nodiscard]] ProjObject remove_datum_shift(const ProjObject& object) const {
    if (RAYKNIT_PROJ(proj_get_type)(object.get()) != PJ_TYPE_BOUND_CRS) return object;
    return adopt_proj_object(RAYKNIT_PROJ(proj_get_source_crs)(context, object.get()));
  }

  /// Returns the length of the unit of an axis, in meters or radians.
  [[nodiscard]] double get_axis_unit(const ProjObject& object, int axis) const {
    const ProjObject axes =
        adopt_proj_object(RAYKNIT_PROJ(proj_crs_get_coordinate_system)(context, remove_datum_shift(object).get()));
    double unit = 1;
    if (axes) {
      RAYKNIT_PROJ(proj_cs_get_axis_info)(context, axes.get(), axis, nullptr, nullptr, nullptr, &unit, nullptr, nullptr,
                                          nullptr);
    }
    return unit;
  }

  [[nodiscard]] std::optional<int> find_epsg_code(const ProjObject& object) const {
    // PROJ has this confidence in a system that is equivalent and has another name.
    constexpr int min_confidence = 70;
    const auto get_code = [](const PJ* system) {
      if (copy_proj_text(RAYKNIT_PROJ(proj_get_id_auth_name)(system, 0)) != "EPSG") return std::optional<int>();
      return parse_whole_number(copy_proj_text(RAYKNIT_PROJ(proj_get_id_code)(system, 0)));
    };
    if (const std::optional<int> code = get_code(object.get())) return code;
    int* confidences = nullptr;
    const std::shared_ptr<PJ_OBJ_LIST> matches(
        RAYKNIT_PROJ(proj_identify)(context, object.get(), "EPSG", nullptr, &confidences),
        RAYKNIT_PROJ(proj_list_destroy));
    const std::shared_ptr<int> confidence_owner(confidences, RAYKNIT_PROJ(proj_int_list_destroy));
    const int count = matches ? RAYKNIT_PROJ(proj_list_get_count)(matches.get()) : 0;
    // Several equally good matches differ in their datum, which the definition does not name.
    if (count == 0 || confidences[0] < min_confidence || (count > 1 && confidences[1] == confidences[0]))
      return std::nullopt;
    return get_code(adopt_proj_object(RAYKNIT_PROJ(proj_list_get)(context, matches.get(), 0)).get());
  }

  [[nodiscard]] Vec2d transform(PJ_DIRECTION direction, double x, double y) const {
    const PJ_COORD result = RAYKNIT_PROJ(proj_trans)(from_wgs84.get(), direction, PJ_COORD{{x, y, 0, HUGE_VAL}});
    RAYKNIT_PROJ(proj_errno_reset)(from_wgs84.get());
    return {result.v[0], result.v[1]};
  }

  std::shared_ptr<PJ_CONTEXT> context_owner{RAYKNIT_PROJ(proj_context_create)(), RAYKNIT_PROJ(proj_context_destroy)};
  PJ_CONTEXT* context = context_owner.get();
  /// `vertical` is null unless `system` is compound.
  ProjObject system, horizontal, vertical, from_wgs84;
  bool is_geographic = false;
  double meters_per_unit = 1, meters_per_height_unit = 1;
};

Crs::Crs(std::string_view definition, std::string_view subject) : objects_(std::make_unique<Objects>()) {
  Objects& objects = *objects_;
  PJ_CONTEXT* const context = objects.context;
  const auto make_error = [&](std::string_view cause) {
    return InputError(fmt::format("{} '{:.100}' {}", subject, definition, cause));
  };
  const ProjObject wgs84 = adopt_proj_object(RAYKNIT_PROJ(proj_create)(context, "EPSG:4326"));
  if (!wgs84) throw InputError("PROJ cannot read its database proj.db; install proj-data, or correct PROJ_DATA");
  if (const std::optional<std::string> text = normalize_crs_definition(definition))
    objects.system = adopt_proj_object(RAYKNIT_PROJ(proj_create)(context, text->c_str()));
  if (!objects.system || RAYKNIT_PROJ(proj_is_crs)(objects.system.get()) == 0)
    throw make_error("is an unknown coordinate system; expected a code such as EPSG:32617, a PROJ string or WKT");

  objects.horizontal = objects.system;
  if (RAYKNIT_PROJ(proj_get_type)(objects.system.get()) == PJ_TYPE_COMPOUND_CRS) {
    objects.horizontal = adopt_proj_object(RAYKNIT_PROJ(proj_crs_get_sub_crs)(context, objects.system.get(), 0));
    objects.vertical = adopt_proj_object(RAYKNIT_PROJ(proj_crs_get_sub_crs)(context, objects.system.get(), 1));
  }
  const PJ_TYPE type = RAYKNIT_PROJ(proj_get_type)(objects.remove_datum_shift(objects.horizontal).get());
  objects.is_geographic = type == PJ_TYPE_GEOGRAPHIC_2D_CRS || type == PJ_TYPE_GEOGRAPHIC_3D_CRS;
  if (!objects.is_geographic && type != PJ_TYPE_PROJECTED_CRS)
    throw make_error("is neither a projected nor a geographic coordinate system");
  if (!objects.is_geographic) objects.meters_per_unit = objects.get_axis_unit(objects.horizontal, 0);
  objects.meters_per_height_unit =
      objects.vertical ? objects.get_axis_unit(objects.vertical, 0) : objects.meters_per_unit;

  const ProjObject operation = adopt_proj_object(
      RAYKNIT_PROJ(proj_create_crs_to_crs_from_pj)(context, wgs84.get(), objects.horizontal.get(), nullptr, nullptr));
  if (operation)
    objects.from_wgs84 = adopt_proj_object(RAYKNIT_PROJ(proj_normalize_for_visualization)(context, operation.get()));
  if (!objects.from_wgs84) throw make_error("has no transformation from WGS 84 in the installed PROJ");
}

Crs::~Crs() = default;

bool Crs::is_geographic() const { return objects_->is_geographic; }

CrsDescription Crs::describe() const {
  const Objects& objects = *objects_;
  constexpr std::array<const char*, 2> wkt_options = {"MULTILINE=NO", nullptr};
  CrsDescription description{
      .name = copy_proj_text(RAYKNIT_PROJ(proj_get_name)(objects.system.get())),
      .epsg_code = objects.find_epsg_code(objects.horizontal),
      .vertical_epsg_code = objects.vertical ? objects.find_epsg_code(objects.vertical) : std::nullopt,
      .proj_string = copy_proj_text(
          RAYKNIT_PROJ(proj_as_proj_string)(objects.context, objects.horizontal.get(), PJ_PROJ_4, nullptr)),
      .meters_per_unit = objects.meters_per_unit,
      .meters_per_height_unit = objects.meters_per_height_unit};
  if (description.name == "unknown" && !description.proj_string.empty()) description.name = description.proj_string;
  for (const PJ_WKT_TYPE dialect : {PJ_WKT1_GDAL, PJ_WKT2_2019}) {
    if (!description.wkt.empty()) break;
    description.wkt =
        copy_proj_text(RAYKNIT_PROJ(proj_as_wkt)(objects.context, objects.system.get(), dialect, wkt_options.data()));
  }
  return description;
}

Vec3d Crs::convert_from_geodetic(Vec3d position) const {
  const auto [x, y] = objects_->transform(PJ_FWD, position.y, position.x);
  return {x, y, position.z / objects_->meters_per_height_unit};
}

Vec3d Crs::convert_to_geodetic(Vec3d coordinates) const {
  const auto [longitude, latitude] = objects_->transform(PJ_INV, coordinates.x, coordinates.y);
  return {latitude, longitude, coordinates.z * objects_->meters_per_height_unit};
}

bool Crs::is_usable_at(Vec3d position) const {
  // A project near the border of a zone, or a whole country, often uses the neighboring one.
  constexpr double margin_deg = 6;
  // A transverse Mercator projection has this error 2,000 km from its meridian.
  constexpr double max_scale_error = 0.05;
  const Objects& objects = *objects_;
  const Vec3d coordinates = convert_from_geodetic(position);
  if (!std::isfinite(norm(coordinates)) || abs(position.x) > 90) return false;
  double west = 0, south = 0, east = 0, north = 0;
  const bool has_area = RAYKNIT_PROJ(proj_get_area_of_use)(objects.context, objects.horizontal.get(), &west, &south,
                                                           &east, &north, nullptr) != 0;
  if (has_area && abs(west) <= 180) {
    // An area may cross the antimeridian.
    const double half_width = (east - west + (east < west ? 360 : 0)) / 2;
    return abs(std::remainder(position.y - west - half_width, 360)) <= half_width + margin_deg &&
           position.x >= south - margin_deg && position.x <= north + margin_deg;
  }
  if (objects.is_geographic) return true;
  const Vec3d step = convert_from_geodetic(rayknit::convert_to_geodetic(position, {1, 0, 0})) - coordinates;
  return abs(std::hypot(step.x, step.y) * objects.meters_per_unit - 1) <= max_scale_error;
}

#undef RAYKNIT_PROJ

}  // namespace rayknit::georef
