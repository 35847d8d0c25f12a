"""What explains a pipeline's scores. Each module is one diagnostic."""
