"""What every request and answer passes through: bodies, query options, guards, errors and the schema."""
