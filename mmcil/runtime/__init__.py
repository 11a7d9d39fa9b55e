"""What every layer needs of the machine: files, ranks, randomness, precision, the console."""
