"""What is known of the watched program. The tracer writes it, and the rules read it."""
