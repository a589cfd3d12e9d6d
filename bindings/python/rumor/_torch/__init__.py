"""The parts of `rumor.torch`."""
