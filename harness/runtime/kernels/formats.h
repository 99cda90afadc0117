// The three precisions of a product. Each packs neighbouring inputs into 32-bit words, and multiplies word by word.
//
// A word holds inputs that lie a vector apart, so that packing moves nothing between lanes. Weights are packed alike.
#pragma once

#include "vectors.h"

struct Fp32 {
    using Sums = Floats;
    static constexpr int PER_WORD = 1, SPARE_REGISTERS = 4;

    static Words packed(const Floats* inputs) { return Words(inputs[0]); }

    static Sums plus_products(Sums sums, Words inputs, Words weights) {
        return sums + Floats(inputs) * Floats(weights);
    }
};

struct Bf16 {
    using Sums = Floats;
    static constexpr int PER_WORD = 2;

    static Words packed(const Floats* inputs) { return nearest(inputs[0]) >> 16 | nearest(inputs[1]); }

    // The upper 16 bits, with ties going to the even one.
    static Words nearest(Floats x) { return (Words(x) + 0x7fff + (Words(x) >> 16 & 1)) & 0xffff0000; }

#ifdef __AVX512BF16__
    static constexpr int SPARE_REGISTERS = 4;

    static Sums plus_products(Sums sums, Words inputs, Words weights) {
        asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(inputs), "v"(weights));
        return sums;
    }
#else
    static constexpr int SPARE_REGISTERS = 8;

    static Sums plus_products(Sums sums, Words inputs, Words weights) {
        sums += Floats(inputs << 16) * Floats(weights << 16);
        return sums + Floats(inputs & 0xffff0000) * Floats(weights & 0xffff0000);
    }
#endif
};

// Unsigned inputs, signed weights, and sums in 32 bits.
struct Int8 {
    using Sums = Integers;
    static constexpr int PER_WORD = 4;

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
    static constexpr int LEVELS = 127, SPARE_REGISTERS = 4;

    // Around the intrinsic, GCC 12 copies each sum to another register and back.
    static Sums plus_products(Sums sums, Words inputs, Words weights) {
#ifdef __AVX512VNNI__
        asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(inputs), "v"(weights));
#else
        asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(inputs), "x"(weights));
#endif
        return sums;
    }
#else
    // Pairs of products are added in 16 bits, which they could overflow. So the inputs lose their last bit.
    static constexpr int LEVELS = 63, SPARE_REGISTERS = 6;

    static Sums plus_products(Sums sums, Words inputs, Words weights) {
        Register pairs = INTRINSIC(maddubs_epi16)(Register(inputs), Register(weights));
        sums += Integers(INTRINSIC(madd_epi16)(pairs, INTRINSIC(set1_epi16)(1)));
        asm("" : "+v"(sums));  // or GCC puts the sums off, and runs out of registers
        return sums;
    }
#endif

    // An input x becomes zero + x / step, where that is within LEVELS of the middle.
    struct Scale {
        float step;
        int zero;
    };
    static constexpr int MIDDLE = LEVELS + 1;

    static Scale up_to(float limit) { return {std::max(limit, 1e-12f) / LEVELS, MIDDLE}; }

    // For lowest <= 0 <= highest. With 7 bits the zero moves, which wins most of the last bit back.
    static Scale between(float lowest, float highest) {
        if (LEVELS == 127) return up_to(std::max(-lowest, highest));
        const float step = up_to((highest - lowest) / 2).step;
        return {step, MIDDLE - int(std::lrint((highest + lowest) / 2 / step))};
    }

    static Words packed(const Floats* inputs, const Floats* factors, Scale scale) {
        const Floats fewest = everywhere(MIDDLE - LEVELS - scale.zero), most = fewest + 2 * LEVELS;
        Words word{};
        for (int byte = 0; byte < PER_WORD; byte++) {
            const Floats steps = smaller(most, larger(fewest, inputs[byte] * factors[byte] * (1 / scale.step)));
            word |= (Words(INTRINSIC(cvtps_epi32)(steps)) + scale.zero) << 8 * byte;
        }
        return word;
    }
};
