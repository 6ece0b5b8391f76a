// The little that the other headers would want from the standard library.
#pragma once

namespace __vkcuda {

template <bool, class T> struct EnableIf {};
template <class T> struct EnableIf<true, T> { using type = T; };
template <bool condition, class T = void> using If = typename EnableIf<condition, T>::type;

template <class T> struct RemoveReference { using type = T; };
template <class T> struct RemoveReference<T&> { using type = T; };
template <class T> struct RemoveReference<T&&> { using type = T; };
template <class T> using Unreferenced = typename RemoveReference<T>::type;

template <class T, class... Choices> constexpr bool is_one_of = (__is_same(T, Choices) || ...);
template <class T>
constexpr bool is_integer = is_one_of<T, bool, char, signed char, unsigned char, short, unsigned short, int, u32, long,
                                      unsigned long, i64, u64>;
template <class T> constexpr bool is_number = is_integer<T> || is_one_of<T, float, double>;

template <size_t size> struct Unsigned;
template <> struct Unsigned<1> { using type = unsigned char; };
template <> struct Unsigned<2> { using type = unsigned short; };
template <> struct Unsigned<4> { using type = u32; };
template <> struct Unsigned<8> { using type = u64; };
template <class T> using Bits = typename Unsigned<sizeof(T)>::type;

template <class T> Bits<T> to_bits(T value) { return __builtin_bit_cast(Bits<T>, value); }
template <class T> T from_bits(Bits<T> bits) { return __builtin_bit_cast(T, bits); }

}  // namespace __vkcuda
