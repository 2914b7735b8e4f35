#include "rayknit/bundle/sparse/explicit_schur.h"

#include <algorithm>
#include <numeric>

#include "rayknit/bundle/sparse/image_pairs.h"
#include "rayknit/bundle/sparse/launch_sized.h"

namespace rayknit::sparse {

ExplicitSchur::ExplicitSchur(const Context& context, const BlockLayout& layout, const Motion& motion,
                             Structure& structure, double max_multiplication_count)
    : context_(context), layout_(layout), motion_(motion), structure_(structure) {
  const int image_count = static_cast<int>(layout.images.size());
  const Shard& shard = structure.get_shard();
  ImagePairs pairs(context.threads(), shard.get_observations(), structure.download_slots(), image_count);
  runs_ = std::move(pairs.runs);
  // The ordering and the pattern are computed for the complete problem, so that all ranks have the same matrix layout.
  const std::vector<PairRun> all_runs =
      shard.is_complete() ? runs_
                          : ImagePairs::compute_runs(context.threads(), shard.get_all_observations(), image_count);
  cholesky::Cliques image_cliques;
  for (const PairRun& run : all_runs) image_cliques.add_pair(run.images[0], run.images[1]);
  assign_unknown_indices(cholesky::compute_banded_order(image_cliques, image_count));

  // For each image, one representative unknown from each tile that it touches.
  std::vector<std::vector<int>> samples(image_count);
  for (int image = 0; image < image_count; ++image) {
    for_each_block(layout.images[image], [&](int block) {
      for (const int unknown : std::span(unknowns_).subspan(block * layout.size, layout.size)) {
        const int sample = unknown - unknown % cholesky::tile_side;
        if (unknown >= 0 && !std::ranges::contains(samples[image], sample)) samples[image].push_back(sample);
      }
    });
  }
  cholesky::Cliques coupled;
  const auto add_image_pair = [&](int first, int second) {
    for (const int image : {first, second}) {
      for (const int sample : samples[image]) coupled.add_member(sample);
    }
    coupled.finish_clique();
  };
  for (int image = 0; image < image_count; ++image) add_image_pair(image, image);
  for (const PairRun& run : all_runs) add_image_pair(run.images[0], run.images[1]);
  matrix_.emplace(cholesky::TilePattern(unknown_count_, coupled, max_multiplication_count));
  if (std::isinf(get_multiplication_count())) return;

  runs_on_device_ = {context, runs_};
  points_ = {context, pairs.points};
  slots_ = {Buffer(context, pairs.slots[0]), Buffer(context, pairs.slots[1])};
  sums_ = {context, runs_.size() * layout.size * layout.size};
}

/// Frames are indexed in the order of their images. Shared blocks come last, where they cause fill-in only in their own
/// rows.
void ExplicitSchur::assign_unknown_indices(const std::vector<int>& image_order) {
  unknowns_.assign(layout_.blocks.size() * layout_.size, -1);
  const auto assign_indices = [&](int block) {
    for (int row = 0; row < layout_.size; ++row) {
      int& unknown = unknowns_[block * layout_.size + row];
      if (unknown < 0 && (layout_.blocks[block].free_rows >> row & 1) != 0) unknown = unknown_count_++;
    }
  };
  const auto is_local = [&](int block) { return layout_.first_members[block + 1] - layout_.first_members[block] == 1; };
  for (const int image : image_order) {
    for_each_block(layout_.images[image], [&](int block) {
      if (block == layout_.images[image].frame_block || is_local(block)) assign_indices(block);
    });
  }
  for (const ImageSetup& image : layout_.images) for_each_block(image, assign_indices);
}

std::vector<ExplicitSchur::Term> ExplicitSchur::compute_terms(int image, const ImageState& state) const {
  std::vector<Term> terms;
  for_each_block(layout_.images[image], [&](int block) {
    for (int column = 0; column < layout_.size; ++column) {
      const int unknown = unknowns_[block * layout_.size + column];
      if (unknown < 0) continue;
      Unknowns<full_size> local{};
      add_from_block(layout_.images[image], state, block, Unknowns<full_size>::make_unit(column), local);
      for (int row = 0; row < layout_.size; ++row) {
        if (local[row] != 0) terms.push_back({row, unknown, local[row]});
      }
    }
  });
  return terms;
}

void ExplicitSchur::add_image_terms(int image, const ImageState& state, const std::vector<Term>& terms,
                                    const double* image_sums, std::vector<double>& gradient) {
  const ImageSums column(layout_.size);
  std::vector<double> sums(image_sums, image_sums + column.width);
  if (!motion_.get_priors().empty()) {
    const PriorTerm& prior = motion_.get_priors()[image];
    const auto multiply_prior = [&](Vec3d translation) {
      return Unknowns<radial_size>{{}, prior.multiply_hessian(state.center, translation), {}};
    };
    for (int i = 3; i < pose_row_count; ++i) {
      sums[column.gradient + i] += multiply_prior(state.center - prior.position)[i];
      for (int j = 3; j <= i; ++j)
        sums[get_packed_index(i, j)] += multiply_prior(Unknowns<radial_size>::make_unit(j).translation)[i];
    }
  }
  for (int row = pose_row_count; row < layout_.size && !layout_.intrinsics_priors.empty(); ++row) {
    sums[column.gradient + row] += layout_.intrinsics_priors[image].compute_gradient(
        state.parameters, layout_.images[image].intrinsics.row_parameters[row - pose_row_count]);
  }
  for (const Term& a : terms) {
    gradient[a.unknown] += a.factor * sums[column.gradient + a.row];
    for (const Term& b : terms) {
      if (a.unknown >= b.unknown)
        matrix_->at(a.unknown, b.unknown) += a.factor * b.factor * sums[get_packed_index(a.row, b.row)];
    }
  }
}

std::optional<double> ExplicitSchur::solve(ImplicitSchur& system, std::span<const double> image_sums) {
  const int size = layout_.size;
  FormSchurBlocks kernel = structure_.make_schur_kernel(motion_.get_images());
  kernel.runs = runs_on_device_.data();
  kernel.points = points_.data();
  kernel.slots[0] = slots_[0].data();
  kernel.slots[1] = slots_[1].data();
  kernel.sums = sums_.data();
  launch_sized(context_, size, static_cast<int>(runs_.size()), kernel);

  matrix_->clear();
  const Array<ImageState> states = motion_.download_images();
  std::vector<std::vector<Term>> terms(states.size());
  std::vector<double> gradient(unknown_count_);
  for (int image = 0; image < std::ssize(states); ++image) {
    terms[image] = compute_terms(image, states[image]);
    add_image_terms(image, states[image], terms[image], &image_sums[image * ImageSums(size).width], gradient);
  }
  // The per-image terms are already summed over all shards, so only the root rank contributes them.
  const Communicator& ranks = structure_.get_shard().get_ranks();
  if (!ranks.is_root()) matrix_->clear();
  const Array<double> sums = sums_.download_first(sums_.size());
  const double* block = sums.data();
  for (const PairRun& run : runs_) {
    for (const Term& a : terms[run.images[0]]) {
      for (const Term& b : terms[run.images[1]]) {
        // A pair also represents its transpose, which contributes to the same entry on the diagonal.
        matrix_->at(max(a.unknown, b.unknown), min(a.unknown, b.unknown)) -=
            (a.unknown == b.unknown ? 2 : 1) * a.factor * b.factor * block[a.row * size + b.row];
      }
    }
    block += size * size;
  }
  ranks.all_reduce_sum(matrix_->get_values());
  const Array<double> damping = system.download_damping();
  for (std::size_t i = 0; i < unknowns_.size(); ++i) {
    // Zero damping means that the unknown is unobserved.
    if (unknowns_[i] >= 0) matrix_->at(unknowns_[i], unknowns_[i]) += damping[i] > 0 ? damping[i] : 1;
  }

  std::vector<double> solution = gradient;
  if (!matrix_->solve(context_, solution)) return std::nullopt;
  std::vector<double> step(unknowns_.size());
  for (std::size_t i = 0; i < step.size(); ++i) step[i] = unknowns_[i] < 0 ? 0 : -solution[unknowns_[i]];
  system.replace_step(step);
  return std::inner_product(gradient.begin(), gradient.end(), solution.begin(), 0.) / 2;
}

}  // namespace rayknit::sparse
