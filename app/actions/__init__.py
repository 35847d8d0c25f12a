"""The work behind each route. A route declares its options and responses, and calls one function of this package."""
