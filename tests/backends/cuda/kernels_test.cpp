// The paths that depend on size, stride or alignment, which the small cases of the backend suite do not reach.
#include <cmath>

#include "tests/backends/cuda/fixture.hpp"

namespace shardsim::internal {
namespace {

/// Small integers with many ties, whose sums are exact in any order.
Tensor sample(const Dims& shape, DType dtype, Device* device) {
  const Tensor flat = Tensor::empty({product(shape)}, dtype, serial_host());
  for (int64_t i = 0; i < flat.numel(); ++i) flat.set(i, (i * i + 7 * i) % 101 - 50);
  return to_device(reshape(flat, shape), device);
}

void check_like_host(const std::function<Tensor(Device*)>& compute) {
  const OnDouble fresh;
  const std::unique_ptr<Backend> backend = open_double();
  const std::vector<double> found = values_of(compute(backend->device(0)));
  const std::vector<double> expected = values_of(compute(serial_host()));
  const auto same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  CHECK(std::ranges::equal(found, expected, same));
}

TEST_CASE("lines of every length are reduced, scanned and sorted as on the host") {
  const int64_t length = GENERATE(1, 2, 63, 64, 65, 129, 4097);
  const int64_t inner = GENERATE(1, 3);
  const DType dtype = GENERATE(DType::Float32, DType::Int64);
  CAPTURE(length, inner, name_of(dtype));
  const auto lines = [&](Device* device) { return sample({2, length, inner}, dtype, device); };
  check_like_host([&](Device* device) { return fold_dim(Fold::Sum, lines(device), 1); });
  check_like_host([&](Device* device) { return cumsum(lines(device), 1); });
  for (const Fold fold : {Fold::Max, Fold::Min}) {
    check_like_host([&](Device* device) { return fold_dim(fold, lines(device), 1); });
    check_like_host([&](Device* device) { return arg_extreme(fold, lines(device), 1); });
    check_like_host([&](Device* device) { return argsort(lines(device), 1, fold == Fold::Max); });
  }
}

TEST_CASE("the first NaN of a long line is its extreme, and NaN sorts last") {
  const Fold fold = GENERATE(Fold::Max, Fold::Min);
  const auto line = [](Device* device) {
    const Tensor values = sample({300}, DType::Float64, serial_host());
    for (const int64_t position : {74, 75, 299}) values.set(position, std::nan(""));
    return to_device(values, device);
  };
  check_like_host([&](Device* device) { return fold_dim(fold, line(device), 0); });
  check_like_host([&](Device* device) { return arg_extreme(fold, line(device), 0); });
  check_like_host([&](Device* device) { return argsort(line(device), 0, fold == Fold::Max); });
}

TEST_CASE("a copy uses wide words only where size, strides and alignment allow") {
  const DType dtype = GENERATE(DType::Bool, DType::BFloat16, DType::Float32, DType::Int64);
  const int64_t row = GENERATE(64, 66, 67);
  const int64_t start = GENERATE(0, 1, 2, 16);
  const int64_t width = GENERATE(3, 6, 32);
  CAPTURE(name_of(dtype), row, start, width);
  check_like_host([&](Device* device) { return contiguous(narrow(sample({3, row}, dtype, device), 1, start, width)); });
}

TEST_CASE("threads take several indices each where the grid is smaller than the work") {
  check_like_host([](Device* device) {
    return sample({1100, 1}, DType::Float32, device) * sample({1000}, DType::Float32, device);
  });
}

TEST_CASE("products take transposed, flipped, broadcast and single-line operands") {
  using Operand = Tensor (*)(int64_t, int64_t, DType, Device*);
  static constexpr std::array<Operand, 6> operands{
      [](int64_t m, int64_t n, DType dtype, Device* on) { return sample({2, m, n}, dtype, on); },
      [](int64_t m, int64_t n, DType dtype, Device* on) { return transpose(sample({2, n, m}, dtype, on), 1, 2); },
      [](int64_t m, int64_t n, DType dtype, Device* on) { return flip(sample({2, m, n}, dtype, on), 0); },
      [](int64_t m, int64_t n, DType dtype, Device* on) { return flip(sample({2, m, n}, dtype, on), 2); },
      [](int64_t m, int64_t n, DType dtype, Device* on) { return expand(sample({n}, dtype, on), {2, m, n}); },
      [](int64_t m, int64_t n, DType dtype, Device* on) { return narrow(sample({2, m, n + 3}, dtype, on), 2, 1, n); }};
  const DType dtype = GENERATE(DType::Float32, DType::Float64, DType::Int64);
  const int64_t rows = GENERATE(1, 3);
  const int64_t depth = GENERATE(1, 4);
  const int64_t columns = GENERATE(1, 5);
  CAPTURE(name_of(dtype), rows, depth, columns);
  for (const Operand left : operands) {
    for (const Operand right : operands) {
      check_like_host([&](Device* device) {
        return matrix_product(left(rows, depth, dtype, device), right(depth, columns, dtype, device));
      });
    }
  }
}

TEST_CASE("a scatter-add of repeated indices rounds exactly as the host's does") {
  const int dim = GENERATE(0, 1);
  check_like_host([&](Device* device) {
    const Tensor index = to_device(cast(abs(sample({40, 6}, DType::Int64, serial_host())) / 10, DType::Int64), device);
    return scatter_add(sample({40, 6}, DType::Float32, device), dim, index,
                       sample({40, 6}, DType::Float32, device) / 7);
  });
}

TEST_CASE("the first bad index is refused, before the table is touched") {
  const OnDouble fresh;
  const std::unique_ptr<Backend> backend = open_double();
  Device* const gpu = backend->device(0);
  const Tensor table = sample({4, 2}, DType::Float32, gpu);
  const Tensor index = expand(unsqueeze(numbers({3, 4, -1}, DType::Int64, gpu), 1), {3, 2});
  CHECK_THROWS_WITH(gather(table, 0, index), "index 4 is out of range for a dimension of size 4");
  CHECK_THROWS_WITH(scatter_add(table, 0, flip(index, 0), narrow(table, 0, 0, 3)), mentions("index -1"));
}

TEST_CASE("an op is one launch for all the ranks of a GPU, and waits for nothing") {
  const OnDouble fresh;
  const std::unique_ptr<Backend> backend = open_double();
  const Tensor shards = sample({8, 5}, DType::Float32, backend->device(0)).dim_as_batch();
  platform().records_calls = true;
  const Tensor squares = shards * shards;
  CHECK(std::ranges::count(platform().calls, "cudaLaunchKernel") == 1);
  CHECK(std::ranges::count(platform().calls, "cudaStreamSynchronize") == 0);
  CHECK(values_of(squares.batch_as_dim()).size() == 40);
  CHECK(std::ranges::count(platform().calls, "cudaMemcpyAsync") == 1);
}

}  // namespace
}  // namespace shardsim::internal
