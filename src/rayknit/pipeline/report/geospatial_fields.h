#pragma once

// The fields of report.json that describe georeferencing and maps.

#include "rayknit/georef/summary.h"
#include "rayknit/pipeline/export/map_report.h"
#include "rayknit/pipeline/report/field_mapper.h"

namespace rayknit::pipeline {

/// `origin` is a latitude, a longitude and a height.
void map_origin_fields(FieldMapper fields, Vec3d& origin);
void map_georeference_fields(FieldMapper fields, georef::GeoreferenceSummary& stage);
void map_map_export_fields(FieldMapper fields, MapExportReport& stage);

}  // namespace rayknit::pipeline
