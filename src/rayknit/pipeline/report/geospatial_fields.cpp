#include "rayknit/pipeline/report/geospatial_fields.h"

namespace rayknit::pipeline {
namespace {

/// Maps a vector to an array of three numbers.
void map_vector_field(FieldMapper fields, const char* key, Vec3d& vector) {
  std::array components = {vector.x, vector.y, vector.z};
  fields.map_value(key, components);
  if (fields.is_parsing()) vector = {components[0], components[1], components[2]};
}

void map_statistics_fields(FieldMapper fields, georef::ResidualStatistics& statistics) {
  fields.map_value("count", statistics.count);
  fields.map_value("median_m", statistics.median_m);
  fields.map_value("horizontal_rms_m", statistics.horizontal_rms_m);
  fields.map_value("vertical_rms_m", statistics.vertical_rms_m);
}

void map_gps_residual_fields(FieldMapper fields, georef::GpsResidual& residual) {
  fields.map_value("image_name", residual.image_name);
  map_vector_field(fields, "position", residual.position);
  map_vector_field(fields, "residual", residual.residual);
  fields.map_value("is_used", residual.is_used);
}

void map_point_residual_fields(FieldMapper fields, georef::PointResidual& point) {
  fields.map_value("name", point.name);
  fields.map_choice("role", point.role, georef::point_role_names);
  map_vector_field(fields, "position", point.position);
  map_vector_field(fields, "residual", point.residual);
  fields.map_value("mark_count", point.mark_count);
  fields.map_value("rms_px", point.rms_px);
}

void map_rejected_mark_fields(FieldMapper fields, georef::RejectedMark& mark) {
  fields.map_value("point_name", mark.point_name);
  fields.map_value("image_name", mark.image_name);
  fields.map_value("line_number", mark.line_number);
  fields.map_value("error_px", mark.error_px);
}

void map_distance_fields(FieldMapper fields, georef::DistanceResidual& distance) {
  fields.map_value("first_name", distance.first_name);
  fields.map_value("second_name", distance.second_name);
  fields.map_value("distance_m", distance.distance_m);
  fields.map_value("residual_m", distance.residual_m);
}

template <class T>
void map_element_fields(FieldMapper fields, const char* key, std::vector<T>& elements,
                        void (*map_fields)(FieldMapper, T&)) {
  fields.map_array(key, elements, [&](FieldMapper element, std::size_t i) { map_fields(element, elements[i]); });
}

}  // namespace

void map_origin_fields(FieldMapper fields, Vec3d& origin) {
  fields.map_value("latitude", origin.x);
  fields.map_value("longitude", origin.y);
  fields.map_value("height", origin.z);
}

void map_georeference_fields(FieldMapper fields, georef::GeoreferenceSummary& stage) {
  fields.map_value("seconds", stage.seconds);
  fields.map_choice("source", stage.source, georef::reference_source_names);
  fields.map_optional("origin", stage.geodetic_origin, map_origin_fields);
  fields.map_value("control_crs", stage.control_crs);
  map_statistics_fields(fields.enter_object("gps"), stage.gps);
  map_statistics_fields(fields.enter_object("control"), stage.control);
  map_statistics_fields(fields.enter_object("check"), stage.check);
  map_vector_field(fields, "gps_offset", stage.gps_offset);
  map_element_fields(fields, "points", stage.points, map_point_residual_fields);
  map_element_fields(fields, "rejected_marks", stage.rejected_marks, map_rejected_mark_fields);
  map_element_fields(fields, "distances", stage.distances, map_distance_fields);
  map_element_fields(fields, "gps_residuals", stage.gps_residuals, map_gps_residual_fields);
}

void map_map_export_fields(FieldMapper fields, MapExportReport& stage) {
  fields.map_value("seconds", stage.seconds);
  fields.map_value("crs", stage.crs);
  fields.map_value("crs_name", stage.crs_name);
  fields.map_value("ground_sample_distance_m", stage.ground_sample_distance_m);
  fields.map_value("resolution_m", stage.resolution_m);
  fields.map_value("width", stage.width);
  fields.map_value("height", stage.height);
  fields.map_value("west", stage.west);
  fields.map_value("south", stage.south);
  fields.map_value("east", stage.east);
  fields.map_value("north", stage.north);
  fields.map_value("covered_area_m2", stage.covered_area_m2);
  fields.map_value("min_height_m", stage.min_height_m);
  fields.map_value("max_height_m", stage.max_height_m);
  fields.map_value("median_overlap", stage.median_overlap);
  fields.map_value("view_count", stage.view_count);
  fields.map_value("region_count", stage.region_count);
  fields.map_value("point_count", stage.point_count);
}

}  // namespace rayknit::pipeline
