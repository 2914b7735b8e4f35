#include "rayknit/pipeline/adjust.h"

#include "rayknit/core/error.h"
#include "rayknit/core/timer.h"
#include "rayknit/io/colmap_model.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/pipeline/adjust_model.h"
#include "rayknit/pipeline/adjust_output.h"

namespace rayknit {

bool is_small_model(const Path& input) {
  constexpr std::size_t max_byte_count = 2'000'000;
  const Path directory = find_colmap_project(input);
  const auto encoding = directory.empty() ? std::nullopt : find_colmap_model(directory);
  const Path path = encoding ? colmap_file(directory, "points3D", *encoding) : input;
  std::error_code is_reported_by_reader;
  return file_size(path, is_reported_by_reader) < max_byte_count;
}

void adjust_model(const Context& context, BundleFile& file, const AdjustModelOptions& options, Report& report) {
  const std::optional<Vec3d> geodetic_origin = pipeline::prepare_bundle_file(context.threads(), file, options);
  pipeline::adjust_bundle_file(context, file, options.solver, geodetic_origin, report);
}

Report adjust(const Context& context, const Path& input, const Path& output, const AdjustModelOptions& options,
              std::optional<BundleFormat> to) {
  const Timer timer;
  const Threads& threads = context.threads();
  const Communicator& communicator = context.get_communicator();
  if (communicator.is_root()) pipeline::recover_model_files(threads, input);
  communicator.barrier();

  BundleFile file = read_bundle(threads, input);
  // An input whose extension selects no format can still be adjusted in place.
  if (std::error_code is_absent; !to && !is_bundle_output_name(output) && equivalent(input, output, is_absent))
    to = file.format;
  const BundleFormat format = choose_bundle_format(output, file.format, to);
  const std::optional<Vec3d> geodetic_origin = pipeline::prepare_bundle_file(threads, file, options);
  check_fits(file, format);
  std::optional<pipeline::AdjustOutput> destination;
  if (communicator.is_root()) destination.emplace(threads, input, output, format, options);

  AdjustOptions solver_options = options.solver;
  solver_options.cluster = &communicator;
  Report report;
  try {
    pipeline::adjust_bundle_file(context, file, solver_options, geodetic_origin, report);
  } catch (const InputError& error) {
    io::throw_file_error(input, error.what());
  }
  if (destination) report.warnings.append_range(destination->commit(file));
  report.finalize(context, timer.get_elapsed_seconds());
  return report;
}

}  // namespace rayknit
