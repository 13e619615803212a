#include "core/ops/sliding.hpp"

namespace shardsim::internal {
namespace {

int first_slid_dim(const Dims& shape, const Slides& slides) { return shape.size() - static_cast<int>(slides.size()); }

/// A tensor's place within its padding, which reaches to the end of the last window.
struct Padding {
  Padding(const Dims& inner, const Slides& slides) : shape(inner), start(Dims::filled(inner.size(), 0)) {
    int d = first_slid_dim(inner, slides);
    for (const Slide& slide : slides) {
      start[d] = slide.before;
      shape[d] = std::max(slide.before + inner[d], (slide.count(inner[d]) - 1) * slide.stride + slide.span());
      ++d;
    }
    check_shape(shape);
  }

  Dims shape;
  Dims start;
};

/// `inner` is the shape without the padding, whose last sizes count.
Tensor windows_of_padded(const Tensor& padded, const Dims& inner, const Slides& slides) {
  Dims shape = padded.shape();
  Dims strides = padded.strides();
  int d = first_slid_dim(shape, slides);
  for (const Slide& slide : slides) {
    shape[d] = slide.count(inner[d + inner.size() - padded.ndim()]);
    shape.push_back(slide.size);
    strides.push_back(slide.size > 1 ? strides[d] * slide.dilation : 0);
    strides[d] *= shape[d] > 1 ? slide.stride : 0;
    ++d;
  }
  check_shape(shape);
  return padded.strided(shape, strides);
}

/// With its dimensions from `first` on merged into one.
Dims merged_from(const Dims& shape, int first) {
  Dims result = Dims::from(std::span(shape.begin(), first));
  result.push_back(count_over(shape, dims_between(first, shape.size())));
  return result;
}

}  // namespace

int64_t Slide::count(int64_t length) const {
  const int64_t room = before + length + after - span() + (rounds_up ? stride - 1 : 0);
  if (room < 0) return 0;
  const int64_t last = room / stride;
  // No window starts in the padding at the end.
  return rounds_up && last * stride >= before + length ? last : last + 1;
}

Integers for_each_spatial_dim(std::string_view op, const Args& args, std::string_view name, int count, int64_t least) {
  Integers values = args.integers(name);
  if (values.size() == 1) values.resize(count, values[0]);
  if (std::ssize(values) != count)
    refuse("\"{}\" of {} must be one integer, or one for each of {} dimension(s)", name, op, count);
  for (const int64_t value : values) {
    if (value < least || value > INT32_MAX)
      refuse("\"{}\" of {} must be from {} to {}, not {}", name, op, least, INT32_MAX, value);
  }
  return values;
}

void require_a_window(std::string_view op, const Tensor& x, const Slides& slides) {
  int d = first_slid_dim(x.shape(), slides);
  for (const Slide& slide : slides) {
    if (slide.count(x.shape()[d]) <= 0) {
      refuse("{}: a kernel that spans {} does not fit dimension {} of shape {}, with a padding of {}", op, slide.span(),
             d, to_string(x.shape()), slide.before);
    }
    ++d;
  }
}

Tensor windows_of(const Tensor& x, const Slides& slides, Scalar fill) {
  const Padding padding(x.shape(), slides);
  if (padding.shape == x.shape()) return windows_of_padded(x, x.shape(), slides);
  const Tensor padded = full(padding.shape, fill, x.dtype(), x.device(), x.batch());
  copy_into(box(padded, padding.start, x.shape()), x);
  return windows_of_padded(padded, x.shape(), slides);
}

Tensor windows_summed_back(const Tensor& windows, const Dims& shape, const Slides& slides) {
  const Padding padding(shape, slides);
  const int first = first_slid_dim(shape, slides);
  const Dims plane = Dims::from(std::span(padding.shape.begin() + first, padding.shape.end()));
  const Tensor places = windows_of_padded(reshape(arange(product(plane), windows.device()), plane), shape, slides);
  const Tensor terms = reshape(windows, merged_from(windows.shape(), first));
  const Tensor sums = scatter_add(expand(zeros({}, terms), merged_from(padding.shape, first)), first,
                                  expand(reshape(places, {places.numel()}), terms.shape()), terms);
  return box(reshape(sums, padding.shape), padding.start, shape);
}

Expr windows_along(Expr x, int dim, const formula::Extent& size, const std::function<Slide(int64_t)>& slide_for,
                   Scalar fill) {
  // A formula of unknown sizes is only ever spelt, and not worked out. Two sizes show whether the padding depends on
  // it.
  const Slide slide = slide_for(size.is_fixed() ? size.number() : 3);
  const bool pads_by_size = !size.is_fixed() && slide_for(1).before != slide.before;
  const std::string padding = pads_by_size ? "half the kernel" : std::to_string(slide.before);
  const std::string how = fmt::format("the windows at stride {}, dilation {} and padding {} and {}{}", slide.stride,
                                      slide.dilation, padding, slide.after, slide.rounds_up ? ", rounded up," : "");
  const bool keeps_length =
      slide.stride == 1 && slide.before + slide.after == slide.span() - 1 && (size.is_fixed() || pads_by_size);
  const formula::Extent count =
      keeps_length
          ? x.extent(dim)
          : x.formula->size_from({x.extent(dim), size}, how, [&](const Dims& two) { return slide.count(two[0]); });
  std::string text = slide.stride == 1 ? "{}" : fmt::format("{} * {{}}", slide.stride);
  if (slide.before > 0) text += " - " + padding;
  const auto start = [slide](int64_t index, int64_t /*size*/) { return index * slide.stride - slide.before; };
  const bool leaves_it = slide.before > 0 || slide.after > 0 || slide.rounds_up;
  return windows(x, dim, count, size, {text, start, slide.dilation}, leaves_it ? std::optional(fill) : std::nullopt);
}

}  // namespace shardsim::internal
