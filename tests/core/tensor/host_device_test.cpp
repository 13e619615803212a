// Sizes past those of the recorded PyTorch cases: several tiles, tasks and matrix blocks.
#include "core/tensor/host_device.hpp"

#include <cmath>
#include <cstring>
#include <tuple>

#include "core/base/random.hpp"
#include "core/tensor/math.hpp"
#include "core/tensor/pointwise.hpp"
#include "tests/support/catch.hpp"

namespace shardsim::internal {
namespace {

Tensor noise(const Dims& shape, double scale = 1) {
  Random random(static_cast<uint64_t>(shape[0]));
  Tensor x = Tensor::empty(shape, DType::Float32, serial_host());
  for (int64_t i = 0; i < x.numel(); ++i) x.data<float>()[i] = static_cast<float>(scale * random.normal());
  return x;
}

Tensor doubles(const Tensor& x) { return cast(x, DType::Float64); }

double largest(const Tensor& x) { return fold_dim(Fold::Max, reshape(abs(x), {x.numel()}), 0).at(0).real(); }

bool same_bytes(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() &&
         std::memcmp(contiguous(a).bytes(), contiguous(b).bytes(), a.numel() * size_of(a.dtype())) == 0;
}

template <class F>
void check_vector_kernel() {
  INFO(F::spec.signature);
  const Tensor x = noise({2001}, 6);
  const Tensor exact = apply<F>(doubles(x));
  const Tensor scale = apply<functors::Maximum>(abs(exact), 1);
  CHECK(largest(apply<functors::Div>(apply<F>(x) - exact, scale)) < 2e-6);
  CHECK(same_bytes(apply<F>(narrow(x, 0, 3, 1990)), narrow(apply<F>(x), 0, 3, 1990)));
}

}  // namespace

TEST_CASE("Vector kernels are accurate, and ignore an element's position", "[tensor]") {
  check_vector_kernel<functors::Exp>();
  check_vector_kernel<functors::Erf>();
  check_vector_kernel<functors::Tanh>();
  check_vector_kernel<functors::Sigmoid>();
  check_vector_kernel<functors::Silu>();
  check_vector_kernel<functors::Gelu>();
  check_vector_kernel<functors::GeluTanh>();
  const Tensor rows = noise({3, 1001}, 6);
  CHECK(largest(softmax(rows, 1) - softmax(doubles(rows), 1)) < 1e-6);
}

TEST_CASE("Results do not depend on how tasks are run", "[tensor]") {
  int64_t most_tasks = 0;
  const auto backwards = make_host_device([&](int64_t count, const std::function<void(int64_t)>& task) {
    most_tasks = std::max(most_tasks, count);
    while (count > 0) task(--count);
  });
  const auto results = [](const Tensor& x) {
    const Tensor order = argsort(x, 1, true);
    return Tensors{x + narrow(x, 1, 0, 1),
                   cast(transpose(x, 0, 1), DType::BFloat16),
                   contiguous(flip(x, 1)),
                   fold_dim(Fold::Sum, x, 0),
                   fold_dim(Fold::Max, x, 1),
                   arg_extreme(Fold::Min, x, 0),
                   cumsum(x, 0),
                   softmax(x, 1),
                   gather(x, 1, order),
                   matrix_product(x, transpose(narrow(x, 0, 0, 5), 0, 1))};
  };
  const Tensor x = noise({1100, 70});
  const Tensors serial = results(x);
  const Tensors split = results(to_device(x, backwards.get()));
  for (size_t i = 0; i < serial.size(); ++i) {
    INFO(i);
    CHECK(same_bytes(serial[i], split[i]));
  }
  CHECK(most_tasks > 1);
  const Tensor too_far = reshape(arange(x.numel(), backwards.get()), x.shape());
  CHECK_THROWS_WITH(gather(x, 1, too_far), mentions("index 70 is out of range"));
}

TEST_CASE("Products agree with sums of products for every kind of stride", "[tensor]") {
  const Tensor wide = noise({1030, 9});
  const Tensor square = noise({9, 9});
  for (const Tensor& a : {wide, flip(wide, 0), transpose(noise({9, 1030}), 0, 1), expand(noise({9}), {1030, 9})}) {
    for (const Tensor& b : {square, transpose(square, 0, 1), narrow(square, 1, 2, 1), flip(square, 1)}) {
      const Tensor exact = fold_dim(Fold::Sum, unsqueeze(doubles(a), 2) * doubles(b), 1);
      CHECK(largest(matrix_product(a, b) - exact) < 1e-5);
      CHECK(largest(matrix_product(transpose(doubles(b), 0, 1), transpose(doubles(a), 0, 1)) - transpose(exact, 0, 1)) <
            1e-12);
    }
  }
}

TEST_CASE("Products are exact on small integers, across every edge of a tile, a run and a block", "[tensor]") {
  const auto integers = [](const Dims& shape) { return apply<functors::Floor>(noise(shape, 3)); };
  for (const Dims& sides : {Dims{1, 700, 3}, {3, 257, 31}, {5, 300, 250}, {13, 20, 63}, {49, 513, 95}, {61, 9, 1100}}) {
    const auto [rows, depth, columns] = std::tuple(sides[0], sides[1], sides[2]);
    for (const Tensor& a : {integers({rows, depth}), transpose(integers({depth, rows}), 0, 1)}) {
      for (const Tensor& b : {flip(integers({depth, columns}), 0), transpose(integers({columns, depth}), 0, 1)}) {
        INFO(to_string(sides) << " by strides " << to_string(a.strides()) << " and " << to_string(b.strides()));
        const Tensor exact = matrix_product(cast(a, DType::Int64), cast(b, DType::Int64));
        CHECK(largest(matrix_product(a, b) - exact) == 0);
        CHECK(largest(matrix_product(doubles(a), doubles(b)) - exact) == 0);
      }
    }
  }
}

TEST_CASE("A sum in order rounds as one addition after another does", "[tensor]") {
  for (const DType dtype : {DType::Float32, DType::Float64, DType::BFloat16}) {
    const Tensor all = cast(noise({3, 37}), dtype);
    const Tensors terms{narrow(all, 0, 0, 1), narrow(all, 0, 1, 1), narrow(all, 0, 2, 1)};
    CHECK(same_bytes(sum_in_order(terms), widened(terms[0]) + widened(terms[1]) + widened(terms[2])));
    CHECK(same_bytes(sum_of_sizes(terms), abs(widened(terms[0])) + abs(terms[1]) + abs(terms[2])));
  }
}

TEST_CASE("Tensors are identical only if every element is, however they are strided", "[tensor]") {
  const Tensor x = noise({300, 400});
  for (const Tensor& view : {x, narrow(x, 1, 7, 300), transpose(x, 0, 1), flip(x, 1)}) {
    for (const int64_t changed : {int64_t{0}, view.numel() / 2, view.numel() - 1}) {
      const Tensor copy = view * 1;
      CHECK(is_known_identical(view, copy));
      copy.set(changed, std::nextafter(static_cast<float>(copy.at(changed).real()), 100.0F));
      CHECK_FALSE(is_known_identical(view, copy));
    }
  }
  CHECK_FALSE(is_known_identical(x, reshape(x, {400, 300})));
}

TEST_CASE("Long rows of a large tensor are copied and compared to the last element", "[tensor]") {
  const auto in_tasks = make_host_device([](int64_t count, const std::function<void(int64_t)>& task) {
    while (count > 0) task(--count);
  });
  const Tensor view = narrow(to_device(noise({803, 900}), in_tasks.get()), 1, 5, 777);
  const Tensor copy = contiguous(view);
  CHECK(largest(copy - view) == 0);
  CHECK(is_known_identical(view, copy));
  for (const int64_t changed : {776, 777, 3 * 777 + 64, 65535, 65536, 803 * 777 - 1}) {
    const Scalar before = copy.at(changed);
    copy.set(changed, 100);
    CHECK_FALSE(is_known_identical(view, copy));
    copy.set(changed, before);
  }
}

TEST_CASE("Every half value survives a trip through float", "[tensor]") {
  int changed = 0;
  for (uint32_t bits = 0; bits <= UINT16_MAX; ++bits) {
    const auto check = [&]<class Half>(Half half) {
      const float wide = half.widened();
      changed += (std::isnan(wide) ? !std::isnan(Half::from(wide).widened()) : Half::from(wide).bits != bits) ? 1 : 0;
    };
    check(Float16{static_cast<uint16_t>(bits)});
    check(BFloat16{static_cast<uint16_t>(bits)});
  }
  CHECK(changed == 0);
}

TEST_CASE("Views share memory, and batches can be picked from", "[tensor]") {
  const Tensor x = reshape(arange(24, serial_host()), {4, 6});
  CHECK(reshape(narrow(x, 1, 0, 4), {2, 2, 2, 2}).bytes() == x.bytes());
  CHECK(reshape(narrow(x, 1, 0, 4), {16}).at(4).integer() == 6);
  const Tensor picked = take_rows(x.dim_as_batch(), std::vector<int64_t>{3, 0, 3});
  CHECK(picked.batch() == 3);
  CHECK(picked.rows(2).at(1).integer() == 19);
  CHECK(fold_dim(Fold::Max, cast(narrow(x, 0, 0, 0), DType::Int32), 0).at(0).integer() == INT32_MIN);
}

TEST_CASE("A large buffer is reused", "[tensor]") {
  const std::byte* const first = Tensor::empty({1 << 20}, DType::Float32, serial_host()).bytes();
  CHECK(Tensor::empty({1 << 20}, DType::Float32, serial_host()).bytes() == first);
}

}  // namespace shardsim::internal
