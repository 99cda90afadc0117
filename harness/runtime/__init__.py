"""Running a predictor: one exit loop over three implementations of its stages."""
