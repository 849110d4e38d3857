"""`ef.accelerate`, and the layers of other libraries that it recognises."""
