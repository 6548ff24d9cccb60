"""Loading models and encoders, and running them."""
