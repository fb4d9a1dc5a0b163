"""The solvers side by side, and the largest jobs."""
