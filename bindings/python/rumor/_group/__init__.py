"""Makes the ranks of one machine a single peer."""
