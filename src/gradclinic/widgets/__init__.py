"""Shows panels, plots and training curves in notebooks. A build gets static pictures, and grading gets nothing."""
