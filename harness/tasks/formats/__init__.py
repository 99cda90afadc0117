"""One reader for each kind of source. Each yields the header and then the rows, and knows nothing of labels."""
