#pragma once

#include <algorithm>
#include <array>
#include <initializer_list>

#include "core/base/errors.hpp"

namespace shardsim::internal {

/// A vector of at most `Capacity` trivial values that never allocates. Shapes are copied on every op call, and a
/// call on a small shard must cost far less than a microsecond. Sizes are signed, as dimensions are.
template <class T, int Capacity>
class InlineVector {
 public:
  using value_type = T;

  InlineVector() = default;
  InlineVector(std::initializer_list<T> values) {
    for (const T& value : values) push_back(value);
  }

  template <class Range>
  static InlineVector from(const Range& values) {
    InlineVector result;
    for (const auto& value : values) result.push_back(static_cast<T>(value));
    return result;
  }
  static InlineVector filled(int count, T value) {
    InlineVector result;
    for (int i = 0; i < count; ++i) result.push_back(value);
    return result;
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T& operator[](int index) { return values_[index]; }
  const T& operator[](int index) const { return values_[index]; }
  T& back() { return values_[size_ - 1]; }
  const T& back() const { return values_[size_ - 1]; }
  T* begin() { return values_.data(); }
  T* end() { return values_.data() + size_; }
  const T* begin() const { return values_.data(); }
  const T* end() const { return values_.data() + size_; }
  bool contains(const T& value) const { return std::find(begin(), end(), value) != end(); }

  void push_back(T value) {
    if (size_ >= Capacity) refuse("more than {} dimensions", Capacity);
    values_[size_++] = value;
  }
  void pop_back() { --size_; }
  void insert(int index, T value) {
    push_back(value);
    for (int i = size_ - 1; i > index; --i) std::swap(values_[i], values_[i - 1]);
  }
  void erase(int index) {
    for (int i = index; i + 1 < size_; ++i) values_[i] = values_[i + 1];
    --size_;
  }

  friend bool operator==(const InlineVector& a, const InlineVector& b) {
    if (a.size_ != b.size_) return false;
    for (int i = 0; i < a.size_; ++i) {
      if (!(a[i] == b[i])) return false;
    }
    return true;
  }

 private:
  std::array<T, Capacity> values_{};
  int size_ = 0;
};

}  // namespace shardsim::internal
