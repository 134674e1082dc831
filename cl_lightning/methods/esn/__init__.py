"""ESN: the method, and how its heads compete by energy."""
