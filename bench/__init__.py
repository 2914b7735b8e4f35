"""Speed and quality of the built command on real and generated data."""
