// A program: steps that all threads take together, on the packed tokens of a few examples at a time.
#pragma once

#include <atomic>
#include <functional>

#include "vectors.h"

// For each thread. More would leave its cache between two steps, and fewer would wait for the weights.
constexpr int GROUP_TOKENS = 128;
// Multiply-adds in a step, for each thread. With fewer, it costs more to wait for a thread than to do its work.
constexpr int64_t LEAST_WORK = 250'000;

// What a step reads or writes. As in native_program.py.
struct Value {
    int slot;  // negative for none
    int width;
    int by_token;  // or else by example
};

// Neighbouring examples of a call.
struct Group {
    void* const* arrays;  // the caller's
    int64_t first_example, first_token;
    const int64_t* whole_lengths;     // before any token is dropped
    mutable std::vector<int> starts;  // each example's first token, and then the number of tokens
    std::vector<float*> slots;
    float* scratch;
    mutable std::atomic<bool> within_tables = true;

    int examples() const { return starts.size() - 1; }
    int tokens() const { return starts.back(); }
    int length(int example) const { return starts[example + 1] - starts[example]; }

    Rows operator[](Value value) const {
        return {value.slot < 0 ? nullptr : slots[value.slot], value.by_token ? tokens() : examples(), value.width};
    }

    // The group's part of one of the caller's arrays, which has that many numbers in each of a value's rows.
    template <class Number>
    Number* part_of(int array, Value value, int numbers) const {
        return static_cast<Number*>(arrays[array]) + (value.by_token ? first_token : first_example) * numbers;
    }
};

class Program {
    std::vector<std::function<void(const Group&)>> steps;
    std::vector<int> strides;  // of each slot's widest value

    void give_memory(Group& group) const {
        thread_local Scratch memory;
        const int scratch = *std::max_element(strides.begin(), strides.end()) + PADDING;
        int64_t for_a_token = scratch;
        for (int stride : strides) for_a_token += stride;
        float* next = memory.floats(for_a_token * group.tokens());
        for (int stride : strides) {
            group.slots.push_back(next);
            next += int64_t(stride) * group.tokens();
        }
        group.scratch = next;
    }

    void run(const Group& group, int most_threads) const {
        const int64_t worth = token_work * group.tokens() / (LEAST_WORK * int64_t(steps.size()));
#pragma omp parallel num_threads(std::clamp<int64_t>(worth, 1, most_threads))
        for (const auto& step : steps) {
            step(group);
#pragma omp barrier
        }
    }

   public:
    int64_t token_work = 0;  // multiply-adds

    template <class Step>
    void add(Value written, Step step) {
        strides.resize(std::max<size_t>(strides.size(), written.slot + 1));
        strides[written.slot] = std::max(strides[written.slot], rounded_up(written.width, PADDING));
        steps.push_back(step);
    }

    // False if some index was not in its table.
    bool run(const int64_t* lengths, int examples, void* const* arrays, int threads) const {
        int64_t left = 0, done = 0;
        for (int example = 0; example < examples; example++) left += lengths[example];
        for (int example = 0; example < examples;) {
            const int64_t groups = 1 + (left - 1) / (GROUP_TOKENS * threads);
            Group group{arrays, example, done, lengths + example, {0}};
            do group.starts.push_back(group.tokens() + lengths[example++]);
            while (example < examples && group.tokens() + lengths[example] / 2 <= left / groups);
            left -= group.tokens();
            done += group.tokens();
            give_memory(group);
            run(group, threads);
            if (!group.within_tables) return false;
        }
        return true;
    }
};
