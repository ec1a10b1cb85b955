"""What Tunebank believes: targets, measurements, and how a winner is chosen. No I/O."""
