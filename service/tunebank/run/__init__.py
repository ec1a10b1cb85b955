"""`tunebank run`: warm-starts a command from the fleet, and gives its new results back."""
