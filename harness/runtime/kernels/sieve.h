// Which of an example's tokens a layer keeps: see models/sieve.py.
#pragma once

#include <numeric>

#include "vectors.h"

struct Sieve {
    int count;
    float threshold;

    // Their places, rising. `received` is [tokens, heads].
    std::vector<int> kept(Rows received, int whole_length) const {
        std::vector<float> scores(received.count);
        std::vector<int> places{0};
        for (int token = 1; token < received.count; token++) {
            const float* by_head = received.numbers(token);
            scores[token] = std::accumulate(by_head, by_head + received.width, 0.0f) / received.width / whole_length;
            if (scores[token] >= threshold) places.push_back(token);
        }
        std::stable_sort(places.begin() + 1, places.end(), [&](int a, int b) { return scores[a] > scores[b]; });
        places.resize(std::clamp<int>(count, 1, places.size()));
        std::sort(places.begin(), places.end());
        return places;
    }
};
