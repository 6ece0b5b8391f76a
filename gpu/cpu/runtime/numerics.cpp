// Arithmetic that the host has no instruction or library function for.
#include <fenv.h>

#include "../include/floats.h"

namespace __vkcuda {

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

// The bits of a magnitude that is not zero, as if the exponent had no upper limit. `away` is from zero.
static u64 narrow_magnitude(double value, int width, int fraction, bool to_nearest, bool away) {
    const int bias = (1 << (width - 2 - fraction)) - 1;
    const int exponent = int(bits_of(value) >> 52 & 0x7ff) - 1023 + bias;
    const u64 significand = bits_of(value) << 12 >> 12 | 1ull << 52;
    const int excess = 52 - fraction + (exponent < 1 ? 1 - exponent : 0), dropped = excess < 63 ? excess : 63;
    const u64 rest = significand & ((1ull << dropped) - 1), half = 1ull << (dropped - 1);
    // The significand's leading bit adds the last one to the exponent, and so does a carry out of the fraction.
    u64 result = (u64(exponent < 1 ? 0 : exponent - 1) << fraction) + (significand >> dropped);
    if (to_nearest) result += rest > half || (rest == half && result & 1);
    return result + (away && rest != 0);
}

u16 narrow(double value, int fraction, Rounding mode) {
    if (value != value) return 0x7fff;
    const u32 sign = bits_of(value) >> 63 << 15, infinity = 0x7fff >> fraction << fraction;
    if (value == 0) return sign;
    if (__builtin_isinf(value)) return sign | infinity;
    const bool away = mode == (sign ? Rounding::rd : Rounding::ru);
    u64 result = narrow_magnitude(value, 16, fraction, mode == Rounding::rn, away);
    if (result >= infinity) result = mode == Rounding::rn || away ? infinity : infinity - 1;
    return sign | result;
}

u8 narrow_to_byte(double value, int fraction) {
    if (value != value) return 0x7f;
    const u64 largest = fraction == 3 ? 0x7e : 0x7b, result = value ? narrow_magnitude(value, 8, fraction, true, false) : 0;
    return bits_of(value) >> 63 << 7 | (result < largest ? result : largest);
}

double to_odd(long double value) {
    const double nearest = value;
    return round_to_odd(nearest, value - nearest);
}

double fused_to_odd(double a, double b, double c) {
    // The product of two narrow values is exact, and Knuth's two-sum recovers what the addition loses.
    const double product = a * b, sum = product + c, part = sum - product;
    return round_to_odd(sum, (product - (sum - part)) + (c - part));
}

}  // namespace __vkcuda
