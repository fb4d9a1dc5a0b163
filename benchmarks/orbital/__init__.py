"""The orbital model's errors, intervals, time and memory."""
