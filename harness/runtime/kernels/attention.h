// Attention within one example, for one head, in float32.
//
// Each lane is a query. Softmax then moves nothing between lanes, and keys and values are read where they lie.
#pragma once

#include "vectors.h"

// For each i, sums[i] = the sum over j of numbers[i * i_stride + j * j_stride] * vectors[j].
template <int AT_ONCE = 8>
void weighted_sums(Floats* sums, int count, const float* numbers, int i_stride, int j_stride,
                   const Floats* vectors, int depth) {
    for (; count >= AT_ONCE; count -= AT_ONCE, sums += AT_ONCE, numbers += AT_ONCE * i_stride) {
        Floats held[AT_ONCE] = {};
        for (int64_t j = 0; j < depth; j++) {
#pragma GCC unroll 8
            for (int64_t i = 0; i < AT_ONCE; i++) held[i] += numbers[i * i_stride + j * j_stride] * vectors[j];
        }
#pragma GCC unroll 8
        for (int i = 0; i < AT_ONCE; i++) sums[i] = held[i];
    }
    if constexpr (AT_ONCE > 1) weighted_sums<AT_ONCE / 2>(sums, count, numbers, i_stride, j_stride, vectors, depth);
}

struct Head {
    const float *queries, *keys, *values;  // of the example's first token
    int stride;                            // from a token's to the next one's
    int size, length;
    int window;  // a token sees so many others on each side
    float* received;  // or null; for each key, its weights are added to it
    int received_stride;
    bool own_query;  // whether those include the weight that a token gives itself

    // For up to LANES queries, from that of the token `first`. `scratch` holds size + length vectors.
    void attend(int first, int count, float* outputs, int output_stride, Floats* scratch) const {
        const int start = std::max(first - window, 0), seen = std::min(first + count + window, length) - start;
        Floats *by_entry = scratch, *weights = scratch + size;

        std::fill_n(by_entry, size, Floats{});
        for (int lane = 0; lane < count; lane++) {
            const float* query = queries + int64_t(first + lane) * stride;
            for (int entry = 0; entry < size; entry++) by_entry[entry][lane] = query[entry];
        }
        weighted_sums(weights, seen, keys + int64_t(start) * stride, stride, 1, by_entry, size);

        Floats highest = everywhere(-1e30f), sum{};
        for (int key = 0; key < seen; key++) {
            Integers distance = lane_numbers() + (first - start - key);
            weights[key] = (distance > window) | (distance < -window) ? everywhere(-1e30f) : weights[key];
            highest = larger(highest, weights[key]);
        }
        const float scale = M_LOG2E / std::sqrt(size);
        for (int key = 0; key < seen; key++) sum += weights[key] = two_to_the((weights[key] - highest) * scale);

        weighted_sums(by_entry, size, values + int64_t(start) * stride, 1, stride, weights, seen);
        const Floats inverse = 1 / sum;
        for (int entry = 0; entry < size; entry++) by_entry[entry] *= inverse;
        for (int lane = 0; lane < count; lane++)
            for (int entry = 0; entry < size; entry++) outputs[lane * output_stride + entry] = by_entry[entry][lane];

        for (int key = 0; received && key < seen; key++) {
            const int left_out = own_query ? -1 : start + key - first;
            const Integers counted = (lane_numbers() < count) & (lane_numbers() != left_out);
            received[int64_t(start + key) * received_stride] += total(counted ? weights[key] * inverse : Floats{})[0];
        }
    }
};
