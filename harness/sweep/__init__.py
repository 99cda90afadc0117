"""A sweep: its settings, its plan and keys, running and scoring it, and opening it again."""
