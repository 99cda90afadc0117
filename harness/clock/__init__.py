"""The clock: real examples through real predictors, in turns with the baseline, with every sample kept."""
