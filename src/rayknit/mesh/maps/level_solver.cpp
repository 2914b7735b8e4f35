#include "rayknit/mesh/maps/level_solver.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

namespace rayknit::ortho {
namespace {

/// Calls visit(node_index, weight) for the four nodes of a gain lattice around a sample.
void for_each_lattice_node(const ColorSample& sample, auto visit) {
  const float x = sample.u * (gain_lattice_side - 1), y = sample.v * (gain_lattice_side - 1);
  const int column = min(static_cast<int>(x), gain_lattice_side - 2);
  const int row = min(static_cast<int>(y), gain_lattice_side - 2);
  const float right = x - static_cast<float>(column), down = y - static_cast<float>(row);
  const int index = row * gain_lattice_side + column;
  visit(index, (1 - right) * (1 - down));
  visit(index + 1, right * (1 - down));
  visit(index + gain_lattice_side, (1 - right) * down);
  visit(index + gain_lattice_side + 1, right * down);
}

/// Applies the 3 x 3 binomial filter, with zeros outside the lattice.
void blur_lattice(std::span<LogColor> lattice) {
  for (const int stride : {1, gain_lattice_side}) {
    for (int line = 0; line < gain_lattice_side; ++line) {
      LogColor previous = {};
      for (int i = 0, index = line * (gain_lattice_side + 1 - stride); i < gain_lattice_side; ++i, index += stride) {
        const LogColor next = i + 1 < gain_lattice_side ? lattice[index + stride] : LogColor{};
        const LogColor blurred = 0.25f * (previous + next) + 0.5f * lattice[index];
        previous = std::exchange(lattice[index], blurred);
      }
    }
  }
}

/// The normal equations in a view's offset, which is unknown 0, and in the shared terms' coefficients. There is a
/// right-hand side for each channel.
struct LevelEquations {
  static constexpr int size = shared_term_count + 1;
  std::array<std::array<float, size>, size> matrix{};
  std::array<LogColor, size> sides{};

  /// Eliminates the unknown `pivot` from the later rows. The damping keeps it near zero if there are few samples.
  void eliminate_unknown(int pivot) {
    matrix[pivot][pivot] += 1;
    for (int row = pivot + 1; row < size; ++row) {
      const float factor = matrix[row][pivot] / matrix[pivot][pivot];
      for (int column = pivot; column < size; ++column) matrix[row][column] -= factor * matrix[pivot][column];
      sides[row] -= factor * sides[pivot];
    }
  }

  /// Requires the later unknowns in `solution`.
  [[nodiscard]] LogColor solve_unknown(int row, const std::array<LogColor, size>& solution) const {
    LogColor side = sides[row];
    for (int column = row + 1; column < size; ++column) side -= matrix[row][column] * solution[column];
    return side / matrix[row][row];
  }
};

class LevelSolver {
 public:
  LevelSolver(const Threads& threads, std::vector<ViewLevels>& views, std::size_t cell_count)
      : threads_(threads), views_(views), cell_starts_(cell_count + 2), means_(cell_count) {
    for (const ViewLevels& view : views) {
      for (const ColorSample& sample : view.samples) ++cell_starts_[sample.cell_index + 2];
    }
    // A cell that one view shows constrains nothing.
    for (ViewLevels& view : views)
      std::erase_if(view.samples, [&](const ColorSample& sample) { return cell_starts_[sample.cell_index + 2] < 2; });
    std::ranges::replace(cell_starts_, 1, 0);
    std::partial_sum(cell_starts_.begin(), cell_starts_.end(), cell_starts_.begin());
    cell_samples_.resize(cell_starts_.back());
    for (const ViewLevels& view : views) {
      for (const ColorSample& sample : view.samples)
        cell_samples_[cell_starts_[sample.cell_index + 1]++] = {&view, &sample};
    }
  }

  SharedLevels solve() {
    constexpr int offset_iteration_count = 20, lattice_iteration_count = 3;
    // The loss starts wide, since exposures may differ by several stops, and narrows to 10%.
    constexpr float initial_loss_scale = 1, final_loss_scale = 0.1f;
    update_means();
    loss_scale_ = initial_loss_scale;
    for (int i = 0; i < offset_iteration_count; ++i) {
      update_offsets_and_coefficients();
      update_means();
      loss_scale_ = max(0.7f * loss_scale_, final_loss_scale);
    }
    // The remaining differences are what the lattices are for, so they are no outliers.
    loss_scale_ = 2 * final_loss_scale;
    has_lattices_ = true;
    for (int i = 0; i < lattice_iteration_count; ++i) {
      update_means();
      threads_.for_each(views_.size(), [&](std::size_t view_index) { update_lattice(views_[view_index]); });
    }
    return shared_;
  }

 private:
  struct Residual {
    /// The cell's mean minus the corrected sample.
    LogColor difference;
    float weight;
  };

  [[nodiscard]] Residual compute_residual(const ViewLevels& view, const ColorSample& sample) const {
    LogColor difference =
        means_[sample.cell_index] - (sample.value + view.offset + shared_.get_correction(sample.terms));
    if (has_lattices_)
      for_each_lattice_node(sample, [&](int i, float weight) { difference -= weight * view.lattice[i]; });
    const LogColor squares = difference * difference;
    return {difference, sample.weight / (1 + (squares[0] + squares[1] + squares[2]) / (3 * square(loss_scale_)))};
  }

  /// The weights fall to zero at a view's borders, so that the means have no steps there.
  void update_means() {
    threads_.for_each_chunk(means_.size(), 256, [&](std::size_t begin, std::size_t end) {
      for (std::size_t cell_index = begin; cell_index < end; ++cell_index) {
        LogColor sum = {};
        float weight_sum = 1e-20f;
        for (int k = cell_starts_[cell_index]; k < cell_starts_[cell_index + 1]; ++k) {
          const auto& [view, sample] = cell_samples_[k];
          const auto [difference, loss_weight] = compute_residual(*view, *sample);
          const float weight = loss_weight * sample->u * (1 - sample->u) * sample->v * (1 - sample->v);
          sum += weight * difference;
          weight_sum += weight;
        }
        means_[cell_index] -= sum / weight_sum;
      }
    });
  }

  /// Solves the least-squares problem in the offsets and the shared coefficients, at fixed means.
  void update_offsets_and_coefficients() {
    constexpr int size = LevelEquations::size;
    std::vector<LevelEquations> view_equations(views_.size());
    threads_.for_each(views_.size(), [&](std::size_t view_index) {
      LevelEquations equations;
      for (const ColorSample& sample : views_[view_index].samples) {
        const auto [difference, weight] = compute_residual(views_[view_index], sample);
        const std::array terms = {1.f, sample.terms[0], sample.terms[1], sample.terms[2], sample.terms[3]};
        for (int row = 0; row < size; ++row) {
          for (int column = 0; column < size; ++column)
            equations.matrix[row][column] += weight * terms[row] * terms[column];
          equations.sides[row] += weight * terms[row] * difference;
        }
      }
      equations.eliminate_unknown(0);
      view_equations[view_index] = equations;
    });
    LevelEquations shared;
    for (const LevelEquations& equations : view_equations) {
      for (int row = 1; row < size; ++row) {
        for (int column = 1; column < size; ++column) shared.matrix[row][column] += equations.matrix[row][column];
        shared.sides[row] += equations.sides[row];
      }
    }
    for (int row = 1; row < size; ++row) shared.eliminate_unknown(row);
    std::array<LogColor, size> steps{};
    for (int row = size - 1; row > 0; --row) {
      steps[row] = shared.solve_unknown(row, steps);
      shared_.coefficients[row - 1] += steps[row];
    }
    for (std::size_t i = 0; i < views_.size(); ++i) views_[i].offset += view_equations[i].solve_unknown(0, steps);
  }

  /// Adds the local mean of the residuals. The sums have the weight in place of the gradient.
  void update_lattice(ViewLevels& view) const {
    // A node without samples nearby stays as it is.
    constexpr float prior_weight = 0.1f;
    decltype(view.lattice) sums{};
    for (const ColorSample& sample : view.samples) {
      const Residual residual = compute_residual(view, sample);
      LogColor term = residual.weight * residual.difference;
      term[3] = residual.weight;
      for_each_lattice_node(sample, [&](int i, float weight) { sums[i] += weight * term; });
    }
    blur_lattice(sums);
    for (std::size_t i = 0; i < sums.size(); ++i)
      view.lattice[i] += LogColor{1, 1, 1, 0} * sums[i] / (sums[i][3] + prior_weight);
  }

  const Threads& threads_;
  std::vector<ViewLevels>& views_;
  /// The samples of cell i are those from cell_starts_[i] to cell_starts_[i + 1] - 1.
  std::vector<int> cell_starts_;
  std::vector<std::pair<const ViewLevels*, const ColorSample*>> cell_samples_;
  std::vector<LogColor> means_;
  SharedLevels shared_;
  float loss_scale_ = INFINITY;
  bool has_lattices_ = false;
};

}  // namespace

SharedTerms compute_shared_terms(const PlacedView& view, float u, float v) {
  const auto width = static_cast<float>(view.frame.projection.width);
  const auto height = static_cast<float>(view.frame.projection.height);
  const float squared_radius =
      (square((2 * u - 1) * width) + square((2 * v - 1) * height)) / (square(width) + square(height));
  const Vec3f ray = normalized(view.ray_from_pixel * Vec3f{u * width - 0.5f, v * height - 0.5f, 1});
  return {squared_radius, square(squared_radius), ray.x, ray.y};
}

SharedLevels solve_view_levels(const Threads& threads, std::vector<ViewLevels>& views, std::size_t cell_count) {
  return LevelSolver(threads, views, cell_count).solve();
}

}  // namespace rayknit::ortho
