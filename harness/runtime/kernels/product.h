// A linear layer with all that follows it: outputs = activation(inputs weights + bias) * factor + residual.
//
// At batch 1 a model's time goes as much on fetching weights as on multiplying them. So each weight is read from memory
// once, in order, while the panel before it is multiplied.
#pragma once

#include <type_traits>

#include "formats.h"

constexpr int PANEL_VECTORS = 2, PANEL_COLUMNS = PANEL_VECTORS * LANES;

// As in native_weights.py.
struct Matrix {
    const Words* panels;  // [panels, words in a row of inputs, PANEL_VECTORS]
    const Floats* bias;
    // These four are for int8.
    const Floats* steps;   // of each output's weights
    const Integers* sums;  // likewise
    const Floats* input_factors;
    float input_limit;  // if it is negative, each row has its own
    int bytes_per_weight;
};

template <class Format>
class Product {
    using Sums = typename Format::Sums;
    using Tile = Sums[][PANEL_VECTORS];
    static constexpr bool INT8 = std::is_same_v<Format, Int8>;
    static constexpr int TILE_ROWS = std::min((REGISTERS - Format::SPARE_REGISTERS) / PANEL_VECTORS, 14);

    const Matrix& matrix;
    const Rows inputs, outputs;
    const int blocks;  // vectors of words in a row of inputs
    const int tiles;   // of nearly equal numbers of rows
    Words* packed;     // for each tile, [blocks, its rows]
    Int8::Scale* scales;  // of each row

    int first_row(int tile) const { return int64_t(tile) * inputs.count / tiles; }

    Int8::Scale scale_of(const Floats* row) const {
        if (matrix.input_limit >= 0) return Int8::up_to(matrix.input_limit);
        Floats lowest{}, highest{};
        for (int index = 0; index < inputs.vectors(); index++) {
            lowest = smaller(lowest, row[index] * matrix.input_factors[index]);
            highest = larger(highest, row[index] * matrix.input_factors[index]);
        }
        return Int8::between(across_lanes(lowest, smaller)[0], across_lanes(highest, larger)[0]);
    }

    void pack(int row) {
        int tile = (int64_t(row + 1) * tiles - 1) / inputs.count;
        int first = first_row(tile), height = first_row(tile + 1) - first;
        const Floats* from = inputs[row];
        Words* to = packed + int64_t(first) * blocks + (row - first);
        const Int8::Scale scale = scales[row] = INT8 ? scale_of(from) : Int8::Scale{};
        for (int block = 0, last = blocks; block < last; block++, from += Format::PER_WORD, to += height) {
            if constexpr (INT8) *to = Int8::packed(from, matrix.input_factors + block * Format::PER_WORD, scale);
            else *to = Format::packed(from);
        }
    }

    // The sums stay in registers, for which the number of rows must be a constant.
    template <int HEIGHT = TILE_ROWS>
    __attribute__((noinline))
    void multiply(int height, const Words* rows, const Words* panel, const char* ahead, int pace, Tile tile) const {
        if constexpr (HEIGHT > 1)
            if (height < HEIGHT) return multiply<HEIGHT - 1>(height, rows, panel, ahead, pace, tile);
        Sums sums[HEIGHT][PANEL_VECTORS] = {};
        for (int block = 0; block < blocks; block++, rows += HEIGHT) {
#pragma GCC unroll 2
            for (int word = 0; word < LANES; word++, panel += PANEL_VECTORS, ahead += pace) {
                _mm_prefetch(ahead, _MM_HINT_T1);
#pragma GCC unroll 16
                for (int row = 0; row < HEIGHT; row++) {
                    Words input = Words{} + rows[row][word];
                    sums[row][0] = Format::plus_products(sums[row][0], input, panel[0]);
                    sums[row][1] = Format::plus_products(sums[row][1], input, panel[1]);
                }
            }
        }
#pragma GCC unroll 16
        for (int row = 0; row < HEIGHT; row++) tile[row][0] = sums[row][0], tile[row][1] = sums[row][1];
    }

    Floats linear(Sums sums, int row, int column) const {
        if constexpr (INT8) {
            Floats centred = __builtin_convertvector(sums - scales[row].zero * matrix.sums[column], Floats);
            return centred * matrix.steps[column] * scales[row].step + matrix.bias[column];
        } else {
            return sums + matrix.bias[column];
        }
    }

   public:
    // `scratch` is the threads' own, with room for the inputs and a scale for each row.
    Product(const Matrix& matrix, Rows inputs, Rows outputs, float* scratch)
        : matrix(matrix), inputs(inputs), outputs(outputs),
          blocks(inputs.vectors() / Format::PER_WORD),
          tiles((inputs.count + TILE_ROWS - 1) / TILE_ROWS),
          packed(reinterpret_cast<Words*>(scratch)),
          scales(reinterpret_cast<Int8::Scale*>(scratch + int64_t(inputs.count) * inputs.stride())) {}

    // `factor` and `residual` are laid out as the outputs, or null.
    void run(Activation activation, const Floats* factor, const Floats* residual) {
        Share rows(inputs.count);
        for (int row = rows.start; row < rows.stop; row++) pack(row);
#pragma omp barrier
        const int panel_vectors = blocks * LANES * PANEL_VECTORS, vectors = outputs.vectors();
        const int pace = (sizeof(Words) * PANEL_VECTORS + tiles - 1) / tiles;
        Share items(vectors / PANEL_VECTORS * tiles);
        for (int item = items.start; item < items.stop; item++) {
            int panel = item / tiles, tile = item % tiles;
            int first = first_row(tile), height = first_row(tile + 1) - first;
            const Words* weights = matrix.panels + int64_t(panel) * panel_vectors;
            const void* ahead = weights + panel_vectors + int64_t(tile) * panel_vectors / tiles;  // of the next panel
            Sums sums[TILE_ROWS][PANEL_VECTORS];
            multiply(height, packed + int64_t(first) * blocks, weights, static_cast<const char*>(ahead), pace, sums);
            for (int row = first; row < first + height; row++) {
                for (int part = 0; part < PANEL_VECTORS; part++) {
                    int column = panel * PANEL_VECTORS + part;
                    int64_t place = int64_t(row) * vectors + column;
                    Floats value = activated(activation, linear(sums[row - first][part], row, column));
                    if (factor) value *= factor[place];
                    if (residual) value += residual[place];
                    outputs[0][place] = value;
                }
            }
        }
    }
};
