// The measures of the commonest exit rules, in float64, for one example with one label.
#pragma once

#include <algorithm>
#include <cmath>

// In the order of `Measure` in exits.py.
enum class Measure { none, entropy, confidence, patience };

// As in native_whole.py.
struct Rule {
    double knob;
    Measure measure;
    int exit_below, exit_at, exit_above;
};

// Logits [stages so far, classes].
struct Evidence {
    const float* logits;
    int stages, classes;

    const float* of(int stage) const { return logits + stage * classes; }
    int prediction(int stage) const { return std::max_element(of(stage), of(stage + 1)) - of(stage); }

    // Of the last stage.
    double log_probability(int label, double log_total) const { return of(stages - 1)[label] - log_total; }

    double log_total() const {
        const double highest = of(stages - 1)[prediction(stages - 1)];
        double total = 0;
        for (int label = 0; label < classes; label++) total += std::exp(log_probability(label, highest));
        return highest + std::log(total);
    }

    double entropy() const {
        const double normaliser = log_total();
        double sum = 0;
        for (int label = 0; label < classes; label++) {
            const double log_p = log_probability(label, normaliser);
            sum -= std::exp(log_p) * log_p;
        }
        return sum;
    }

    double confidence() const { return std::exp(log_probability(prediction(stages - 1), log_total())); }

    // How many stages in a row have agreed with the one before.
    int patience() const {
        int counter = 0;
        for (int stage = 1; stage < stages; stage++)
            counter = prediction(stage) == prediction(stage - 1) ? counter + 1 : 0;
        return counter;
    }

    bool exits(Rule rule) const {
        if (rule.measure == Measure::none) return false;
        const double value = rule.measure == Measure::entropy      ? entropy()
                             : rule.measure == Measure::confidence ? confidence()
                                                                   : patience();
        return (rule.exit_below && value < rule.knob) || (rule.exit_at && value == rule.knob) ||
               (rule.exit_above && value > rule.knob);
    }
};
