"""The tracer: calls of torch in; events and the record of the run out. It knows no rule."""
