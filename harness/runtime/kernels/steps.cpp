// What Python calls: a function that adds each kind of step to a program, and one that runs it.

#include "attention.h"
#include "exits.h"
#include "product.h"
#include "program.h"
#include "sieve.h"

// Each thread takes its share of them.
template <class Work>
void for_each_row(Rows rows, Work work) {
    Share share(rows.count);
    for (int row = share.start; row < share.stop; row++) work(row);
}

template <class Format>
void add_product_in(Program* program, Matrix matrix, Value input, Value output, Activation activation, Value factor,
                    Value residual) {
    program->add(output, [=](const Group& group) {
        Product<Format> product(matrix, group[input], group[output], group.scratch);
        product.run(activation, group[factor][0], group[residual][0]);
    });
}

void add_zeros(Program* program, Value output) {
    program->add(output, [=](const Group& group) {
        const Rows rows = group[output];
        for_each_row(rows, [&](int row) { std::fill_n(rows[row], rows.vectors(), Floats{}); });
    });
}

extern "C" {

int lanes() { return LANES; }
Program* new_program() { return new Program; }
void delete_program(Program* program) { delete program; }

// The arrays are the examples' lengths, and then those that steps name. It gives 0 if an index is not in its table.
int run(const Program* program, int examples, int threads, void* const* arrays) {
    return program->run(static_cast<const int64_t*>(arrays[0]), examples, arrays + 1, threads);
}

// For one example. The last of the arrays gets the logits of each stage. It gives the stage that answers, or -1.
int run_until_exit(const Program* const* stages, int count, int classes, Rule rule, int threads, void** arrays) {
    constexpr int LOGITS = 5;
    float* logits = static_cast<float*>(arrays[LOGITS]);
    for (int stage = 0;; stage++) {
        arrays[LOGITS] = logits + stage * classes;
        if (!run(stages[stage], 1, threads, arrays)) return -1;
        if (stage + 1 == count || Evidence{logits, stage + 1, classes}.exits(rule)) return stage;
    }
}

void add_read(Program* program, Value output, int array) {
    program->add(output, [=](const Group& group) {
        const Rows rows = group[output];
        const float* given = group.part_of<float>(array, output, rows.width);
        for_each_row(rows, [&](int64_t row) {
            std::copy_n(given + row * rows.width, rows.width, rows.numbers(row));
            rows.clear_padding(row);
        });
    });
}

void add_write(Program* program, Value input, int array) {
    program->add(input, [=](const Group& group) {
        const Rows rows = group[input];
        float* wanted = group.part_of<float>(array, input, rows.width);
        for_each_row(rows, [&](int64_t row) { std::copy_n(rows.numbers(row), rows.width, wanted + row * rows.width); });
    });
}

// The table's rows at the indices in that array, plus `earlier`.
void add_look_up(Program* program, Value output, Value earlier, const float* table, int table_rows, int array) {
    program->add(output, [=](const Group& group) {
        const Rows rows = group[output], others = group[earlier];
        const int64_t* indices = group.part_of<int64_t>(array, output, 1);
        for_each_row(rows, [&](int row) {
            if (indices[row] < 0 || indices[row] >= table_rows) group.within_tables = false;
            else std::copy_n(table + indices[row] * rows.width, rows.width, rows.numbers(row));
            rows.clear_padding(row);
            for (int index = 0; others.start && index < rows.vectors(); index++) rows[row][index] += others[row][index];
        });
    });
}

void add_product(Program* program, Value output, Value input, Value factor, Value residual, Matrix matrix,
                 Activation activation) {
    if (input.by_token) program->token_work += int64_t(input.width) * output.width;
    const auto add = matrix.bytes_per_weight == 4   ? add_product_in<Fp32>
                     : matrix.bytes_per_weight == 2 ? add_product_in<Bf16>
                                                    : add_product_in<Int8>;
    add(program, matrix, input, output, activation, factor, residual);
}

void add_activation(Program* program, Value output, Value input, Activation activation) {
    program->add(output, [=](const Group& group) {
        const Rows from = group[input], to = group[output];
        for_each_row(to, [&](int row) {
            for (int index = 0; index < to.vectors(); index++) to[row][index] = activated(activation, from[row][index]);
        });
    });
}

void add_norm(Program* program, Value output, Value input, const Floats* weight, const Floats* bias, float epsilon) {
    program->add(output, [=](const Group& group) {
        const int vectors = group[input].vectors(), width = input.width;
        for_each_row(group[output], [&](int row) {
            const Floats* from = group[input][row];
            Floats *to = group[output][row], sum{}, squares{};
            for (int index = 0; index < vectors; index++) sum += from[index];
            const Floats mean = total(sum) / float(width);
            for (int index = 0; index < vectors; index++) {
                to[index] = lane_numbers() + index * LANES < width ? from[index] - mean : Floats{};
                squares += to[index] * to[index];
            }
            const float scale = 1 / std::sqrt(total(squares)[0] / width + epsilon);
            for (int index = 0; index < vectors; index++) to[index] = to[index] * scale * weight[index] + bias[index];
        });
    });
}

// In place, for the first heads of each row. The tables are [places, size / 2].
void add_rotation(Program* program, Value heads, int count, int size, const float* cosines, const float* sines) {
    program->add(heads, [=](const Group& group) {
        const int half = size / 2;
        for_each_row(group[heads], [&](int token) {
            const int64_t place = token - std::upper_bound(group.starts.begin(), group.starts.end(), token)[-1];
            const float *cosine = cosines + place * half, *sine = sines + place * half;
            for (int head = 0; head < count; head++) {
                float* first = group[heads].numbers(token) + head * size;
#pragma omp simd
                for (int entry = 0; entry < half; entry++) {
                    const float x = first[entry], y = first[half + entry];
                    first[entry] = x * cosine[entry] - y * sine[entry];
                    first[half + entry] = y * cosine[entry] + x * sine[entry];
                }
            }
        });
    });
}

// From queries, keys and values side by side. For an output by example, the first tokens alone ask.
// `received` is none, or gets the attention that each token receives from each head.
void add_attention(Program* program, Value output, Value projected, int size, int window, Value received,
                   int own_query) {
    if (received.slot >= 0) add_zeros(program, received);
    program->add(output, [=](const Group& group) {
        thread_local Scratch memory;
        const Rows from = group[projected], to = group[output];
        const int heads = to.width / size;
        Share share(heads * group.examples());
        for (int item = share.start; item < share.stop; item++) {
            const int column = item / group.examples() * size, example = item % group.examples();
            const int length = group.length(example), asking = output.by_token ? length : 1;
            const float* queries = from.numbers(group.starts[example]) + column;
            Head head{queries, queries + to.width, queries + 2 * to.width, from.stride(), size, length};
            head.window = window < 0 ? length : window;
            if (received.slot >= 0) {
                head.received = group[received].numbers(group.starts[example]) + column / size;
                head.received_stride = group[received].stride();
                head.own_query = own_query;
            }
            Floats* scratch = reinterpret_cast<Floats*>(memory.floats((size + length) * LANES));
            for (int first = 0; first < asking; first += LANES) {
                const int row = output.by_token ? group.starts[example] + first : example;
                head.attend(first, std::min(asking - first, LANES), to.numbers(row) + column, to.stride(), scratch);
            }
        }
        for_each_row(to, [&](int row) { to.clear_padding(row); });
    });
}

// Drops tokens from the group for good, and writes how many each example keeps to that array.
void add_sieve(Program* program, Value output, Value input, Value received, int count, float threshold, int array) {
    program->add(output, [=](const Group& group) {
#pragma omp single nowait
        {
            const Rows from = group[input], to = group[output];
            std::vector<int> starts{0};
            for (int example = 0; example < group.examples(); example++) {
                const int first = group.starts[example], whole_length = group.whole_lengths[example];
                const Rows of_example{group[received].numbers(first), group.length(example), received.width};
                const std::vector<int> kept = Sieve{count, threshold}.kept(of_example, whole_length);
                for (size_t place = 0; place < kept.size(); place++)
                    std::copy_n(from[first + kept[place]], from.vectors(), to[starts.back() + place]);
                starts.push_back(starts.back() + kept.size());
                static_cast<float*>(group.arrays[array])[group.first_example + example] = kept.size();
            }
            group.starts = starts;
        }
    });
}

// For each example, the mean of its tokens, or its first.
void add_pooling(Program* program, Value output, Value input, int mean) {
    program->add(output, [=](const Group& group) {
        const Rows from = group[input], to = group[output];
        for_each_row(to, [&](int example) {
            const int first = group.starts[example], count = mean ? group.length(example) : 1;
            for (int index = 0; index < to.vectors(); index++) {
                Floats sum{};
                for (int token = first; token < first + count; token++) sum += from[token][index];
                to[example][index] = sum / float(count);
            }
        });
    });
}
}
