#pragma once

// Small vectors and matrices over any number type.

#include "rayknit/compute/scalar.h"

namespace rayknit {

template <class T>
struct Vec2 {
  T x, y;
};

template <class T>
struct Vec3 {
  T x, y, z;

  HOST_DEVICE friend Vec3 operator+(Vec3 a, Vec3 b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
  HOST_DEVICE friend Vec3 operator-(Vec3 a, Vec3 b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
  HOST_DEVICE friend Vec3 operator-(Vec3 a) { return {-a.x, -a.y, -a.z}; }
  HOST_DEVICE friend Vec3 operator*(T scale, Vec3 a) { return {scale * a.x, scale * a.y, scale * a.z}; }
};

template <class To, class From>
HOST_DEVICE Vec3<To> cast(Vec3<From> a) {
  return {To(a.x), To(a.y), To(a.z)};
}

template <class T>
HOST_DEVICE T dot(Vec2<T> a, Vec2<T> b) {
  return a.x * b.x + a.y * b.y;
}

template <class T>
HOST_DEVICE T dot(Vec3<T> a, Vec3<T> b) {
  return a.x * b.x + a.y * b.y + a.z * b.z;
}

template <class T>
HOST_DEVICE Vec3<T> cross(Vec3<T> a, Vec3<T> b) {
  return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

template <class T>
HOST_DEVICE T norm(Vec3<T> a) {
  return sqrt(dot(a, a));
}

template <class T>
HOST_DEVICE Vec3<T> normalized(Vec3<T> a) {
  return (T(1) / norm(a)) * a;
}

template <class T>
HOST_DEVICE T squared_norm(Vec2<T> a) {
  return a.x * a.x + a.y * a.y;
}

template <class T>
HOST_DEVICE Vec2<T> scale_vector(T scale, Vec2<T> a) {
  return {scale * a.x, scale * a.y};
}

template <class Condition, class T>
HOST_DEVICE Vec3<T> select_vector(Condition condition, Vec3<T> if_true, Vec3<T> if_false) {
  return {select(condition, if_true.x, if_false.x), select(condition, if_true.y, if_false.y),
          select(condition, if_true.z, if_false.z)};
}

/// A 3 x 3 matrix, stored by columns.
template <class T>
struct Mat3 {
  Vec3<T> x, y, z;

  HOST_DEVICE friend Vec3<T> operator*(const Mat3& m, Vec3<T> v) { return v.x * m.x + v.y * m.y + v.z * m.z; }
  HOST_DEVICE friend Mat3 operator+(const Mat3& a, const Mat3& b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
  HOST_DEVICE friend Mat3 operator*(T scale, const Mat3& m) { return {scale * m.x, scale * m.y, scale * m.z}; }
  HOST_DEVICE friend Mat3 operator*(const Mat3& a, const Mat3& b) { return {a * b.x, a * b.y, a * b.z}; }
};

template <class To, class From>
HOST_DEVICE Mat3<To> cast(const Mat3<From>& m) {
  return {cast<To>(m.x), cast<To>(m.y), cast<To>(m.z)};
}

template <class T>
HOST_DEVICE Mat3<T> transposed(const Mat3<T>& m) {
  return {{m.x.x, m.y.x, m.z.x}, {m.x.y, m.y.y, m.z.y}, {m.x.z, m.y.z, m.z.z}};
}

template <class T>
HOST_DEVICE T determinant(const Mat3<T>& m) {
  return dot(m.x, cross(m.y, m.z));
}

template <class T>
HOST_DEVICE Mat3<T> inverse(const Mat3<T>& m) {
  return T(1) / determinant(m) * transposed(Mat3<T>{cross(m.y, m.z), cross(m.z, m.x), cross(m.x, m.y)});
}

/// Returns the index of entry (i, j) of a symmetric matrix whose lower triangle is stored by rows.
HOST_DEVICE constexpr int get_packed_index(int i, int j) { return i < j ? j * (j + 1) / 2 + i : i * (i + 1) / 2 + j; }

using Vec2f = Vec2<float>;
using Vec2d = Vec2<double>;
using Vec3f = Vec3<float>;
using Vec3d = Vec3<double>;
using Mat3f = Mat3<float>;
using Mat3d = Mat3<double>;

}  // namespace rayknit
