// The processor's widest vectors, and the functions that models apply to each lane.
#pragma once

#ifndef __AVX2__
#error "The kernels need an x86-64 processor with AVX2."
#endif

#include <immintrin.h>
#include <omp.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#ifdef __AVX512BW__
constexpr int LANES = 16, REGISTERS = 32;
#define INTRINSIC(name) _mm512_##name
#else
constexpr int LANES = 8, REGISTERS = 16;
#define INTRINSIC(name) _mm256_##name
#endif

typedef float Floats __attribute__((vector_size(4 * LANES), may_alias));
typedef int32_t Integers __attribute__((vector_size(4 * LANES), may_alias));
typedef uint32_t Words __attribute__((vector_size(4 * LANES), may_alias));
typedef long long Register __attribute__((vector_size(4 * LANES)));  // as the intrinsics take integers

// A row of any value is filled up with zeros to a multiple of this, so that no loop needs a tail.
constexpr int PADDING = 64;

inline int rounded_up(int number, int step) { return (number + step - 1) / step * step; }

inline Floats larger(Floats a, Floats b) { return INTRINSIC(max_ps)(a, b); }   // b, if either is NaN
inline Floats smaller(Floats a, Floats b) { return INTRINSIC(min_ps)(a, b); }  // likewise
inline Floats magnitude(Floats x) { return Floats(Words(x) & 0x7fffffff); }
inline Floats everywhere(float number) { return number - Floats{}; }

inline Integers lane_numbers() {
    Integers numbers;
    for (int lane = 0; lane < LANES; lane++) numbers[lane] = lane;
    return numbers;
}

// Every lane gets what `join` makes of all lanes.
template <class Join>
inline Floats across_lanes(Floats x, Join join) {
    for (int distance = LANES / 2; distance; distance /= 2)
        x = join(x, __builtin_shuffle(x, lane_numbers() ^ distance));
    return x;
}

inline Floats total(Floats x) {
    return across_lanes(x, [](Floats a, Floats b) { return a + b; });
}

// By Horner's rule, with the constant term first.
template <class... Higher>
inline Floats polynomial(Floats x, float constant, Higher... higher) {
    if constexpr (sizeof...(higher)) return constant + x * polynomial(x, higher...);
    return everywhere(constant);
}

// To within rounding. Below 2^-100 it stays there, as denormal numbers would slow all that follows.
inline Floats two_to_the(Floats x) {
    constexpr float ROUNDER = 3 << 22;  // a sum with it has no bits left for a fraction
    x = smaller(everywhere(100), larger(everywhere(-100), x));
    Floats shifted = x + ROUNDER;
    Floats fraction = x - (shifted - ROUNDER);
    Floats whole_power = Floats((Words(shifted) + 127) << 23);
    return whole_power *
           polynomial(fraction, 1.0f, 0.693146967f, 0.240221196f, 0.0555071328f, 0.00967554669f, 0.00132764872f);
}

inline Floats sigmoid(Floats x) { return 1 / (1 + two_to_the(float(-M_LOG2E) * x)); }

// x Phi(x) = relu(x) - |x| Phi(-|x|). The polynomial is a minimax fit of log2 Phi(-a), by which this is within 1e-7.
inline Floats gelu(Floats x) {
    Floats a = smaller(everywhere(6), magnitude(x));
    Floats log_tail = polynomial(a, -0.999999098f, -1.15114493f, -0.458934866f, -0.0532050533f, 0.00795375011f,
                                 -0.000732312772f, 2.90413463e-5f);
    return larger(Floats{}, x) - a * two_to_the(log_tail);
}

// In the order of ACTIVATIONS in native_program.py.
enum class Activation { none, gelu, gelu_new, relu, tanh, silu };

inline Floats activated(Activation activation, Floats x) {
    switch (activation) {
        case Activation::gelu: return gelu(x);
        case Activation::gelu_new: return x * sigmoid(1.59576912f * (x + 0.044715f * x * x * x));
        case Activation::relu: return larger(Floats{}, x);
        case Activation::tanh: return 2 * sigmoid(2 * x) - 1;
        case Activation::silu: return x * sigmoid(x);
        default: return x;
    }
}

// [count, width] in float32, with each row padded.
struct Rows {
    float* start;
    int count, width;

    int stride() const { return rounded_up(width, PADDING); }
    int vectors() const { return stride() / LANES; }
    float* numbers(int row) const { return start + int64_t(row) * stride(); }
    Floats* operator[](int row) const { return reinterpret_cast<Floats*>(numbers(row)); }
    void clear_padding(int row) const { std::fill(numbers(row) + width, numbers(row + 1), 0.0f); }
};

// The calling thread's part of that many items.
struct Share {
    int start, stop;

    explicit Share(int64_t items) {
        int thread = omp_get_thread_num(), threads = omp_get_num_threads();
        start = items * thread / threads;
        stop = items * (thread + 1) / threads;
    }
};

// Memory that is kept from call to call, as the system clears each new page.
class Scratch {
    struct alignas(64) Line { char bytes[64]; };
    std::vector<Line> lines;

   public:
    float* floats(int64_t count) {
        if (16 * lines.size() < size_t(count)) lines = std::vector<Line>(count / 16 + 1);
        return reinterpret_cast<float*>(lines.data());
    }
};
