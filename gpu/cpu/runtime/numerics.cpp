// Arithmetic that the host has no instruction or library function for.
#include <fenv.h>

#include "../include/vkcuda/abi.h"

namespace __vkcuda {

static float root(float x) { return __builtin_sqrtf(x); }
static double root(double x) { return __builtin_sqrt(x); }
static float fused(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
static double fused(double a, double b, double c) { return __builtin_fma(a, b, c); }

// The operands and the result are volatile so that the operation stays between the two changes of mode.
template <class T> static T with_rounding(Rounding mode, Operation op, volatile T a, volatile T b, volatile T c) {
    static constexpr int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_UPWARD, FE_DOWNWARD};
    const int before = fegetround();
    fesetround(modes[int(mode)]);
    volatile T result = 0;
    switch (op) {
        case Operation::add: result = a + b; break;
        case Operation::multiply: result = a * b; break;
        case Operation::divide: result = a / b; break;
        case Operation::root: result = root(a); break;
        case Operation::fma: result = fused(a, b, c); break;
    }
    fesetround(before);
    return result;
}

float rounded(Rounding mode, Operation op, float a, float b, float c) { return with_rounding(mode, op, a, b, c); }
double rounded(Rounding mode, Operation op, double a, double b, double c) { return with_rounding(mode, op, a, b, c); }

static u64 bits_of(double x) { return __builtin_bit_cast(u64, x); }

// Given the double nearest to some value and which way it missed, the one of the two around the value whose last bit is
// set. Rounding that to fewer bits gives what rounding the value itself would.
static double round_to_odd(double nearest, long double missing) {
    if (missing == 0 || bits_of(nearest) & 1 || !__builtin_isfinite(nearest)) return nearest;
    return __builtin_nextafter(nearest, missing > 0 ? __builtin_inf() : -__builtin_inf());
}

static unsigned short encode(double value, int fraction, Rounding mode) {
    if (value != value) return 0x7fff;
    const u32 sign = bits_of(value) >> 63 << 15, infinity = 0x7fff >> fraction << fraction;
    if (value == 0) return sign;
    if (__builtin_isinf(value)) return sign | infinity;

    const int bias = (1 << (14 - fraction)) - 1;
    const int exponent = int(bits_of(value) >> 52 & 0x7ff) - 1023 + bias;
    const u64 significand = bits_of(value) << 12 >> 12 | 1ull << 52;
    const int excess = 52 - fraction + (exponent < 1 ? 1 - exponent : 0), dropped = excess < 63 ? excess : 63;
    const u64 rest = significand & ((1ull << dropped) - 1), half = 1ull << (dropped - 1);
    // The significand's leading bit adds the last one to the exponent, and so does a carry out of the fraction.
    u64 result = (u64(exponent < 1 ? 0 : exponent - 1) << fraction) + (significand >> dropped);

    const bool away = mode == (sign ? Rounding::rd : Rounding::ru);
    if (mode == Rounding::rn) result += rest > half || (rest == half && result & 1);
    if (away) result += rest != 0;
    if (result >= infinity) result = mode == Rounding::rn || away ? infinity : infinity - 1;
    return sign | result;
}

unsigned short narrow(long double value, int fraction, Rounding mode) {
    const double nearest = value;
    return encode(__builtin_isfinite(nearest) ? round_to_odd(nearest, value - nearest) : nearest, fraction, mode);
}

unsigned short narrow_fma(double a, double b, double c, int fraction) {
    // The product of two narrow values is exact, and Knuth's two-sum recovers what the addition loses.
    const double product = a * b, sum = product + c, part = sum - product;
    return encode(round_to_odd(sum, (product - (sum - part)) + (c - part)), fraction, Rounding::rn);
}

constexpr long double root_pi = 1.772453850905516027298167483341145183L;

double inverse_erfc(double x) {
    if (!(x > 0 && x < 2)) return x == 0 ? __builtin_inf() : x == 2 ? -__builtin_inf() : __builtin_nan("");
    if (x >= 1) return x == 1 ? 0 : -inverse_erfc(2 - x);
    // Newton's method on log erfc, which is concave, comes down to the root from this start.
    const long double goal = __builtin_logl(x);
    long double y = __builtin_sqrtl(-goal);
    for (int i = 0; i < 8; ++i) {
        const long double erfc = __builtin_erfcl(y);
        y += (__builtin_logl(erfc) - goal) * erfc * __builtin_expl(y * y) * root_pi / 2;
    }
    return y;
}

double inverse_erf(double x) {
    if (!(__builtin_fabs(x) < 0.5)) return __builtin_copysign(1, x) * inverse_erfc(1 - __builtin_fabs(x));
    long double y = x;
    for (int i = 0; i < 6 && x != 0; ++i) y -= (__builtin_erfl(y) - x) * __builtin_expl(y * y) * root_pi / 2;
    return y;
}

double scaled_erfc(double x) {
    const long double y = x;
    if (x < 100) return __builtin_expl(y * y) * __builtin_erfcl(y);
    const long double t = 1 / (2 * y * y);
    return (1 - t * (1 - 3 * t * (1 - 5 * t * (1 - 7 * t)))) / (y * root_pi);
}

}  // namespace __vkcuda
