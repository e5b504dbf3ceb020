"""The parts from which panels are built."""
