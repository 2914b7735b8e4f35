#include "rayknit/geometry/lie_exponential.h"
#include "rayknit/track/learned/kernels/short_rows.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

/// Converts between the rows of a group's arrays and the elements and tangents of Sim3.
template <class T>
class LieRows {
 public:
  using Pack = PackOfScalar<T>;
  using Vector = Vec3<Pack>;
  using Element = lie::Element<Pack>;
  using Tangent = lie::Tangent<Pack>;

  struct Point {
    Vector position;
    Pack weight;
  };

  DEVICE LieRows(const learned::LieArrays<T>& arrays, ShortRowRange range)
      : arrays_(arrays),
        range_(range),
        element_size_(4 + (arrays.has_translation ? 3 : 0) + (arrays.has_scale ? 1 : 0)) {}

  [[nodiscard]] DEVICE lie::Subgroup<T> get_group() const { return {arrays_.has_translation, arrays_.has_scale}; }

  [[nodiscard]] DEVICE Element load_element(int input) const {
    const auto& [c] = load_row(input, element_size_);
    Element x = arrays_.has_translation ? Element{{c[0], c[1], c[2]}, {c[6], {c[3], c[4], c[5]}}, c[7]}
                                        : Element{{0, 0, 0}, {c[3], {c[0], c[1], c[2]}}, c[4]};
    if (!arrays_.has_scale) x.scale = 1;
    x.rotation = lie::normalize_rotation(x.rotation);
    return x;
  }
  [[nodiscard]] DEVICE Tangent load_tangent(int input) const { return to_tangent(load_row(input, element_size_ - 1)); }
  [[nodiscard]] DEVICE Tangent load_gradient(int input) const { return to_tangent(load_row(input, element_size_)); }

  /// A point of `size` 3 has the weight one.
  [[nodiscard]] DEVICE Point load_point(int input, int size) const {
    const auto& [c] = load_row(input, size);
    return {{c[0], c[1], c[2]}, size == 4 ? c[3] : Pack(1)};
  }

  DEVICE void store_element(const Element& x) const {
    const auto& [t, q, s] = x;
    store_row(0, element_size_,
              arrays_.has_translation ? ShortRow<T>{{t.x, t.y, t.z, q.axis.x, q.axis.y, q.axis.z, q.w, s}}
                                      : ShortRow<T>{{q.axis.x, q.axis.y, q.axis.z, q.w, s, 0, 0, 0}});
  }
  DEVICE void store_tangent(int output, const Tangent& a) const { store_row(output, element_size_ - 1, to_row(a)); }
  DEVICE void store_gradient(int output, const Tangent& g) const { store_row(output, element_size_, to_row(g)); }
  DEVICE void store_point(int output, int size, Vector p, Pack weight) const {
    store_row(output, size, {{p.x, p.y, p.z, weight, 0, 0, 0, 0}});
  }

  DEVICE void store_matrix(const Element& x) const {
    const Mat3<Pack> m = x.scale * x.rotation.matrix();
    const Vector& t = x.translation;
    store_row_part(0, 2, max_short_row_size, {{m.x.x, m.y.x, m.z.x, t.x, m.x.y, m.y.y, m.z.y, t.y}});
    store_row_part(1, 2, max_short_row_size, {{m.x.z, m.y.z, m.z.z, t.z, 0, 0, 0, 1}});
  }

  /// Row i of the projector is the gradient of the element's value i.
  DEVICE void store_projector(const Element& x) const {
    const Vector zero{0, 0, 0};
    const Quaternion<Pack> half{Pack(0.5) * x.rotation.w, Pack(0.5) * x.rotation.axis};
    const int offset = arrays_.has_translation ? 3 : 0;
    const auto store_gradient_row = [&](int i, const Tangent& g)
                                        ALWAYS_INLINE { store_row_part(i, element_size_, element_size_, to_row(g)); };
    NO_UNROLL
    for (int i = 0; i < 3; ++i) {
      const Vector unit{Pack(i == 0 ? 1 : 0), Pack(i == 1 ? 1 : 0), Pack(i == 2 ? 1 : 0)};
      if (arrays_.has_translation) store_gradient_row(i, lie::compute_action_gradient(x.translation, Pack(1), unit));
      store_gradient_row(offset + i, {zero, half.w * unit + cross(half.axis, unit), 0});
    }
    store_gradient_row(offset + 3, {zero, -half.axis, 0});
    if (arrays_.has_scale) store_gradient_row(offset + 4, {zero, zero, x.scale});
  }

 private:
  [[nodiscard]] DEVICE ShortRow<T> load_row(int input, int size) const {
    ShortRow<T> row;
    load_short_rows(arrays_.inputs[input], size, range_, row);
    return row;
  }

  DEVICE void store_row(int output, int size, const ShortRow<T>& row) const {
    store_short_rows(arrays_.outputs[output] + std::int64_t{range_.first} * size, size, size, range_.count, row);
  }

  /// Stores one of the `part_count` parts of the first output's rows, each with `size` values.
  DEVICE void store_row_part(int part, int part_count, int size, const ShortRow<T>& row) const {
    store_short_rows(arrays_.outputs[0] + (std::int64_t{range_.first} * part_count + part) * size, size,
                     part_count * size, range_.count, row);
  }

  [[nodiscard]] DEVICE Tangent to_tangent(const ShortRow<T>& row) const {
    const auto& c = row.columns;
    Tangent a = arrays_.has_translation ? Tangent{{c[0], c[1], c[2]}, {c[3], c[4], c[5]}, c[6]}
                                        : Tangent{{0, 0, 0}, {c[0], c[1], c[2]}, c[3]};
    if (!arrays_.has_scale) a.log_scale = 0;
    return a;
  }

  /// The columns after the group's tangent are zero.
  [[nodiscard]] DEVICE ShortRow<T> to_row(const Tangent& a) const {
    const Vector& tau = a.linear;
    const Vector& phi = a.angular;
    const Pack sigma = arrays_.has_scale ? a.log_scale : Pack(0);
    return arrays_.has_translation ? ShortRow<T>{{tau.x, tau.y, tau.z, phi.x, phi.y, phi.z, sigma, 0}}
                                   : ShortRow<T>{{phi.x, phi.y, phi.z, sigma, 0, 0, 0, 0}};
  }

  const learned::LieArrays<T>& arrays_;
  ShortRowRange range_;
  int element_size_;
};

template <LieOperation operation, class T>
DEVICE void run_lie_forward(const LieRows<T>& rows) {
  using enum LieOperation;
  if constexpr (operation == exp) {
    rows.store_element(lie::compute_exponential(rows.get_group(), rows.load_tangent(0)));
  } else if constexpr (operation == log) {
    rows.store_tangent(0, lie::compute_logarithm(rows.get_group(), rows.load_element(0)));
  } else if constexpr (operation == invert) {
    rows.store_element(lie::invert(rows.load_element(0)));
  } else if constexpr (operation == multiply) {
    rows.store_element(lie::compose(rows.load_element(0), rows.load_element(1)));
  } else if constexpr (operation == adjoint) {
    rows.store_tangent(0, lie::apply_adjoint(rows.load_element(0), rows.load_tangent(1)));
  } else if constexpr (operation == transposed_adjoint) {
    rows.store_tangent(0, lie::apply_transposed_adjoint(rows.load_element(0), rows.load_tangent(1)));
  } else if constexpr (operation == act || operation == act_homogeneous) {
    constexpr int size = operation == act ? 3 : 4;
    const auto p = rows.load_point(1, size);
    rows.store_point(0, size, lie::transform_point(rows.load_element(0), p.position, p.weight), p.weight);
  } else if constexpr (operation == to_matrix) {
    rows.store_matrix(rows.load_element(0));
  } else if constexpr (operation == inverse_jacobian) {
    const auto a = rows.load_tangent(1);
    using Jacobian = lie::LeftJacobian<PackOfScalar<T>>;
    rows.store_tangent(0, Jacobian::compute_at_logarithm(rows.get_group(), rows.load_element(0)).solve(a));
  } else {
    static_assert(operation == projector);
    rows.store_projector(rows.load_element(0));
  }
}

/// Input 0 is the gradient g. All inputs are loaded before the first store, which lets a GPU overlap the loads.
template <LieOperation operation, class T>
DEVICE void run_lie_backward(const LieRows<T>& rows) {
  using enum LieOperation;
  using Jacobian = lie::LeftJacobian<PackOfScalar<T>>;
  if constexpr (operation == exp_backward) {
    const auto g = rows.load_gradient(0);
    rows.store_tangent(0, Jacobian::compute_at_tangent(rows.get_group(), rows.load_tangent(1)).apply_transposed(g));
  } else if constexpr (operation == log_backward) {
    const auto g = rows.load_tangent(0);
    rows.store_gradient(0, Jacobian::compute_at_logarithm(rows.get_group(), rows.load_element(1)).solve_transposed(g));
  } else if constexpr (operation == invert_backward) {
    rows.store_gradient(0, -lie::apply_transposed_adjoint(lie::invert(rows.load_element(1)), rows.load_gradient(0)));
  } else if constexpr (operation == multiply_backward) {
    const auto g = rows.load_gradient(0);
    rows.store_gradient(1, lie::apply_transposed_adjoint(rows.load_element(1), g));
    rows.store_gradient(0, g);
  } else if constexpr (operation == adjoint_backward) {
    const auto g = rows.load_tangent(0);
    const auto x = rows.load_element(1);
    rows.store_gradient(0, -lie::apply_transposed_bracket(lie::apply_adjoint(x, rows.load_tangent(2)), g));
    rows.store_tangent(1, lie::apply_transposed_adjoint(x, g));
  } else if constexpr (operation == transposed_adjoint_backward) {
    const auto b = lie::apply_adjoint(rows.load_element(1), rows.load_tangent(0));
    rows.store_gradient(0, -lie::apply_transposed_bracket(b, rows.load_tangent(2)));
    rows.store_tangent(1, b);
  } else {
    static_assert(operation == act_backward || operation == act_homogeneous_backward);
    constexpr int size = operation == act_backward ? 3 : 4;
    const auto g = rows.load_point(0, size);
    const auto x = rows.load_element(1);
    const auto p = rows.load_point(2, size);
    const auto y = lie::transform_point(x, p.position, p.weight);
    rows.store_gradient(0, lie::compute_action_gradient(y, p.weight, g.position));
    rows.store_point(1, size, lie::apply_transposed_linear_part(x, g.position),
                     g.weight + dot(g.position, x.translation));
  }
}

}  // namespace

template <class T, LieOperation operation>
DEVICE void run(const learned::ApplyLieOperation<T, operation>& kernel, WarpItem warp) {
  const int begin = warp.item * learned::lie_rows_per_item;
  NO_UNROLL
  for (int offset = 0; offset < learned::lie_rows_per_item; offset += warp_lane_count) {
    const int count = min(kernel.arrays.row_count - begin - offset, int{warp_lane_count});
    if (count <= 0) return;
    const LieRows<T> rows(kernel.arrays, {begin + offset, count});
    if constexpr (operation < LieOperation::exp_backward) {
      run_lie_forward<operation>(rows);
    } else {
      run_lie_backward<operation>(rows);
    }
  }
}

}  // namespace rayknit::RAYKNIT_TARGET

#define RAYKNIT_LIE_KERNELS(operation)                                                 \
  RAYKNIT_KERNEL(learned::ApplyLieOperation<float, rayknit::LieOperation::operation>); \
  RAYKNIT_KERNEL(learned::ApplyLieOperation<double, rayknit::LieOperation::operation>)

RAYKNIT_LIE_KERNELS(exp);
RAYKNIT_LIE_KERNELS(log);
RAYKNIT_LIE_KERNELS(invert);
RAYKNIT_LIE_KERNELS(multiply);
RAYKNIT_LIE_KERNELS(adjoint);
RAYKNIT_LIE_KERNELS(transposed_adjoint);
RAYKNIT_LIE_KERNELS(act);
RAYKNIT_LIE_KERNELS(act_homogeneous);
RAYKNIT_LIE_KERNELS(to_matrix);
RAYKNIT_LIE_KERNELS(inverse_jacobian);
RAYKNIT_LIE_KERNELS(projector);
RAYKNIT_LIE_KERNELS(exp_backward);
RAYKNIT_LIE_KERNELS(log_backward);
RAYKNIT_LIE_KERNELS(invert_backward);
RAYKNIT_LIE_KERNELS(multiply_backward);
RAYKNIT_LIE_KERNELS(adjoint_backward);
RAYKNIT_LIE_KERNELS(transposed_adjoint_backward);
RAYKNIT_LIE_KERNELS(act_backward);
RAYKNIT_LIE_KERNELS(act_homogeneous_backward);
