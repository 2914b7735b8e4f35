#pragma once

#include <nanobind/stl/string_view.h>

#include "host_arrays.h"
#include "rayknit/track/loop_closure/tracking_quality.h"

namespace rayknit::python {

inline constexpr const char* tracking_quality_doc =
    "Returns `loops`, a dict for each verified loop, and `confidences`, from 0 to 1 for each frame; 0 if it is lost.";

inline nb::dict make_quality_dict(const TrackingQuality& quality) {
  nb::list loops;
  for (const Loop& loop : quality.loops) {
    nb::dict fields;
    fields["frame"] = loop.frame;
    fields["reference_frame"] = loop.reference_frame;
    fields["inlier_count"] = loop.inlier_count;
    fields["kind"] = loop_kind_names.at(std::to_underlying(loop.kind));
    loops.append(fields);
  }
  nb::dict result;
  result["loops"] = loops;
  result["confidences"] = make_numpy_array(quality.confidences, {quality.confidences.size()});
  return result;
}

}  // namespace rayknit::python
