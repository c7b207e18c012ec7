"""Training on synthetic scenes or on labels."""
