// Per-element formulas, written once for all backends.
//
// This file has no include guard and no namespace; include scalar_math.h or cpu/vector_math.h
// instead. scalar_math.h includes it with scalar types (CUDA and host code), and cpu/vector_math.h
// once per instruction set with SIMD vector types. Each first defines:
//   BATON_ELEMENT              the function attributes
//   Real, Bits, Mask           float, uint32_t and bool, or vectors of them, with C++'s operators
//   Broadcast, BroadcastBits   a Real or Bits with all lanes set to a constant
//   ShiftBitsRight<n>, Select, IsNegative, Exp, SquareRoot, Reciprocal

// Returns 32 pseudorandom bits for `column`, given the two halves of its row's DropoutSeed. Only
// the high bits are well mixed, which suffices for a comparison with a threshold.
BATON_ELEMENT Bits GetDropoutBits(Bits seed_low, Bits seed_high, Bits column) {
  Bits x = column * BroadcastBits(0x9e3779b9) + seed_low;
  x = (x ^ ShiftBitsRight<16>(x)) * BroadcastBits(0x21f0aaad);
  return (x ^ ShiftBitsRight<15>(x) ^ seed_high) * BroadcastBits(0x735a2d97);
}

// Returns the dropout multiplier of an element: 0 if it is dropped, else 1 / (1 - probability).
BATON_ELEMENT Real GetDropoutFactor(const raw::DropoutArgs& dropout, Bits seed_low, Bits seed_high,
                                    Bits column) {
  const Mask is_dropped =
      GetDropoutBits(seed_low, seed_high, column) < BroadcastBits(dropout.threshold);
  return Select(is_dropped, Broadcast(0.0F), Broadcast(dropout.scale));
}

// Overload for lanes that all belong to one row.
BATON_ELEMENT Real GetDropoutFactor(const raw::DropoutArgs& dropout, raw::DropoutSeed seed,
                                    Bits column) {
  return GetDropoutFactor(dropout, BroadcastBits(seed.low), BroadcastBits(seed.high), column);
}

BATON_ELEMENT Real Sigmoid(Real x) {
  return Reciprocal(Broadcast(1.0F) + Exp(Broadcast(0.0F) - x));
}

// The functions below return both; after inlining, the compiler eliminates the unused one.
struct ValueAndDerivative {
  Real value;
  Real derivative;
};

// GELU's tanh approximation. It computes x (1 + tanh(u)) / 2 as x sigmoid(2u), with one
// exponential.
BATON_ELEMENT ValueAndDerivative GeluTanh(Real x) {
  constexpr float kLinear = 1.5957691216057308F;  // 2 sqrt(2 / pi)
  constexpr float kCubic = kLinear * 0.044715F;
  const Real square = x * x;
  const Real gate = Sigmoid(x * (Broadcast(kLinear) + Broadcast(kCubic) * square));
  const Real value = x * gate;
  const Real inner_derivative = Broadcast(kLinear) + Broadcast(3 * kCubic) * square;
  return {value, gate + value * (Broadcast(1.0F) - gate) * inner_derivative};
}

// Exact GELU. The tail probability of the normal distribution is its density times a polynomial in
// t, with an error below 8e-8 (Abramowitz and Stegun, 26.2.17).
BATON_ELEMENT ValueAndDerivative Gelu(Real x) {
  const Mask is_negative = IsNegative(x);
  const Real t = Reciprocal(Broadcast(1.0F) +
                            Select(is_negative, Broadcast(-0.2316419F), Broadcast(0.2316419F)) * x);
  Real series = Broadcast(-1.821255978F) + t * Broadcast(1.330274429F);
  series = Broadcast(1.781477937F) + t * series;
  series = Broadcast(-0.356563782F) + t * series;
  series = Broadcast(0.319381530F) + t * series;
  const Real density = Broadcast(0.3989422804F) * Exp(Broadcast(-0.5F) * x * x);
  const Real tail = density * t * series;
  const Real gate = Select(is_negative, tail, Broadcast(1.0F) - tail);
  return {x * gate, gate + x * density};
}

BATON_ELEMENT ValueAndDerivative Gelu(Real x, raw::ActivationFunction function) {
  return function == raw::ActivationFunction::kGelu ? Gelu(x) : GeluTanh(x);
}

BATON_ELEMENT ValueAndDerivative Silu(Real x) {
  const Real gate = Sigmoid(x);
  const Real value = x * gate;
  return {value, gate + value * (Broadcast(1.0F) - gate)};
}

struct GatedResult {
  Real value;
  Real gate_derivative;
  Real up_derivative;
};

// Returns function(gate) * up and its two partial derivatives. `function` is kSilu or kGeluTanh.
BATON_ELEMENT GatedResult ApplyGate(Real gate, Real up, raw::ActivationFunction function) {
  const ValueAndDerivative activated =
      function == raw::ActivationFunction::kSilu ? Silu(gate) : GeluTanh(gate);
  return {activated.value * up, activated.derivative * up, activated.value};
}

// Returns the reciprocal standard deviation. For RMSNorm, this function and the next two take the
// row's mean to be zero.
BATON_ELEMENT Real ComputeRstd(Real variance, float epsilon) {
  return Broadcast(1.0F) / SquareRoot(variance + Broadcast(epsilon));
}

BATON_ELEMENT Real Standardize(Real x, Real mean, Real rstd) { return (x - mean) * rstd; }

// Returns the gradient of Standardize()'s x, given `grad`, the gradient of `standardized`.
// `mean_grad` is the row's mean of grad (zero for RMSNorm), and `mean_product` its mean of grad *
// standardized.
BATON_ELEMENT Real ComputeStandardizeGrad(Real grad, Real standardized, Real mean_grad,
                                          Real mean_product, Real rstd) {
  return (grad - mean_grad - standardized * mean_product) * rstd;
}

struct RotatedPair {
  Real first;
  Real second;
};

// Rotates the 2D vector (first, second) by the angle with the given cosine and sine.
BATON_ELEMENT RotatedPair RotatePair(Real first, Real second, Real cosine, Real sine) {
  return {first * cosine - second * sine, second * cosine + first * sine};
}

// Returns the partial derivative of -log softmax(logits)[label] with respect to `logit`.
BATON_ELEMENT Real ComputeCrossEntropyGrad(Real logit, Real log_sum_exp, Mask is_label) {
  return Exp(logit - log_sum_exp) - Select(is_label, Broadcast(1.0F), Broadcast(0.0F));
}

// Returns the master weight after decoupled weight decay and a step along -direction.
BATON_ELEMENT Real ComputeSgdStep(Real master, Real direction, float decay_factor,
                                  float learning_rate) {
  return master * Broadcast(decay_factor) - Broadcast(learning_rate) * direction;
}

struct AdamWState {
  Real master;
  Real first_moment;
  Real second_moment;
};

// Returns the master weight and both moments after one AdamW step.
BATON_ELEMENT AdamWState ComputeAdamWStep(const AdamWState& state, Real grad,
                                          const raw::AdamWCoefficients& coefficients) {
  const Real first_moment =
      state.first_moment + Broadcast(coefficients.one_minus_beta1) * (grad - state.first_moment);
  const Real second_moment = state.second_moment + Broadcast(coefficients.one_minus_beta2) *
                                                       (grad * grad - state.second_moment);
  const Real denominator =
      SquareRoot(second_moment) * Broadcast(coefficients.second_moment_correction) +
      Broadcast(coefficients.epsilon);
  return {ComputeSgdStep(state.master, first_moment / denominator, coefficients.decay_factor,
                         coefficients.step_size),
          first_moment, second_moment};
}
