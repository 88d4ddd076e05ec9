"""What holds for every sound flow, whatever it is for."""
