// The gate functions, each with its derivative. The compiler drops whichever
// of the two a kernel does not use.
//
// The host defines CLIP and ACTIVATIONS, which lists F, G and H for the first
// direction and then for the second.

enum Kind { UNUSED, SIGMOID, TANH, RELU, AFFINE, LEAKY_RELU, THRESHOLDED_RELU, SCALED_TANH, HARD_SIGMOID, ELU, SOFTSIGN, SOFTPLUS };

struct Activation {
  int kind;
  float alpha, beta;
};

struct Point {
  float value, slope;
};

// Curve is a Point for each unit of a pair.
struct Curve {
  Two value, slope;
};

#if TYPE != FLOAT32 && __CUDA_ARCH__ >= 750
// The hardware's tanh errs by less than a 16-bit float's rounding.
INLINE float hyperbolic(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}
INLINE float logistic(float x) { return 0.5f * hyperbolic(0.5f * x) + 0.5f; }
#else
INLINE float hyperbolic(float x) { return tanhf(x); }
INLINE float logistic(float x) { return __fdividef(1, 1 + expf(-x)); }
#endif

// Every comparison below is arranged so that a NaN stays a NaN.
INLINE Point evaluate(Activation f, float x) {
  switch (f.kind) {
    case SIGMOID: {
      float y = logistic(x);
      return {y, y - y * y};
    }
    case TANH: {
      float y = hyperbolic(x);
      return {y, 1 - y * y};
    }
    case RELU:
      return x <= 0 ? Point{0, 0} : Point{x, 1};
    case AFFINE:
      return {f.alpha * x + f.beta, f.alpha};
    case LEAKY_RELU:
      return x >= 0 ? Point{x, 1} : Point{f.alpha * x, f.alpha};
    case THRESHOLDED_RELU:
      return x <= f.alpha ? Point{0, 0} : Point{x, 1};
    case SCALED_TANH: {
      float y = hyperbolic(f.beta * x);
      return {f.alpha * y, f.alpha * f.beta * (1 - y * y)};
    }
    case HARD_SIGMOID: {
      float y = f.alpha * x + f.beta;
      return y <= 0 ? Point{0, 0} : y >= 1 ? Point{1, 0} : Point{y, f.alpha};
    }
    case ELU:
      return x >= 0 ? Point{x, 1} : Point{f.alpha * expm1f(x), f.alpha * expf(x)};
    case SOFTSIGN: {
      float scale = 1 / (1 + fabsf(x));
      return {x * scale, scale * scale};
    }
    default:
      return {fmaxf(x, 0) + log1pf(expf(-fabsf(x))), logistic(x)};
  }
}

INLINE Point bound(float x, float limit) {
  return limit > 0 && fabsf(x) > limit ? Point{copysignf(limit, x), 0} : Point{x, 1};
}

INLINE Curve join(Point a, Point b) { return {{a.value, b.value}, {a.slope, b.slope}}; }
INLINE Curve bound(Two v, float limit) { return join(bound(v.x, limit), bound(v.y, limit)); }

enum Role { F, G, H };

// activate applies a direction's F, G or H.
template <Role ROLE>
INLINE Curve activate(int direction, Two v) {
  constexpr Activation all[2][3] = ACTIVATIONS;
  constexpr Activation first = all[0][ROLE], second = all[1][ROLE];
  constexpr bool alike = first.kind == second.kind && first.alpha == second.alpha && first.beta == second.beta;
  Curve in = bound(v, ROLE == H ? 0 : CLIP);
  Curve out = alike || direction == 0 ? join(evaluate(first, in.value.x), evaluate(first, in.value.y))
                                      : join(evaluate(second, in.value.x), evaluate(second, in.value.y));
  return {out.value, out.slope * in.slope};
}
